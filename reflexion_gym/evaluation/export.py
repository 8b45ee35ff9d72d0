"""A run as training data for TRL, or as a table."""

from __future__ import annotations

import csv
import hashlib
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from reflexion_gym.agents import CodeAgent, CoTAgent, ReActAgent
from reflexion_gym.core.errors import DataError, ReflexionWarning, unknown_name
from reflexion_gym.core.roles import Message
from reflexion_gym.core.trial import Step
from reflexion_gym.core.usage import total_usage
from reflexion_gym.evaluation.folder import require_no_run_file
from reflexion_gym.evaluation.journal import encode_row
from reflexion_gym.evaluation.manifest import Manifest
from reflexion_gym.evaluation.records import Chains, RunTrial
from reflexion_gym.files.writing import saving
from reflexion_gym.wrappers.strategies import STRATEGIES, memory_text

FORMATS = ("sft", "dpo", "csv")
_BUILT_IN_AGENTS: dict[str, Any] = {"react": ReActAgent, "cot": CoTAgent, "code": CodeAgent}
_MEMORY_CHOICES = ("keep", "strip")
_FORMULA = re.compile(r"[\t\r]|\s*[=+@\uff1d\uff0b\uff0d\uff20-]")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_NOTHING = {"sft": "no successful trial", "dpo": "no task with both a failed and a successful trial", "csv": "no trial"}


def export_trials(tasks: Iterable[Chains], manifest: Manifest, path: Path, format: str, memory: str) -> int:
    for kind, choice, known in (("format", format, FORMATS), ("memory", memory, _MEMORY_CHOICES)):
        if choice not in known:
            raise unknown_name(kind, choice, known)
    require_no_run_file(path)
    exporter = _Exporter(tasks, manifest, keep_memory=memory == "keep")
    # Excel reads UTF-8 only after a byte order mark.
    with saving(path, encoding="utf-8-sig" if format == "csv" else "utf-8") as file:
        if format == "csv":
            count = _write_table(file, exporter.table())
        else:
            count = _write_distinct(file, exporter.successes() if format == "sft" else exporter.pairs())
        if not count:
            raise DataError(f"There is nothing to export as {format}: the run has {_NOTHING[format]}.")
    return count


class _Exporter:
    def __init__(self, tasks: Iterable[Chains], manifest: Manifest, *, keep_memory: bool) -> None:
        self._by_task = ([trial for chain in chains.values() for trial in chain] for chains in tasks)
        self._arms, self._format, self._keep_memory = manifest["arms"], manifest["format"], keep_memory

    def successes(self) -> Iterator[dict[str, Any]]:
        for trials in self._by_task:
            for trial in trials:
                if trial.success:
                    yield {"messages": self._prompt(trial, trials) + self._turns(trial), "task_id": trial.task_id}

    def pairs(self) -> Iterator[dict[str, Any]]:
        """Each success against the failure that it followed, or else another failure on the same opening."""
        for trials in self._by_task:
            for won in (trial for trial in trials if trial.success):
                chosen = self._turns(won)
                lost = [each for each in trials if not each.success and each.observation == won.observation]
                lost.sort(key=lambda each: (not _same_chain(each, won), abs(won.number - 1 - each.number)))
                rejected = next((turns for turns in map(self._turns, lost) if turns and turns != chosen), None)
                if rejected:
                    yield {
                        "prompt": self._prompt(won, trials),
                        "chosen": chosen,
                        "rejected": rejected,
                        "task_id": won.task_id,
                    }

    def table(self) -> Iterator[dict[str, Any]]:
        for trials in self._by_task:
            for trial in trials:
                usage = total_usage(trial.usage.values())
                yield {
                    **{name: getattr(trial, name) for name in ("task_id", "arm", "repeat")},
                    "trial": trial.number,
                    **{name: getattr(trial, name) for name in ("success", "score", "passed", "end_reason", "shared")},
                    "steps": len(trial.steps),
                    "tokens": usage and usage.total_tokens,
                    "cost": usage and usage.cost,
                    "seconds": trial.seconds,
                    "task": trial.observation,
                    "memory": self._memory(trial, trials).strip(),
                    "answer": trial.answer,
                    "feedback": trial.verdict and trial.verdict.feedback,
                }

    def _memory(self, trial: RunTrial, others: list[RunTrial]) -> str:
        if not self._keep_memory:
            return ""
        arm = self._arms[trial.arm]
        if arm["lessons"] and self._format < 2:
            warnings.warn(
                "Runs of format 1 did not record lessons, so the export lacks them.", ReflexionWarning, stacklevel=1
            )
        strategy = STRATEGIES.get(arm["strategy"], STRATEGIES["retry"])
        last = next((each for each in others if _same_chain(each, trial) and each.number == trial.number - 1), None)
        reflections = trial.reflections[-arm["window"] :] if strategy.reflects else ()
        return memory_text(trial.lessons, last if strategy.shows_last_attempt else None, reflections)

    def _prompt(self, trial: RunTrial, others: list[RunTrial]) -> list[Message]:
        memory = self._memory(trial, others)
        if agent := _BUILT_IN_AGENTS.get(self._arms[trial.arm]["agent"]["name"]):
            asked = agent._opening_messages(
                memory + trial.observation, {"instructions": trial.instructions, "memory": memory}
            )
            return [_message(**message) for message in asked]
        opening = _message("user", memory + trial.observation)
        return [_message("system", trial.instructions), opening] if trial.instructions else [opening]

    def _turns(self, trial: RunTrial) -> list[Message]:
        # Where these hand over less than the model wrote, their trace is its whole reply.
        reply_in_trace = self._arms[trial.arm]["agent"]["name"] in _BUILT_IN_AGENTS

        def turn(step: Step) -> tuple[Message, Message]:
            written = step.trace if reply_in_trace and step.trace else step.action
            return _message("assistant", written), _message("user", f"Observation: {step.observation}")

        return [message for step in trial.steps for message in turn(step)][:-1]


def _same_chain(a: RunTrial, b: RunTrial) -> bool:
    return (a.arm, a.repeat) == (b.arm, b.repeat)


def _message(role: str, content: str) -> Message:
    return {"role": role, "content": _SURROGATE.sub("\ufffd", content)}  # Tokenisers refuse half a character.


def _write_distinct(file: IO[str], rows: Iterable[Mapping[str, Any]]) -> int:
    """Arms share their first trials, which must not count twice."""
    seen: set[bytes] = set()
    for line in map(encode_row, rows):
        if (digest := hashlib.sha256(line).digest()) not in seen:
            seen.add(digest)
            file.write(line.decode())
    return len(seen)


def _write_table(file: IO[str], rows: Iterable[Mapping[str, Any]]) -> int:
    writer, count = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC), 0
    for count, row in enumerate(rows, 1):
        if count == 1:
            writer.writerow(row.keys())
        writer.writerow(map(_cell, row.values()))
    return count


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that begins like a formula."""
    if not isinstance(value, str):
        return value
    return "'" * bool(_FORMULA.match(value)) + value.replace("\0", "\ufffd")
