"""A split's goals as tasks."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from reflexion_gym.envs.webshop.catalogue import Catalogue, open_goals
from reflexion_gym.envs.webshop.goals import Goal, capped_goal

# Positions among the full catalogue's human goals.
FULL_SPLITS = {"paper": range(100), "test": range(500), "dev": range(500, 1500), "train": range(1500, 12087)}
SMALL_HUMAN_GOALS = 13


class ServerGoal(NamedTuple):
    number: int


class Goals(Mapping[str, Goal]):
    """The goals by task id. An id ends in the goal's position in the original WebShop.

    A goal is built only when it is asked for, because a large catalogue has millions.
    """

    def __init__(
        self, catalogue: Catalogue, kind: str, *, prefix: str, within: range | None, keep_impossible: bool, seed: int
    ) -> None:
        self._catalogue, self._kind, self._prefix, self._seed = catalogue, kind, f"{prefix}/", seed
        self._table = open_goals(catalogue, kind)
        self.total = len(self._table.rows)
        asked = np.zeros(self.total, dtype=bool)
        asked[slice(within.start, within.stop) if within else slice(None)] = True
        self._kept = asked if keep_impossible else asked & (self._table.rows[:, 2] == 1)
        self._ids = [f"{self._prefix}{position}" for position in np.flatnonzero(self._kept).tolist()]
        self.left_out = int(asked.sum()) - len(self)

    def __len__(self) -> int:
        return len(self._ids)

    def __iter__(self) -> Iterator[str]:
        return iter(self._ids)

    def __getitem__(self, task_id: str) -> Goal:
        digits = task_id.removeprefix(self._prefix)
        position = int(digits) if digits.isdecimal() and len(digits) < 12 else self.total
        if task_id != f"{self._prefix}{position}" or position >= self.total or not self._kept[position]:
            raise KeyError(task_id)
        number, variant, _ = self._table.rows[position].tolist()
        return capped_goal(self._catalogue.product(number), self._kind, variant, self._seed)


shared_goals = functools.lru_cache(maxsize=8)(Goals)


def server_goals(split: str) -> dict[str, ServerGoal]:
    return {f"human/{number}": ServerGoal(number) for number in FULL_SPLITS.get(split, range(SMALL_HUMAN_GOALS))}
