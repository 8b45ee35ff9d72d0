"""Upgrading the run folders of earlier formats. What those left out is worked out as their releases did."""

from __future__ import annotations

import hashlib
import inspect
import json
import re
from dataclasses import replace
from typing import Any

from reflexion_gym.core.naming import json_stand_in
from reflexion_gym.core.roles import Message
from reflexion_gym.core.transcript import format_feedback, format_steps
from reflexion_gym.core.trial import Recall
from reflexion_gym.core.trial_json import JsonObject
from reflexion_gym.evaluation.records.prompts import prompt_versions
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
# The hashes of the strategies' prompts in release 0.1, by its `prompt_version`. It recorded only that number.
_STRATEGY_PROMPTS = {
    1: {"playbook": "df8e10bb23fe7fb4", "insights": "086d342eb187618c"},
    2: {"playbook": "ce7a0880d3b4c9a0", "insights": "086d342eb187618c"},
}
# Records name a class by its module, and these have moved since format 4.
_MOVED = {
    "reflexion_gym.tasks.": "reflexion_gym.envs.",
    "reflexion_gym.evaluators.": "reflexion_gym.loop.evaluators.",
    "reflexion_gym.reflectors.llm:": "reflexion_gym.strategies.reflector:",
}


def upgraded_manifest(stored: JsonObject) -> JsonObject:
    """Returns the manifest as this version would have written it. Its `format` stays."""
    version = int(stored["format"])
    if version < 3:
        stored = _from_format_2(stored)
    if version < 5:
        stored = _from_format_4(stored)
    return stored


def _from_format_2(stored: JsonObject) -> JsonObject:
    checks = [{"arm": None, "part": "check", "fingerprints": [each], "since": 0} for each in stored.get("graders", ())]
    return {"lesson_overlap": {}, **stored, "first_format": stored["format"], "editions": checks}


def _from_format_4(old: JsonObject) -> JsonObject:
    stored: JsonObject = _with_moved_names(old)
    wording = _STRATEGY_PROMPTS[stored.get("prompt_version", 1)]
    prompts = {
        name: [wording[each] for each in re.sub(r"-\d+\b", "", arm["strategy"]).split("+") if each in wording]
        for name, arm in stored["arms"].items()
    }
    stored["editions"] += prompt_versions(stored["env"]["name"], stored["instructions_hash"], stored["arms"], prompts)
    for name, arm in stored["arms"].items():
        if lessons := arm.pop("lessons", None):
            _turn_lessons_into_a_skill(stored, name, lessons)
    return stored


def _turn_lessons_into_a_skill(stored: JsonObject, name: str, digest: str) -> None:
    arm = stored["arms"][name]
    arm["strategy"] = "skill" if arm["strategy"] == "retry" else f"skill+{arm['strategy']}"
    arm["memory_is_incomplete"] = stored["first_format"] < 2
    if not arm.get("baseline") and name.removesuffix("+lessons") in stored["arms"].keys() - {name}:
        arm["baseline"] = name.removesuffix("+lessons")
    if not any((each["arm"], each["part"]) == (name, "strategy") for each in stored["editions"]):
        stored["editions"].append({"arm": name, "part": "strategy", "fingerprints": [digest], "since": 0})


def _with_moved_names(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with_moved_names(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_with_moved_names, value))
    moved = [old for old in _MOVED if isinstance(value, str) and value.startswith(old)]
    return value.replace(moved[0], _MOVED[moved[0]], 1) if moved else value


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
    parts = [*(recall.memory for recall in trial.recalls), *parts]  # Only lessons were stored.
    return replace(trial, memory="".join(f"{part}\n\n" for part in parts), recalls=(*trial.recalls, *recalls))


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
