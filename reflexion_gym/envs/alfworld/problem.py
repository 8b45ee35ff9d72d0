"""A game's PDDL problem as facts, and back."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import NamedTuple

from reflexion_gym.envs.alfworld.goals import Goal, goal_pddl, parse_goal
from reflexion_gym.envs.alfworld.rules import UnknownRulesError

# For each predicate, its facts; each fact is the list of its arguments.
Facts = dict[str, list[list[str]]]

ITEM_TRAITS = ("pickupable", "cleanable", "heatable", "coolable", "sliceable", "toggleable", "isreceptacleobject")
ITEM_STATES = ("isclean", "ishot", "iscool", "issliced", "istoggled")
_WITHOUT_EFFECT = ("ison", "moveable", "isreceptacleobjectfull")
_ARGUMENT_TYPES = {
    "atlocation": ("agent", "location"),
    "receptacleatlocation": ("receptacle", "location"),
    "objectatlocation": ("object", "location"),
    "inreceptacle": ("object", "receptacle"),
    "wasinreceptacle": ("object", "receptacle"),
    "inreceptacleobject": ("object", "object"),
    "receptacletype": ("receptacle", "rtype"),
    "objecttype": ("object", "otype"),
    "cancontain": ("rtype", "otype"),
    **dict.fromkeys(("openable", "opened", "full"), ("receptacle",)),
    **dict.fromkeys((*ITEM_TRAITS, *ITEM_STATES, *_WITHOUT_EFFECT), ("object",)),
}


class Problem(NamedTuple):
    facts: Facts
    goal: Goal


def parse_problem(pddl: str) -> Problem:
    """Raises `ValueError` for text that is no whole problem."""
    pddl = (re.sub(r";.*", "", pddl) if ";" in pddl else pddl).lower()
    _, found_init, rest = pddl.partition("(:init")
    init, found_goal, tail = rest.rpartition("(:goal")
    if not (found_init and found_goal) or tail.count(")") != tail.count("(") + 2:
        raise ValueError("its PDDL problem is incomplete")
    facts: Facts = defaultdict(list)
    *atoms, closing, after = init.split(")")
    for atom in atoms:
        arguments = atom.split() or [""]
        facts[arguments.pop(0)].append(arguments)
    if (closing + after).strip():
        raise UnknownRulesError("its initial state holds more than plain facts")
    for opening, rows in facts.items():
        types = _ARGUMENT_TYPES.get(opening[1:])
        if not opening.startswith("(") or types is None or set(map(len, rows)) != {len(types)}:
            raise UnknownRulesError(f"its initial state has facts of an unknown form: {opening} ...)")
    return Problem({opening[1:]: rows for opening, rows in facts.items()}, parse_goal(found_goal + tail))


def problem_pddl(problem: Problem) -> str:
    # The domain's actions mention these, so they must be declared even in a room without them.
    declared = dict.fromkeys(("sinktype", "sinkbasintype", "microwavetype", "fridgetype"), "rtype")
    declared |= dict.fromkeys(("knifetype", "butterknifetype"), "otype")
    atoms = []
    for predicate, rows in problem.facts.items():
        for arguments in rows:
            declared.update(zip(arguments, _ARGUMENT_TYPES[predicate], strict=True))
            atoms.append(f"({predicate} {' '.join(arguments)})")
    objects = [f"{name} - {kind}" for name, kind in declared.items()]
    sections = ["(:objects", *objects, ")", "(:init", *atoms, ")", goal_pddl(problem.goal)]
    return "\n".join(["(define (problem household)", "(:domain alfred)", *sections, ")"])
