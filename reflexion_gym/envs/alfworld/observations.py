"""Reading the goal, the receptacles and their contents from the game's observations."""

from __future__ import annotations

import re

from reflexion_gym.envs.alfworld.goals import TREATMENTS, Goal, task_type_in
from reflexion_gym.envs.alfworld.wording import TASK_PREFIX

THING = r"[a-z]+ \d+"
_VIEW = re.compile(rf"(?:On the ({THING}),|The ({THING}) is open\. In it,) you see ([^.]*)\.")
_FILLER = {"put", "find", "look", "examine", "a", "some", "the", "two", "hot", "at", *TREATMENTS}


def things_in(text: str) -> list[str]:
    return re.findall(THING, text)


def kind_of(thing: str) -> str:
    return thing.partition(" ")[0]


def receptacles_in(opening: str) -> list[str]:
    return things_in(opening.rpartition("Looking quickly around you")[2].partition(TASK_PREFIX)[0])


def goal_in(opening: str) -> Goal | None:
    _, found, sentence = opening.rpartition(TASK_PREFIX)
    nouns = [word for word in sentence.strip().rstrip(".").split() if word not in _FILLER]
    return Goal(task_type_in(sentence), nouns[0], nouns[-1]) if found and nouns else None


def view_in(observation: str) -> tuple[str, list[str]] | None:
    """Returns the receptacle that the observation looks into and its contents, or `None` if it shows none."""
    view = _VIEW.search(observation)
    return (view[1] or view[2], things_in(view[3])) if view else None
