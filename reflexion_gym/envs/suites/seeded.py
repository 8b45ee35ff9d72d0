"""What the adapters of other people's suites share."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from typing import Any

from reflexion_gym.core.errors import ConfigError, missing_extra, require_count, unknown_name
from reflexion_gym.tasks.own_randomness import OwnRandomness
from reflexion_gym.tasks.task_env import Outcome, TaskEnv

_FIRST_SEEDS = {"test": 0, "train": 1_000_000_000}


class SeededSuite(TaskEnv[int]):
    """`count` tasks, named `test/0`, `test/1` and so on. The two splits have different seeds."""

    package: str  # the suite's module
    extra: str
    selection_arguments = ("shard", "count")
    # Some of the suites' scorers evaluate an answer as Python, and in this process.
    trusts_actions = True

    def __init__(self, count: int, options: Mapping[str, Any] | None, **kwargs: Any) -> None:
        if not isinstance(options, Mapping | None):
            raise ConfigError(f"options must be a table of the suite's own settings, not {options!r:.60}.")
        self._count, self._options = require_count("count", count), dict(options or {})
        self._randomness = OwnRandomness()
        super().__init__(**kwargs)

    @property
    def _suite(self) -> Any:
        try:
            return importlib.import_module(self.package)
        except ImportError as error:
            raise missing_extra(self.extra, "This env") from error

    def load_tasks(self, split: str, data: Any) -> Mapping[str, int]:
        self.split = "test" if split == "auto" else split
        if self.split not in _FIRST_SEEDS:
            raise unknown_name("split", split, _FIRST_SEEDS)
        if data is not None:
            raise ConfigError("This env makes its own tasks, and reads no file. Drop data=.")
        return {f"{self.split}/{number}": _FIRST_SEEDS[self.split] + number for number in range(self._count)}


def ending(observation: str, won: bool, score: float, feedback: str = "The game was not won.") -> Outcome:
    return Outcome(observation, True, won, 1.0 if won else min(max(score, 0.0), 1.0), "" if won else feedback)
