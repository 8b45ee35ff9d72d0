"""The six kinds of task, and their goals in PDDL."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from reflexion_gym.core.errors import unknown_name
from reflexion_gym.envs.alfworld.rules import UnknownRulesError, pddl_words

# Our short names, and the official ones that begin a task's folder name.
TASK_TYPES = {
    "put": "pick_and_place_simple",
    "examine": "look_at_obj_in_light",
    "clean": "pick_clean_then_place_in_recep",
    "heat": "pick_heat_then_place_in_recep",
    "cool": "pick_cool_then_place_in_recep",
    "puttwo": "pick_two_obj_and_place",
}


class Treatment(NamedTuple):
    """Cleaning, heating or cooling."""

    trait: str  # what an item must have to be treated
    state: str  # what it is afterwards
    appliance: str


TREATMENTS = {
    "clean": Treatment("cleanable", "isclean", "sinkbasin"),
    "heat": Treatment("heatable", "ishot", "microwave"),
    "cool": Treatment("coolable", "iscool", "fridge"),
}


class Goal(NamedTuple):
    task_type: str
    item: str  # a kind, such as "mug"
    target: str  # a kind of receptacle, or of lamp


_TREATED = """(exists (?r - receptacle) (exists (?o - object) (and ({trait} ?o) (objecttype ?o <item>)
    (receptacletype ?r <target>) ({state} ?o) (inreceptacle ?o ?r))))"""
_SHAPES = {
    "put": """(exists (?r - receptacle) (exists (?o - object) (and (inreceptacle ?o ?r) (objecttype ?o <item>)
        (receptacletype ?r <target>))))""",
    "examine": """(exists (?ot - object ?r - receptacle ?a - agent ?l - location) (and (objecttype ?ot <target>)
        (toggleable ?ot) (istoggled ?ot) (receptacleatlocation ?r ?l) (atlocation ?a ?l) (inreceptacle ?ot ?r)))
        (exists (?o - object ?a - agent) (and (objecttype ?o <item>) (holds ?a ?o)))""",
    "puttwo": """(exists (?r - receptacle) (exists (?o1 - object) (and (objecttype ?o1 <item>)
        (receptacletype ?r <target>) (inreceptacle ?o1 ?r) (exists (?o2 - object) (and (not (= ?o1 ?o2))
        (objecttype ?o2 <item>) (receptacletype ?r <target>) (inreceptacle ?o2 ?r))))))""",
    **{name: _TREATED.format(**treatment._asdict()) for name, treatment in TREATMENTS.items()},
}


def goal_pddl(goal: Goal) -> str:
    shape = _SHAPES[goal.task_type].replace("<item>", f"{goal.item}type").replace("<target>", f"{goal.target}type")
    return f"(:goal (and {shape}))"


def parse_goal(problem_tail: str) -> Goal:
    """Returns the goal, given a problem's text from `(:goal` to the end."""
    words = pddl_words(problem_tail)
    item = re.search(r"objecttype \?o1? (\w+)type", words)
    target = re.search(r"(?:receptacletype \?r|objecttype \?ot) (\w+)type", words)
    if item and target:
        for task_type in _SHAPES:
            if words == _shape_words(task_type).format(item=item[1], target=target[1]):
                return Goal(task_type, item[1], target[1])
    raise UnknownRulesError("its goal is not of one of the six known shapes")


@functools.cache
def _shape_words(task_type: str) -> str:
    return pddl_words(goal_pddl(Goal(task_type, "{item}", "{target}")) + ")")


def task_type_named(name: object) -> str:
    """Returns a task type's short name, given that name, the official one, or alfworld's number from 1 to 6."""
    for number, (short, official) in enumerate(TASK_TYPES.items(), start=1):
        if str(name) in (short, official, str(number)):
            return short
    raise unknown_name("task type", name, TASK_TYPES)


def task_type_in(sentence: str) -> str:
    """The type of a task, from the sentence that states it."""
    words = set(sentence.rstrip(".").split())
    cues = {
        "examine": {"examine", "look"},
        "puttwo": {"two"},
        "clean": {"clean"},
        "heat": {"heat", "hot"},
        "cool": {"cool"},
    }
    return next((task_type for task_type, cue in cues.items() if cue & words), "put")
