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

    `usage` is by role; the reflector's is that of the reflection which this trial read.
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


def to_json(trial: RunTrial) -> JsonObject:
    return {
        "arm": trial.arm,
        "repeat": trial.repeat,
        **{name: value for name, value in vars(trial).items() if name != "note"},
        "steps": list(map(as_object, trial.steps)),
        "recalls": list(map(as_object, trial.recalls)),
        "verdict": as_object(trial.verdict),
        "usage": {role: as_object(usage) for role, usage in trial.usage.items()},
        "calls": trial.calls and pack(trial.calls),
    }


def from_json(row: JsonObject) -> RunTrial:
    parsed = {
        "steps": [Step(**step) for step in row["steps"]],
        "recalls": [Recall(**recall) for recall in row.get("recalls", ())],
        "verdict": row["verdict"] and Verdict(**row["verdict"]),
        "usage": {role: usage and Usage(**usage) for role, usage in row["usage"].items()},
        "calls": None if row.get("calls") is None else unpack(row["calls"]),
    }
    return RunTrial(**{**row, **parsed})


def as_object(record: Any) -> JsonObject | None:
    """For flat records, and many times quicker than `dataclasses.asdict`."""
    return record and {name: getattr(record, name) for name in record.__dataclass_fields__}


def usage_in(row: JsonObject) -> Usage | None:
    return None if row["usage"] is None else Usage(**row["usage"])
