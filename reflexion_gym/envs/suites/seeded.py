"""What the adapters of other people's suites share: tasks that are seeds, and refusing what cannot be graded."""

from __future__ import annotations

import importlib
import os
import re
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from reflexion_gym.core.errors import ConfigError, missing_extra, require_count, unknown_name
from reflexion_gym.core.naming import text_hash
from reflexion_gym.envs.random_state import IsolatedRandomState
from reflexion_gym.envs.task_env import Outcome, TaskEnv

RESERVED_TESTS = 300  # No task of `train` equals one of so many first tasks of `test`.
_FIRST_SEEDS = {"test": 0, "train": 1_000_000_000}
_SEEDS_APART = 10_000_019
_MOST_DRAWS = 100
_NO_PART_OF_A_TASK = re.compile(r"seed|rng|random|logs|observations")
_SET_UP_DURING_PLAY = re.compile("Minesweeper")  # Its mines are laid at the first move, so only seeds tell tasks apart.
_LONGEST_STATE = 2000  # A longer list is a dictionary of words.
_DEEPEST_STATE = 7
_reserved: dict[str, set[str]] = {}  # by game, the contents of its first test tasks


# `scripts/check_suites.py` finds the games and data sets that cannot be graded.
_ANY_TEXT_WINS = "it scores answers that are plainly wrong as right"
_UNGRADABLE_DATASETS = {"game_of_life_halting": _ANY_TEXT_WINS}
_DEPEND_ON_HASH_SEED = {"isomorphic_strings", "polynomial_multiplication", "ransom_note"}
_UNGRADABLE_GAMES = {"Set": "it pays a count of sets, and has no win"}


class SeededSuite(TaskEnv[int]):
    """The base class for a suite in which a seed decides the task.

    Tasks are named `test/0`, `test/1` and so on. A training task that equals a test task gets another seed.

    Args:
        name: The name of the suite's game or data set.
        count: The number of tasks.
        options: The suite's own settings for that game or data set.
        **kwargs: The arguments of `TaskEnv`.
    """

    replayable = True
    package: str  # the suite's module
    extra: str
    selection_arguments = ("shard", "count")
    # Some of the suites' scorers evaluate an answer as Python, and in this process.
    trusts_actions = True

    def __init__(self, name: str, count: int, options: Mapping[str, Any] | None, **kwargs: Any) -> None:
        if not isinstance(options, Mapping | None):
            raise ConfigError(f"options must be a table of the suite's own settings, not {options!r:.60}.")
        self._name = name
        self._count, self._options = require_count("count", count), dict(options or {})
        self._random_state = IsolatedRandomState()
        self._seeds: dict[int, int] = {}
        super().__init__(**kwargs)

    @abstractmethod
    def _open(self, seed: int) -> str:
        """Sets up the task of that seed, and returns its first observation."""

    def _contents(self, opening: str) -> object:
        """Returns what sets the open task apart from others, such as its first observation and a secret number."""
        return opening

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
        if self.split == "test" and self._count > RESERVED_TESTS:
            self.caveat = f"Only the first {RESERVED_TESTS} of these tasks are kept out of the split train."
        return {f"{self.split}/{number}": _FIRST_SEEDS[self.split] + number for number in range(self._count)}

    def start(self, task: int) -> str:
        return self._open(self._seed_of(task))

    def fingerprint(self, task: int) -> str:
        return super().fingerprint(self._seed_of(task))

    def _content_digest(self, task: int) -> str | None:
        return self._hash_of_task(self._seed_of(task))

    def _require_training_tasks(self) -> None:
        """Refuses the split `train` of a game whose few tasks all belong to `test`."""
        self._seed_of(self._tasks[self.task_ids[0]])

    def _seed_of(self, task: int) -> int:
        if not is_for_training(task):
            return task
        if task not in self._seeds:
            reserved = self._reserved_contents()
            draws = (task + draw * _SEEDS_APART for draw in range(_MOST_DRAWS))
            seed = next((seed for seed in draws if self._hash_of_task(seed) not in reserved), None)
            if seed is None:
                raise ConfigError(
                    f"{self._name} has so few different tasks that the split test holds them all, so it has no split "
                    "train. Choose a larger setting of it, or another one."
                )
            self._seeds[task] = seed
        return self._seeds[task]

    def _reserved_contents(self) -> set[str]:
        game = repr([self.package, self._name, self._options])
        if game not in _reserved:
            _reserved[game] = set(map(self._hash_of_task, range(RESERVED_TESTS)))
        return _reserved[game]

    def _hash_of_task(self, seed: int) -> str:
        if _SET_UP_DURING_PLAY.search(self._name):
            return text_hash(str(seed))
        return text_hash(repr(_plain_state(self._contents(self._open(seed)))))


def is_for_training(seed: int) -> bool:
    return seed >= _FIRST_SEEDS["train"]


def final_outcome(observation: str, won: bool, score: float, feedback: str = "The game was not won.") -> Outcome:
    """Returns the outcome of the last step. A win gives 1, and any other score is clipped to lie between 0 and 1."""
    return Outcome(observation, True, won, 1.0 if won else min(max(score, 0.0), 1.0), "" if won else feedback)


def _plain_state(value: Any, depth: int = 0) -> object:
    """Returns the numbers and texts in a game's state, without its seed and its generators."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if depth == _DEEPEST_STATE or callable(value):
        return None
    if isinstance(value, list | tuple | set | frozenset):
        parts = [_plain_state(each, depth + 1) for each in value] if len(value) <= _LONGEST_STATE else []
        return sorted(map(repr, parts)) if isinstance(value, set | frozenset) else parts
    fields = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    kept = {str(name): each for name, each in fields.items() if not _NO_PART_OF_A_TASK.search(str(name))}
    return [(name, _plain_state(each, depth + 1)) for name, each in kept.items()]


def require_gradable_dataset(name: str) -> None:
    """Refuses a data set of Reasoning Gym whose scores are wrong, or whose tasks would not survive a resume."""
    if name in _UNGRADABLE_DATASETS:
        raise ConfigError(f"The dataset {name} cannot be graded, as {_UNGRADABLE_DATASETS[name]}. Choose another.")
    if name in _DEPEND_ON_HASH_SEED and not os.environ.get("PYTHONHASHSEED", "").isdecimal():
        raise ConfigError(
            f"The dataset {name} deals other tasks in each process, so a run of it could not resume. "
            "Set PYTHONHASHSEED=0 before you start Python, or choose another."
        )


def require_gradable_game(game: str) -> None:
    """Refuses a game of TextArena whose reward does not say whether it was won."""
    if reason := _UNGRADABLE_GAMES.get(game.partition("-")[0]):
        raise ConfigError(f"{game} cannot be graded, as {reason}. Choose another.")
