"""A run as training data for TRL, or as a table."""

from __future__ import annotations

import csv
import hashlib
import itertools
import json
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from reflexion_gym.core.errors import DataError, ReflexionWarning, unknown_name
from reflexion_gym.core.roles import Message
from reflexion_gym.core.usage import total_usage
from reflexion_gym.evaluation.analysis.results import Results
from reflexion_gym.evaluation.records.folder import require_no_run_file
from reflexion_gym.evaluation.records.migrations import rebuilt_chats
from reflexion_gym.evaluation.records.trials import RunTrial, arms_usage, cost_of
from reflexion_gym.models.messages import assistant_message
from reflexion_gym.plumbing.files.journal import encode_line
from reflexion_gym.plumbing.files.writing import saving
from reflexion_gym.replies.labels import own_reasoning

FORMATS = ("sft", "dpo", "csv")
# In pandas' names. Each type can also hold a value that is unknown.
_TEXT = "string[python]"
COLUMN_TYPES = {
    **dict.fromkeys(("task_id", "arm"), _TEXT),
    **dict.fromkeys(("repeat", "trial"), "Int64"),
    "success": "boolean",
    "score": "Float64",
    "passed": "boolean",
    "end_reason": _TEXT,
    "shared": "boolean",
    **dict.fromkeys(("steps", "tokens"), "Int64"),
    **dict.fromkeys(("cost", "seconds"), "Float64"),
    **dict.fromkeys(("task", "memory", "answer", "feedback"), _TEXT),
}
_NOT_IMPORTED = ("passed", "shared", "seconds")
_OF_TRANSCRIPTS = ("steps", "task", "answer")
_MEMORY_CHOICES = ("keep", "strip")
_FORMULA = re.compile(r"[\t\r]|\s*[=+@\uff1d\uff0b\uff0d\uff20-]")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_NOTHING = {"sft": "no successful trial", "dpo": "no task with both a failed and a successful trial", "csv": "no trial"}

Chat = list[Message]


def export_trials(results: Results, arm: str | None, path: Path, format: str, memory: str) -> int:
    for kind, choice, known in (("format", format, FORMATS), ("memory", memory, _MEMORY_CHOICES)):
        if choice not in known:
            raise unknown_name(kind, choice, known)
    require_no_run_file(path)
    if results.manifest.imported and format != "csv":
        raise DataError("An imported run does not have its model's own calls to train on. Export it as csv.")
    incomplete = [name for name in results.manifest.quirks.arms_with_incomplete_memory if arm in (None, name)]
    if memory == "keep" and incomplete:
        message = f"The run did not record the lessons that {', '.join(incomplete)} read, so the export lacks them."
        warnings.warn(message, ReflexionWarning, stacklevel=3)
    exporter = _Exporter(results, arm, keep_memory=memory == "keep")
    # Excel reads UTF-8 only after a byte order mark.
    with saving(path, encoding="utf-8-sig" if format == "csv" else "utf-8") as file:
        if format == "csv":
            count = write_csv(file, trial_rows(results, arm, keep_memory=memory == "keep"))
        else:
            count = _write_distinct(file, exporter.successes() if format == "sft" else exporter.pairs())
        if not count:
            raise DataError(f"There is nothing to export as {format}: the run has {_NOTHING[format]}.")
    return count


def trial_rows(results: Results, arm: str | None = None, *, keep_memory: bool = True) -> Iterator[dict[str, Any]]:
    unrecorded = dict.fromkeys(_NOT_IMPORTED if results.manifest.imported else ())
    unrecorded |= dict.fromkeys(_OF_TRANSCRIPTS if results.has_only_outcomes else ())
    no_feedback = None if results.manifest.imported else ""
    for task_id in results.manifest.tasks:
        for trial in itertools.chain.from_iterable(results.trials_on(task_id, arm).values()):
            usage = total_usage(arms_usage(trial).values())
            yield {
                **{name: getattr(trial, name) for name in ("task_id", "arm", "repeat")},
                "trial": trial.number,
                **{name: getattr(trial, name) for name in ("success", "score", "passed", "end_reason", "shared")},
                "steps": len(trial.steps),
                "tokens": usage and usage.total_tokens,
                "cost": cost_of(trial),
                "seconds": trial.seconds,
                "task": trial.observation,
                "memory": trial.memory.strip() if keep_memory else "",
                "answer": trial.answer,
                "feedback": trial.verdict and (trial.verdict.feedback or no_feedback),
                **unrecorded,
            }


class _Exporter:
    def __init__(self, results: Results, arm: str | None, *, keep_memory: bool) -> None:
        tasks = (results.trials_on(task_id, arm) for task_id in results.manifest.tasks)
        self._by_task = ([trial for chain in chains.values() for trial in chain] for chains in tasks)
        self._arms, self._keep_memory = results.manifest.arms, keep_memory

    def successes(self) -> Iterator[dict[str, Any]]:
        for trial in (trial for trials in self._by_task for trial in trials if trial.success):
            for chat in self._recorded(trial) or [self._observed(trial)]:
                yield {"messages": chat, **_tools(trial), "task_id": trial.task_id}

    def pairs(self) -> Iterator[dict[str, Any]]:
        """Yields each success with the failure that it followed, or else with another failure on the same opening."""
        for trials in self._by_task:
            for won in (trial for trial in trials if trial.success):
                lost = [each for each in trials if not each.success and each.observation == won.observation]
                lost.sort(
                    key=lambda each: ((each.arm, each.job) != (won.arm, won.job), abs(won.number - 1 - each.number))
                )
                pairs = (self._pair(won, each) for each in lost)
                yield from itertools.islice((pair for pair in pairs if pair["rejected"] not in ([], pair["chosen"])), 1)

    def _pair(self, won: RunTrial, lost: RunTrial) -> dict[str, Any]:
        match self._recorded(won), self._recorded(lost):
            case [better], [worse]:
                start, other_start = _prompt_length(won), _prompt_length(lost)
            case _:  # Several chats cannot be set against each other.
                better, worse = self._observed(won), self._observed(lost)
                start, other_start = 1 + bool(won.instructions), 1 + bool(lost.instructions)
        return {
            "prompt": better[:start],
            "chosen": better[start:],
            "rejected": worse[other_start:],
            **_tools(won),
            "task_id": won.task_id,
        }

    def _recorded(self, trial: RunTrial) -> list[Chat]:
        agent, keep = self._arms[trial.arm].agent.name, self._keep_memory
        return _recorded_chats(trial, keep_memory=keep) or rebuilt_chats(trial, agent, keep_memory=keep)

    def _observed(self, trial: RunTrial) -> Chat:
        return _observed_chat(trial, keep_memory=self._keep_memory)


def _tools(trial: RunTrial) -> dict[str, Any]:
    tools = next((call.tools for call in trial.calls or () if call.role == "agent" and call.tools), None)
    return {"tools": list(tools)} if tools else {}


def _prompt_length(trial: RunTrial) -> int:
    """Returns how many messages the prompt has: those of the agent's first call, with any worked examples."""
    return next((len(call.messages) for call in trial.calls or () if call.role == "agent"), 2)


def _write_distinct(file: IO[str], rows: Iterable[Mapping[str, Any]]) -> int:
    """Writes each row once, since arms share their first trials, and returns how many it wrote."""
    seen: set[bytes] = set()
    for row in rows:
        # Tokenisers refuse half a character.
        line = encode_line(json.loads(_SURROGATE.sub("\ufffd", json.dumps(row, ensure_ascii=False))))
        if (digest := hashlib.sha256(line).digest()) not in seen:
            seen.add(digest)
            file.write(line.decode())
    return len(seen)


def write_csv(file: IO[str], rows: Iterable[Mapping[str, Any]]) -> int:
    writer, count = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC), 0
    for count, row in enumerate(rows, 1):
        if count == 1:
            writer.writerow(row.keys())
        writer.writerow(map(_cell, row.values()))
    return count


def _cell(value: Any) -> Any:
    """Returns the value for a CSV cell. Text that a spreadsheet would run as a formula gets a quote in front."""
    if not isinstance(value, str):
        return value
    return "'" * bool(_FORMULA.match(value)) + value.replace("\0", "\ufffd")


def _recorded_chats(trial: RunTrial, *, keep_memory: bool) -> list[Chat]:
    """Returns each chat that the agent had with a `Model`, or none if the memory should go and is not found."""
    calls = [call for call in trial.calls or () if call.role == "agent"]
    chats = [
        [*call.messages, assistant_message(own_reasoning(call.reply), call.tool_calls)]
        for position, call in enumerate(calls)
        if not any(_continues(later.messages, call.messages) for later in calls[position + 1 :])
    ]
    if keep_memory or not (memory := trial.memory.strip()):
        return chats
    stripped = [[_without(memory, message) for message in chat] for chat in chats]
    return stripped if all(new != old for new, old in zip(stripped, chats, strict=True)) else []


def _observed_chat(trial: RunTrial, *, keep_memory: bool) -> Chat:
    """What the agent was shown and what it did, for where its own messages are not at hand."""
    chat = [{"role": "system", "content": trial.instructions}] if trial.instructions else []
    chat.append({"role": "user", "content": (trial.memory if keep_memory else "") + trial.observation})
    for step in trial.steps:
        chat.append({"role": "assistant", "content": step.action})
        chat.append({"role": "user", "content": f"Observation: {step.observation}"})
    return chat[:-1]


def _continues(later: tuple[Message, ...], earlier: tuple[Message, ...]) -> bool:
    return later[: len(earlier)] == earlier and any(each["role"] == "assistant" for each in later[len(earlier) :])


def _without(memory: str, message: Message) -> Message:
    if not isinstance(text := message.get("content"), str):
        return message
    return {**message, "content": text.replace(f"{memory}\n\n", "").replace(memory, "")}
