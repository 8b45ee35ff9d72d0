"""What run folders of formats 1 and 2 left out, worked out as those releases did. Their wording is frozen here."""

from __future__ import annotations

import hashlib
import inspect
import json
from dataclasses import replace
from typing import Any

from reflexion_gym.core.naming import json_stand_in
from reflexion_gym.core.roles import Message
from reflexion_gym.core.transcript import format_feedback, format_steps
from reflexion_gym.core.trial import Recall
from reflexion_gym.core.trial_json import JsonObject
from reflexion_gym.evaluation.records.records import RunTrial

_UNRECORDED_ARGUMENTS = ("data", "base_url", "api_key_env", "server", "render_mode")
# For each built-in agent: its instructions where the env has none, and what it added to the first observation.
_REACT = (
    "You are solving a task step by step. Each turn, reply with exactly two lines and then stop:\n"
    "Thought: one short sentence\nAction: one command",
    "\n\nReply with your first Thought and Action only, then stop and wait for the observation.",
)
_COT = (
    "Solve the task.",
    "\n\nReason step by step after `Thought:`, briefly. Then write `Action:` and your final answer alone, "
    "in the form that the task asks for.",
)
_CODE = (
    "Solve the task. Reply with the complete program in one fenced code block.",
    "\n\nReply with one code block, and nothing else.",
)
_BUILT_IN_AGENTS = {
    **dict.fromkeys(("react", "reflexion_gym.agents.react:ReActAgent", "reflexion_gym.agents:ReActAgent"), _REACT),
    **dict.fromkeys(("cot", "reflexion_gym.agents.cot:CoTAgent", "reflexion_gym.agents:CoTAgent"), _COT),
    **dict.fromkeys(("code", "reflexion_gym.agents.code:CodeAgent", "reflexion_gym.agents:CodeAgent"), _CODE),
}


def upgraded_manifest(stored: JsonObject) -> JsonObject:
    """Returns the manifest with the fields that format 3 brought in."""
    if int(stored["format"]) >= 3:
        return stored
    checks = [{"arm": None, "part": "check", "fingerprints": [each], "since": 0} for each in stored.get("graders", ())]
    return {"lesson_overlap": {}, **stored, "first_format": stored["format"], "editions": checks}


def as_format_2_recorded(settings: Any) -> Any:
    """Returns the settings without the arguments that format 2 left out at any depth, which a resume cannot compare."""
    if isinstance(settings, dict):
        return {
            name: as_format_2_recorded(each) for name, each in settings.items() if name not in _UNRECORDED_ARGUMENTS
        }
    return list(map(as_format_2_recorded, settings)) if isinstance(settings, list) else settings


def format_2_fingerprint(check: Any) -> str:
    """Returns the digest by which format 2 knew a check."""
    try:
        described = inspect.getsource(check)
    except (OSError, TypeError):
        described = check
    return hashlib.sha256(json.dumps(described, default=json_stand_in).encode()).hexdigest()[:16]


def with_memory(trial: RunTrial, before: RunTrial | None, strategy: str, window: int | None) -> RunTrial:
    """Returns the trial with the memory and the recalls that these formats did not store."""
    recalls = []
    if "last-attempt" in strategy:
        told = before and f"Your last attempt at this task:\n{format_steps(before)}\nResult: {format_feedback(before)}"
        recalls.append(Recall("last-attempt", "", told or ""))
    if "reflexion" in strategy and window:
        notes = "".join(f"\n- {note}" for note in trial.reflections[-window:] if note)
        told = notes and f"Your notes from earlier attempts at this task:{notes}"
        recalls.append(Recall("reflexion", "".join(trial.reflections[-1:]), told))
    recalls = [recall for recall in recalls if recall.note or recall.memory]
    parts = [recall.memory for recall in recalls if recall.memory]
    parts += ["A new attempt begins now, from the start."] if parts else []
    if trial.lessons:
        parts.insert(0, "Lessons from other tasks:" + "".join(f"\n- {lesson}" for lesson in trial.lessons))
    return replace(trial, memory="".join(f"{part}\n\n" for part in parts), recalls=tuple(recalls))


def built_in_agents_chat(trial: RunTrial, agent: str, memory: str) -> list[Message] | None:
    """Returns a built-in agent's messages, which follow from the trial. These formats stored none."""
    if (wording := _BUILT_IN_AGENTS.get(agent)) is None:
        return None
    instructions, addition = wording
    chat = [
        {"role": "system", "content": trial.instructions or instructions},
        {"role": "user", "content": memory + trial.observation + ("" if wording is _CODE and not memory else addition)},
    ]
    for step in trial.steps:
        chat.append({"role": "assistant", "content": step.trace or step.action})
        chat.append({"role": "user", "content": f"Observation: {step.observation}"})
    return chat[:-1]
