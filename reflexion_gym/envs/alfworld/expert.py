"""An expert that sees the whole state of a game."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import permutations

from reflexion_gym.envs.alfworld.goals import TREATMENTS
from reflexion_gym.envs.alfworld.native import NativeGame
from reflexion_gym.envs.alfworld.wording import PLACE_COMMAND
from reflexion_gym.envs.alfworld.world import Receptacle


def solve(game: NativeGame) -> list[str] | None:
    """Returns the shortest of the direct plans that win from the game's present state, or `None` if none wins."""
    if game.won:
        return []
    winners = (plan.commands for plan in _plans(game) if plan.game.won)
    return min(winners, key=len, default=None)


class _Plan:
    """Commands that are tried on a copy of the game. An impossible command is skipped, so such a plan does not win."""

    def __init__(self, game: NativeGame) -> None:
        self.game = game.copy()
        self.commands: list[str] = []

    def do(self, command: str) -> None:
        if not self.game.won and self.game.knows(command):
            self.game.play(command)
            self.commands.append(command)

    def reach(self, receptacle: Receptacle, *, inside: bool = False) -> None:
        if self.game.location != receptacle.location:
            self.do(f"go to {receptacle.name}")
        if inside and not self.game.is_open(receptacle):
            self.do(f"open {receptacle.name}")

    def go_to_best(self, receptacles: list[Receptacle], *, inside: bool = False) -> Receptacle | None:
        def steps_away(receptacle: Receptacle) -> int:
            return (receptacle.location != self.game.location) + (inside and not self.game.is_open(receptacle))

        best = min(receptacles, key=steps_away, default=None)
        if best:
            self.reach(best, inside=inside)
        return best

    def holders(self, item: str) -> list[Receptacle]:
        return [each for each in self.game.world.receptacles if item in self.game.contents.get(each.name, ())]

    def place(self, receptacles: list[Receptacle]) -> None:
        if receptacle := self.go_to_best(receptacles, inside=True):
            self.do(PLACE_COMMAND[self.game.grammar].format(self.game.held, receptacle.name))

    def fetch(self, item: str) -> None:
        world, held = self.game.world, self.game.held
        if held == item:
            return
        if held is not None:
            self.place([each for each in world.receptacles if world.fits(held, each)])
        if holder := self.go_to_best(self.holders(item), inside=True):
            self.do(f"take {item} from {holder.name}")

    def treat(self, item: str, verb: str) -> None:
        game = self.game
        appliances = [each for each in game.world.receptacles if game.treats(each, verb)]
        if item not in game.states[TREATMENTS[verb].state] and (appliance := self.go_to_best(appliances)):
            self.do(f"{verb} {item} with {appliance.name}")


def _plans(game: NativeGame) -> Iterator[_Plan]:
    world = game.world
    task_type, items = world.goal.task_type, world.ordered(world.wanted)
    if task_type == "examine":
        for lamp in world.ordered(item for item, kind in world.kinds.items() if kind == world.goal.target):
            yield from (_examine(game, item, lamp) for item in items)
        return
    for target in world.targets:
        for chosen in permutations(items, 2 if task_type == "puttwo" else 1):
            yield _deliver(game, chosen, target)


def _examine(game: NativeGame, item: str, lamp: str) -> _Plan:
    plan = _Plan(game)
    plan.fetch(item)
    plan.go_to_best(plan.holders(lamp))
    plan.do(f"use {lamp}")
    return plan


def _deliver(game: NativeGame, items: tuple[str, ...], target: Receptacle) -> _Plan:
    plan = _Plan(game)
    verb = game.world.goal.task_type
    for item in items:
        if verb not in TREATMENTS and target in plan.holders(item):
            continue
        plan.fetch(item)
        if verb in TREATMENTS:
            plan.treat(item, verb)
        plan.place([target])
    return plan
