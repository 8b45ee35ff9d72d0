"""Counts what ALFWorld's valid_train games contain, for the household generator and the explorer.

    python scripts/build_household_tables.py ALFWORLD_DATA > reflexion_gym/envs/alfworld/households.json

New tables change the sample and generated games, so they need a new env version.
"""

from __future__ import annotations

import json
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from reflexion_gym.envs.alfworld.official import list_games, require_split
from reflexion_gym.envs.alfworld.problem import parse_problem
from reflexion_gym.envs.alfworld.world import World

# A task folder's name ends in its scene number, whose hundreds give the kind of room.
ROOMS = {0: "kitchen", 2: "living room", 3: "bedroom", 4: "bathroom"}


def histograms(kinds_by_game: list[list[str]]) -> dict[str, Counter[str]]:
    """For each kind, how many games have 0, 1, 2... of it."""
    every_kind = {kind for kinds in kinds_by_game for kind in kinds}
    return {kind: Counter(str(kinds.count(kind)) for kinds in kinds_by_game) for kind in every_kind}


def room_tables(worlds: list[World]) -> dict[str, Any]:
    goals: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: {"items": Counter(), "targets": Counter()})
    for world in worlds:
        goals[world.goal.task_type]["items"][world.goal.item] += 1
        goals[world.goal.task_type]["targets"][world.goal.target] += 1
    return {
        "receptacles": histograms([[each.kind for each in world.receptacles] for world in worlds]),
        "items": histograms(
            [[world.kinds[item] for item in set().union(*world.contents.values())] for world in worlds]
        ),
        "goals": goals,
    }


def kind_tables(worlds: list[World]) -> dict[str, Any]:
    traits: dict[str, set[str]] = defaultdict(set)
    doors: dict[str, list[bool]] = defaultdict(list)
    found: dict[str, Counter[str]] = defaultdict(Counter)
    chances: dict[str, Counter[str]] = defaultdict(Counter)
    for world in worlds:
        for trait, items in world.traits.items():
            traits[trait].update(world.kinds[item] for item in items)
        for receptacle in world.receptacles:
            doors[receptacle.kind].append(receptacle.openable)
            for item in world.contents.get(receptacle.name, ()):
                found[world.kinds[item]][receptacle.kind] += 1
        for kind in world.kinds.values():
            chances[kind].update(receptacle.kind for receptacle in world.receptacles)
    return {
        "traits": {trait: sorted(kinds) for trait, kinds in traits.items()},
        "openable": {kind: round(sum(flags) / len(flags), 2) for kind, flags in doors.items() if any(flags)},
        # The chance that one item of a kind lies in one given receptacle of a kind.
        "places": {
            item: {place: round(count / chances[item][place], 3) for place, count in counts.items()}
            for item, counts in found.items()
        },
    }


def main(data: str) -> None:
    rooms: dict[str, list[World]] = defaultdict(list)
    holds: dict[str, set[str]] = defaultdict(set)
    for task_id, game in list_games(require_split(Path(data), "valid_train")).items():
        rooms[ROOMS[int(task_id.split("/")[1].rpartition("-")[2]) // 100]].append(game.world())
        for receptacle, item in parse_problem(game.text().pddl_problem).facts["cancontain"]:
            holds[receptacle.removesuffix("type")].add(item.removesuffix("type"))
    worlds = [world for room in rooms.values() for world in room]
    spots = sum(len(world.at) - 1 for world in worlds)
    tables = {
        "source": "Counts over the 200 valid_train games of ALFWorld (Shridhar et al., MIT licence).",
        "rooms": {room: room_tables(room_worlds) for room, room_worlds in rooms.items()},
        "holds": {kind: sorted(items) for kind, items in holds.items()},
        "shared_location": round(1 - spots / sum(len(world.receptacles) for world in worlds), 3),
        **kind_tables(worlds),
    }
    lines = (f"{json.dumps(name)}: {json.dumps(table, sort_keys=True)}" for name, table in tables.items())
    print("{\n" + ",\n".join(lines) + "\n}")


if __name__ == "__main__":
    main(sys.argv[1])
