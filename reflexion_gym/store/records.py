"""A trial as a run records it, and its JSON form."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from reflexion_gym.core.trial import Recall, Step, Trial, Verdict
from reflexion_gym.core.usage import Usage
from reflexion_gym.store.calls import ModelCall, pack, unpack
from reflexion_gym.store.journal import JsonObject


class Job(NamedTuple):
    """The piece of work that a worker takes: one repeat of one task, in every arm."""

    task_id: str
    repeat: int


@dataclass(frozen=True, kw_only=True)
class RunTrial(Trial):
    """A `Trial` with its place in a run.

    `usage` is by role; the reflector's is that of the reflection which this trial read, and `notes` is that of
    its `closing_notes`.
    `shared` marks a first attempt that was played for another arm. It is charged to both.
    `calls` are those of any `Model`, or `None` in a trial of a format that did not record them.
    """

    arm: str
    repeat: int
    usage: Mapping[str, Usage | None] = field(default_factory=dict, hash=False)
    shared: bool = False
    seconds: float = field(default=0.0, compare=False)
    calls: tuple[ModelCall, ...] | None = field(default=None, compare=False, repr=False)

    @property
    def job(self) -> Job:
        return Job(self.task_id, self.repeat)

    @property
    def known_tokens(self) -> int:
        """Of the roles whose usage is known."""
        return sum(usage.total_tokens for usage in self.usage.values() if usage)


class ClosingNote(NamedTuple):
    """A note on a task's last trial, written for the later tasks of its stream."""

    arm: str
    job: Job
    number: int
    strategy: str
    note: str
    usage: Usage | None
    seconds: float
    calls: tuple[ModelCall, ...]


def trial_to_json(trial: Trial) -> JsonObject:
    return {
        **{name: value for name, value in vars(trial).items() if name != "note" and (value or name != "closing_notes")},
        "steps": list(map(as_object, trial.steps)),
        "recalls": list(map(as_object, trial.recalls)),
        "verdict": as_object(trial.verdict),
    }


def trial_fields(row: JsonObject) -> JsonObject:
    return {
        **row,
        "steps": [Step(**step) for step in row["steps"]],
        "recalls": [Recall(**recall) for recall in row.get("recalls", ())],
        "verdict": row["verdict"] and Verdict(**row["verdict"]),
    }


def to_json(trial: RunTrial) -> JsonObject:
    return {
        "arm": trial.arm,
        "repeat": trial.repeat,
        **trial_to_json(trial),
        "usage": {role: as_object(usage) for role, usage in trial.usage.items()},
        "calls": trial.calls and pack(trial.calls),
    }


def from_json(row: JsonObject) -> RunTrial:
    parsed: JsonObject = {
        "usage": {role: usage and Usage(**usage) for role, usage in row["usage"].items()},
        "calls": None if row.get("calls") is None else unpack(row["calls"]),
    }
    return RunTrial(**trial_fields(row) | parsed)


def note_to_json(note: ClosingNote) -> JsonObject:
    plain = {name: getattr(note, name) for name in ("number", "strategy", "note", "seconds")}
    return {"arm": note.arm, **note.job._asdict(), **plain, "usage": as_object(note.usage), "calls": pack(note.calls)}


def note_from_json(row: JsonObject) -> ClosingNote:
    place = row["arm"], Job(row["task_id"], row["repeat"]), int(row["number"]), row["strategy"]
    return ClosingNote(*place, row["note"], usage_in(row), float(row["seconds"]), unpack(row["calls"]))


def as_object(record: Any) -> JsonObject | None:
    """For flat records, and many times quicker than `dataclasses.asdict`."""
    return record and {name: getattr(record, name) for name in record.__dataclass_fields__}


def usage_in(row: JsonObject) -> Usage | None:
    return None if row["usage"] is None else Usage(**row["usage"])
