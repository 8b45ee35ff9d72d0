"""The unchanging part of a game, arranged for fast play."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import Any, NamedTuple

from reflexion_gym.envs.alfworld.problem import ITEM_STATES, ITEM_TRAITS, Facts, Problem
from reflexion_gym.envs.alfworld.rules import GameRules, UnknownRulesError


class Receptacle(NamedTuple):
    name: str
    kind: str
    location: str
    openable: bool


class World:
    """A room and its opening state, in the names that the player sees. Games share it and never change it."""

    def __init__(self, problem: Problem, rules: GameRules, task: str) -> None:
        facts: Facts = defaultdict(list, problem.facts)
        names = _display_names(facts)
        self.rules, self.task, self.goal = rules, task, problem.goal
        # The game lists things in the order of their ids, which is the order of `names`.
        self.rank = {name: rank for rank, name in enumerate(names.values())}

        def named(predicate: str) -> frozenset[str]:
            return frozenset([names[thing] for (thing,) in facts[predicate]])

        def grouped(predicate: str) -> dict[str, tuple[str, ...]]:
            groups: dict[str, dict[str, None]] = defaultdict(dict)
            for item, holder in sorted(facts[predicate]):
                groups[names[holder]][names[item]] = None
            return {holder: tuple(items) for holder, items in groups.items()}

        try:
            ((_, start),) = facts["atlocation"]
            self.start = names[start]
            self.kinds = {names[item]: _kind(kind) for item, kind in _one_each(facts, "objecttype").items()}
            self.traits = {trait: named(trait) for trait in ITEM_TRAITS}
            self.states = {state: named(state) for state in ITEM_STATES}
            self.opened = named("opened")
            self.contents = grouped("inreceptacle")
            self.lying = grouped("objectatlocation")
            self.inner = grouped("inreceptacleobject")
            kinds, openable = _one_each(facts, "receptacletype"), named("openable")
            self.receptacles = tuple(
                Receptacle(names[id_], _kind(kinds[id_]), names[location], names[id_] in openable)
                for id_, location in sorted(_one_each(facts, "receptacleatlocation").items())
            )
        except (KeyError, ValueError):
            raise UnknownRulesError("its things are not named, typed and placed as ALFWorld's are") from None
        if not self.traits["pickupable"] | self.traits["toggleable"] <= self.kinds.keys():
            raise UnknownRulesError("it has objects without a type")

        self._holds: dict[str, set[str]] = defaultdict(set)
        for receptacle_kind, item_kind in facts["cancontain"]:
            self._holds[receptacle_kind].add(item_kind)
        self.at: dict[str, tuple[Receptacle, ...]] = {self.start: ()}
        for receptacle in self.receptacles:
            self.at[receptacle.location] = (*self.at.get(receptacle.location, ()), receptacle)
        self.routes = {f"go to {receptacle.name}": receptacle for receptacle in sorted(self.receptacles)}
        self._routes_from: dict[str, list[str]] = {}
        self.targets = tuple(receptacle for receptacle in self.receptacles if receptacle.kind == self.goal.target)
        self.wanted = frozenset(item for item, kind in self.kinds.items() if kind == self.goal.item)

    def fits(self, item: str, receptacle: Receptacle) -> bool:
        return f"{self.kinds[item]}type" in self._holds.get(f"{receptacle.kind}type", ())

    def routes_from(self, location: str) -> list[str]:
        """The sorted `go to` commands. There is none for a receptacle that the player already stands at."""
        routes = self._routes_from.get(location)
        if routes is None:
            routes = [command for command, to in self.routes.items() if to.location != location]
            self._routes_from[location] = routes  # Racing threads store equal lists.
        return routes

    def ordered(self, things: Iterable[str]) -> tuple[str, ...]:
        return tuple(sorted(set(things), key=self.rank.__getitem__))

    def __deepcopy__(self, memo: dict[int, Any]) -> World:
        return self


def _display_names(facts: Facts) -> dict[str, str]:
    """Returns the name that a player sees for each id, in the order of the ids.

    Things of one kind are numbered from the last id to the first. Only ids that occur in a fact are counted.
    """
    rows = chain.from_iterable(rows for predicate, rows in facts.items() if predicate != "cancontain")
    ids = sorted([id_ for id_ in set(chain.from_iterable(rows)) if "_bar_" in id_], reverse=True)
    counts: dict[str, int] = defaultdict(int)
    names = []
    for id_ in ids:
        stem = id_.partition("_bar_")[0] + ("basin" if "basin" in id_ else "")
        counts[stem] += 1
        names.append(f"{stem} {counts[stem]}")
    if not all(stem.isalnum() for stem in counts):
        raise UnknownRulesError("its things are not named as ALFWorld's are")
    return dict(zip(reversed(ids), reversed(names), strict=True))


def _one_each(facts: Facts, predicate: str) -> dict[str, str]:
    values = {thing: value for thing, value in facts[predicate]}  # noqa: C416
    if len(values) != len(facts[predicate]) and len(values) != len(set(map(tuple, facts[predicate]))):
        raise UnknownRulesError(f"one of its things has several {predicate} facts")
    return values


def _kind(pddl_type: str) -> str:
    if not pddl_type.endswith("type"):
        raise UnknownRulesError(f"its type {pddl_type!r} is not named as ALFWorld's are")
    return pddl_type[:-4]
