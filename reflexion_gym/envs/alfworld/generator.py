"""A seeded generator of solvable households."""

from __future__ import annotations

import functools
import hashlib
import random
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from reflexion_gym.envs.alfworld.game_file import GameText
from reflexion_gym.envs.alfworld.goals import TASK_TYPES, TREATMENTS, Goal
from reflexion_gym.envs.alfworld.household import Household, holds, tables
from reflexion_gym.envs.alfworld.problem import Problem, problem_pddl
from reflexion_gym.envs.alfworld.rules import PACKAGE_RULES
from reflexion_gym.envs.alfworld.stock import require_stock_engine
from reflexion_gym.envs.alfworld.world import World

_SAMPLES_PER_TYPE = 10
# The official games' two phrasings for each type, so that agents meet the same language here.
_SENTENCES = {
    "put": ("put a {item} in {target}.", "put some {item} on {target}."),
    "examine": ("look at {item} under the {target}.", "examine the {item} with the {target}."),
    "clean": ("put a clean {item} in {target}.", "clean some {item} and put it in {target}."),
    "heat": ("put a hot {item} in {target}.", "heat some {item} and put it in {target}."),
    "cool": ("put a cool {item} in {target}.", "cool some {item} and put it in {target}."),
    "puttwo": ("put two {item} in {target}.", "find two {item} and put them in {target}."),
}


class GeneratedGame(NamedTuple):
    """A game that is generated from its id, which serves as the seed."""

    source: str  # the task id
    task_type: str

    def world(self) -> World:
        return _generated_world(self)

    def text(self) -> GameText:
        require_stock_engine("Writing a generated game as PDDL")
        import alfworld

        problem, sentence = _generate(self)
        grammar = Path(alfworld.ALFRED_TWL2_PATH).read_text().replace("UNKNOWN GOAL.", sentence)
        return GameText(Path(alfworld.ALFRED_PDDL_PATH).read_text(), grammar, problem_pddl(problem))

    def fingerprint(self) -> str:
        problem, sentence = _generate(self)
        return hashlib.sha256(f"{sentence}\n{problem_pddl(problem)}".encode()).hexdigest()


def sample_games() -> dict[str, GeneratedGame]:
    games = (
        GeneratedGame(f"sample/{task_type}-{number:02d}", task_type)
        for number in range(_SAMPLES_PER_TYPE)
        for task_type in TASK_TYPES
    )
    return {game.source: game for game in games}


def generated_games(count: int, seed: int, task_types: Collection[str]) -> dict[str, GeneratedGame]:
    """Returns games whose types are as frequent as in valid_train. A larger `count` keeps the earlier games."""
    weights = {task_type: sum(_rooms_for(task_type).values()) for task_type in TASK_TYPES if task_type in task_types}
    drawn = random.Random(seed).choices(list(weights), list(weights.values()), k=count)
    games = (GeneratedGame(f"generated/{seed}/{number}-{kind}", kind) for number, kind in enumerate(drawn))
    return {game.source: game for game in games}


@functools.lru_cache(maxsize=256)
def _generated_world(game: GeneratedGame) -> World:
    problem, sentence = _generate(game)
    return World(problem, PACKAGE_RULES, sentence)


def _generate(game: GeneratedGame) -> tuple[Problem, str]:
    rng = random.Random(game.source)
    room = tables()["rooms"][_draw(rng, _rooms_for(game.task_type))]
    while True:
        goal = _draw_goal(rng, room["goals"][game.task_type], game.task_type)
        receptacles, items = _draw_counts(rng, room["receptacles"]), _draw_counts(rng, room["items"])
        needed = Counter({goal.item: 2 if goal.task_type == "puttwo" else 1})
        if goal.task_type == "examine":
            needed[goal.target] = 1
        else:
            receptacles |= Counter([goal.target])
        if goal.task_type in TREATMENTS:
            receptacles |= Counter([TREATMENTS[goal.task_type].appliance])
        if all(_hiding_places(kind, receptacles, goal) for kind in needed):
            break
    sentence = rng.choice(_SENTENCES[goal.task_type]).format(item=goal.item, target=goal.target)
    return _furnish(rng, receptacles, items | needed, goal).problem(goal), sentence


def _furnish(rng: random.Random, receptacles: Counter[str], items: Counter[str], goal: Goal) -> Household:
    household = Household()
    by_kind: dict[str, list[str]] = {}
    previous = None
    for kind, count in receptacles.items():
        openable = rng.random() < tables()["openable"].get(kind, 0)
        for _ in range(count):
            beside = previous if rng.random() < tables()["shared_location"] else None
            previous = household.add_receptacle(kind, openable=openable, beside=beside)
            by_kind.setdefault(kind, []).append(previous)
    for kind, count in items.items():
        if places := _hiding_places(kind, receptacles, goal):
            for _ in range(count):
                household.add_item(kind, rng.choice(by_kind[_draw(rng, places)]))
    return household


def _hiding_places(item: str, receptacles: Counter[str], goal: Goal) -> dict[str, float]:
    """Returns the chance that each kind of receptacle holds the item. The task's item never starts at its target."""
    return {
        kind: chance * receptacles[kind]
        for kind, chance in tables()["places"].get(item, {}).items()
        if receptacles[kind] and (item, kind) != (goal.item, goal.target)
    }


def _draw_goal(rng: random.Random, seen: Mapping[str, Any], task_type: str) -> Goal:
    item = _draw(rng, seen["items"])
    targets = {kind: count for kind, count in seen["targets"].items() if task_type == "examine" or holds(kind, item)}
    return Goal(task_type, item, _draw(rng, targets))


def _draw_counts(rng: random.Random, histograms: Mapping[str, Mapping[str, int]]) -> Counter[str]:
    return +Counter({kind: int(_draw(rng, histogram)) for kind, histogram in histograms.items()})


def _rooms_for(task_type: str) -> dict[str, int]:
    return {
        name: sum(room["goals"][task_type]["items"].values())
        for name, room in tables()["rooms"].items()
        if task_type in room["goals"]
    }


def _draw(rng: random.Random, weights: Mapping[str, float]) -> str:
    return rng.choices(list(weights), list(weights.values()))[0]
