"""What one arm did on one task, as the data that story.js shows."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence
from typing import Any

from reflexion_gym.core.rules import Rules
from reflexion_gym.core.transcript import format_feedback
from reflexion_gym.core.trial import Step
from reflexion_gym.store.calls import pack
from reflexion_gym.store.records import RunTrial

# By the truth, then the verdict. elements.js gives each letter its look.
_CELLS = {(True, True): "S", (False, False): "F", (False, True): "P", (True, False): "N"}
ERROR_CELL, _OVER_THE_LIMIT = "E", "O"


def cells(chain: Sequence[RunTrial], rules: Rules) -> str:
    counted = "".join(_CELLS[bool(trial.success), trial.passed] for trial in rules.counted(chain))
    return counted.ljust(len(chain), _OVER_THE_LIMIT)


def told(chain: Sequence[RunTrial], before_in_stream: RunTrial | None) -> Iterator[dict[str, Any]]:
    for earlier, trial in zip([None, *chain], chain, strict=False):
        is_code = "language" in trial.context or (len(trial.steps) == 1 and "\n" in trial.answer.strip())
        known = [usage.total_tokens for usage in trial.usage.values() if usage]
        yield {
            "notes": _notes_read(trial, earlier),
            "memory": _memory(trial, earlier or before_in_stream),
            "steps": [_step(step, is_code=is_code) for step in trial.steps],
            "code": _diff(earlier.answer if earlier else trial.answer, trial.answer) if is_code else None,
            "feedback": trial.verdict.feedback if trial.passed and trial.verdict else format_feedback(trial),
            "calls": trial.calls and pack(trial.calls),
            "closing": [[f"Note by {by} for later tasks", note] for by, note in trial.closing_notes.items() if note],
            "tokens": sum(known) if len(known) == len(trial.usage) else None,
            "score": trial.score,
        }


def _notes_read(trial: RunTrial, earlier: RunTrial | None) -> list[list[str]]:
    """Those that are new to this trial, each with its title."""
    reflections = trial.reflections[len(earlier.reflections) if earlier else 0 :]
    return [
        *(["Lesson", lesson] for lesson in (() if earlier else trial.lessons)),
        *(["Reflection", reflection] for reflection in reflections),
        *([f"Note by {each.strategy}", each.note] for each in trial.recalls if each.note not in ("", *reflections)),
    ]


def _memory(trial: RunTrial, before: RunTrial | None) -> dict[str, Any] | None:
    if before is None or not before.memory:
        return {"lines": _diff(trial.memory, trial.memory), "since": None} if trial.memory else None
    since = f"trial {before.number}" if before.task_id == trial.task_id else f"the task before, {before.task_id}"
    return {"lines": _diff(before.memory, trial.memory), "since": since}


def _step(step: Step, *, is_code: bool) -> dict[str, Any]:
    parts = {
        "trace": step.trace,
        "action": step.action.strip(),
        "command": "" if is_code or step.command.strip() in step.action else step.command,
        "observation": step.observation.strip(),
        "problem": "cut off" if step.cut_off else "not understood" if step.understood is False else "",
    }
    return {name: text for name, text in parts.items() if text}


def _diff(before: str, after: str) -> list[str]:
    """Every line, behind a space, a minus or a plus."""
    old, new = before.strip("\n").splitlines(), after.strip("\n").splitlines()
    changes = [] if old == new else list(difflib.unified_diff(old, new, n=len(old) + len(new), lineterm=""))[3:]
    return changes or [f" {line}" for line in new]
