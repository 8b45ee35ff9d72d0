"""Households of our own, built from tables of facts about the valid_train games."""

from __future__ import annotations

import functools
import json
from collections import defaultdict
from importlib import resources
from typing import Any

from reflexion_gym.envs.alfworld.goals import Goal
from reflexion_gym.envs.alfworld.problem import Facts, Problem


@functools.cache
def tables() -> dict[str, Any]:
    """Returns the statistics of the official games, which scripts/build_household_tables.py writes."""
    loaded: dict[str, Any] = json.loads((resources.files(__package__) / "households.json").read_bytes())
    return loaded


class Household:
    """Collects receptacles and items as the facts of a game. Of one kind, the first added is number 1."""

    def __init__(self) -> None:
        self._facts: Facts = defaultdict(list)
        self._serial = 999
        self._locations: dict[str, str] = {}
        self._start = self._new_id("loc")

    def add_receptacle(self, kind: str, *, openable: bool, beside: str | None = None) -> str:
        receptacle = self._new_id(kind)
        self._locations[receptacle] = self._locations[beside] if beside else self._new_id("loc")
        self._facts["receptacletype"].append([receptacle, f"{kind}type"])
        self._facts["receptacleatlocation"].append([receptacle, self._locations[receptacle]])
        if openable:
            self._facts["openable"].append([receptacle])
        return receptacle

    def add_item(self, kind: str, receptacle: str) -> None:
        item = self._new_id(kind)
        self._facts["objecttype"].append([item, f"{kind}type"])
        self._facts["inreceptacle"].append([item, receptacle])
        self._facts["objectatlocation"].append([item, self._locations[receptacle]])
        for trait in _traits(kind):
            self._facts[trait].append([item])

    def problem(self, goal: Goal) -> Problem:
        def kinds(predicate: str) -> list[str]:
            return sorted({kind.removesuffix("type") for _, kind in self._facts[predicate]})

        items = kinds("objecttype")
        fitting = [
            [f"{place}type", f"{item}type"] for place in kinds("receptacletype") for item in items if holds(place, item)
        ]
        return Problem({"atlocation": [["agent1", self._start]], **self._facts, "cancontain": fitting}, goal)

    def _new_id(self, kind: str) -> str:
        # The game numbers things downwards over their sorted ids, and moves a "basin" suffix into the name.
        self._serial -= 1
        stem = kind.removesuffix("basin")
        return f"{stem}_bar_{self._serial:03d}" + ("" if stem == kind else f"_bar_{kind}")


@functools.cache
def holds(receptacle_kind: str, item_kind: str) -> bool:
    return item_kind in tables()["holds"].get(receptacle_kind, ())


@functools.cache
def _traits(kind: str) -> tuple[str, ...]:
    return tuple(trait for trait, kinds in tables()["traits"].items() if kind in kinds)
