"""The native engine: ALFWorld's rules in plain Python."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from reflexion_gym.envs.alfworld import wording
from reflexion_gym.envs.alfworld.game_file import Grammar
from reflexion_gym.envs.alfworld.goals import TREATMENTS
from reflexion_gym.envs.alfworld.wording import listing
from reflexion_gym.envs.alfworld.world import Receptacle, World

# A method of NativeGame, and its arguments.
_Move = tuple[Callable[..., str], tuple[Any, ...]]
_KNIVES = ("knife", "butterknife")
_CANCELS = {"ishot": "iscool", "iscool": "ishot"}


class NativeGame:
    """One game in progress.

    State is held in immutable values, or in dicts of them, so a copy is a few shallow copies.
    """

    def __init__(self, world: World) -> None:
        self.world = world
        self.grammar: Grammar = world.rules.grammar
        self.location = world.start
        self.held: str | None = None
        self.opened = world.opened
        self.contents = dict(world.contents)  # An item can be in several receptacles at once.
        self.states = dict(world.states)
        self._lying = dict(world.lying)  # items by location, which decides what can be sliced
        self._taken: frozenset[tuple[str, str]] = frozenset()  # (item, receptacle), until it is put back
        self._refresh()

    @property
    def opening(self) -> str:
        world = self.world
        room = self._facing() if world.at[self.location] else _middle([each.name for each in world.receptacles])
        return f"{wording.WELCOME}{room}\n\n{wording.TASK_PREFIX}{world.task}"

    def admissible_commands(self) -> list[str]:
        return sorted([*self.world.routes_from(self.location), *self._moves])

    def knows(self, command: str) -> bool:
        """Returns whether the command is in the game's exact wording, and so needs no parsing."""
        return command in self._moves or command in self.world.routes

    def play(self, command: str) -> str:
        destination = self.world.routes.get(command)
        if destination is not None and destination.location != self.location:
            observation = self._go(destination)
        elif (move := self._moves.get(command)) is not None:
            observation = move[0](self, *move[1])
        else:
            return wording.NOTHING_HAPPENS
        self._refresh()
        return observation

    def copy(self) -> NativeGame:
        clone = object.__new__(NativeGame)
        clone.__dict__.update(self.__dict__)
        clone.contents, clone.states, clone._lying = dict(self.contents), dict(self.states), dict(self._lying)
        return clone

    def __deepcopy__(self, memo: dict[int, Any]) -> NativeGame:
        return self.copy()

    def close(self) -> None:
        pass

    def is_open(self, receptacle: Receptacle) -> bool:
        return not receptacle.openable or receptacle.name in self.opened

    def treats(self, receptacle: Receptacle, verb: str) -> bool:
        if verb == "clean":
            return receptacle.kind in self.world.rules.washes
        return receptacle.kind == TREATMENTS[verb].appliance

    def _refresh(self) -> None:
        self._moves = self._local_moves()
        self.won = self._goal_is_met()

    def _local_moves(self) -> dict[str, _Move]:
        world, held, traits = self.world, self.held, self.world.traits
        moves = _ALWAYS[self.grammar].copy()
        for receptacle in world.at[self.location]:
            name, is_open = receptacle.name, self.is_open(receptacle)
            moves[f"examine {name}"] = (NativeGame._view, (receptacle,))
            if receptacle.openable and is_open:
                moves[f"close {name}"] = (NativeGame._close, (receptacle,))
            elif receptacle.openable:
                moves[f"open {name}"] = (NativeGame._open, (receptacle,))
            for item in self.contents.get(name, ()):
                if held is None and is_open and item in traits["pickupable"]:
                    moves[f"take {item} from {name}"] = (NativeGame._take, (item, name))
                if item in traits["toggleable"]:
                    moves[f"use {item}"] = (NativeGame._use, (item,))
            if held is None:
                continue
            if is_open and world.fits(held, receptacle):
                moves[wording.PLACE_COMMAND[self.grammar].format(held, name)] = (NativeGame._place, (held, name))
            for verb, treatment in TREATMENTS.items():
                if held in traits[treatment.trait] and self.treats(receptacle, verb):
                    moves[f"{verb} {held} with {name}"] = (NativeGame._treat, (verb, held, name))
        if held is not None:
            moves[f"examine {held}"] = (NativeGame._inspect, (held,))
            if world.kinds[held] in _KNIVES:
                for item in traits["sliceable"].intersection(self._lying.get(self.location, ())):
                    moves[f"slice {item} with {held}"] = (NativeGame._slice, (item, held))
        return moves

    def _goal_is_met(self) -> bool:
        world = self.world
        task_type, wanted = world.goal.task_type, world.wanted
        if task_type == "examine":
            return self.held in wanted and any(
                world.kinds[lamp] == world.goal.target and lamp in self.contents.get(receptacle.name, ())
                for lamp in self.states["istoggled"] & world.traits["toggleable"]
                for receptacle in world.at[self.location]
            )
        if treatment := TREATMENTS.get(task_type):
            wanted = wanted & self.states[treatment.state] & world.traits[treatment.trait]
        needed = 2 if task_type == "puttwo" else 1
        for target in world.targets if wanted else ():
            items = self.contents.get(target.name)
            if items and len(wanted.intersection(items)) >= needed:
                return True
        return False

    def _go(self, receptacle: Receptacle) -> str:
        self.location = receptacle.location
        place = receptacle.name if self.grammar == "move" else receptacle.location
        return f"You arrive at {place}. {self._view(receptacle)}"

    def _view(self, receptacle: Receptacle) -> str:
        name = receptacle.name
        if not self.is_open(receptacle):
            return f"The {name} is closed."
        things = listing(self.contents.get(name, ()))
        if receptacle.openable:
            return f"The {name} is open. In it, you see {things}."
        return f"On the {name}, you see {things}."

    def _open(self, receptacle: Receptacle) -> str:
        self.opened |= {receptacle.name}
        return f"You open the {receptacle.name}. {self._view(receptacle)}"

    def _close(self, receptacle: Receptacle) -> str:
        self.opened -= {receptacle.name}
        return f"You close the {receptacle.name}."

    def _take(self, item: str, receptacle: str) -> str:
        self.held = item
        self.contents[receptacle] = _without(self.contents[receptacle], item)
        self._lying[self.location] = _without(self._lying.get(self.location, ()), item)
        self._taken |= {(item, receptacle)}
        return f"You pick up the {item} from the {receptacle}."

    def _place(self, item: str, receptacle: str) -> str:
        self.held = None
        self.contents[receptacle] = self.world.ordered((*self.contents.get(receptacle, ()), item))
        self._lying[self.location] = self.world.ordered((*self._lying.get(self.location, ()), item))
        self._taken -= {(item, receptacle)}
        return wording.PLACE_REPLY[self.grammar].format(item, receptacle)

    def _treat(self, verb: str, item: str, appliance: str) -> str:
        state = TREATMENTS[verb].state
        self.states[state] |= {item}
        if state in _CANCELS:
            self.states[_CANCELS[state]] -= {item}
        return f"You {verb} the {item} using the {appliance}."

    def _use(self, item: str) -> str:
        self.states["istoggled"] |= {item}
        return f"You turn on the {item}."

    def _slice(self, item: str, knife: str) -> str:
        self.states["issliced"] |= {item}
        return f"You sliced the {item} with the {knife}."

    def _inspect(self, item: str) -> str:
        world = self.world
        if item in world.traits["isreceptacleobject"]:
            return f"This is a normal {item}. In it, you see {listing(world.inner.get(item, ()))}."
        qualities = [quality for quality, items in (world.traits | self.states).items() if item in items]
        return wording.describe_item(item, qualities)

    def _look(self) -> str:
        return self._facing() if self.world.at[self.location] else _middle([])

    def _facing(self) -> str:
        # The stock engine knows that an item is *not* in a receptacle only once it was taken from there.
        here = [receptacle.name for receptacle in self.world.at[self.location]]
        beside = [item for item in self._lying.get(self.location, ()) for name in here if (item, name) in self._taken]
        return f"You are facing the {listing(here, article='')}. Next to it, you see {listing(beside)}."

    def _inventory(self) -> str:
        return f"You are carrying: a {self.held}." if self.held else "You are not carrying anything."

    def _help(self) -> str:
        return wording.HELP


_BASIC: dict[str, _Move] = {"look": (NativeGame._look, ()), "inventory": (NativeGame._inventory, ())}
_ALWAYS: dict[str, dict[str, _Move]] = {"put": _BASIC, "move": {**_BASIC, "help": (NativeGame._help, ())}}


def _middle(receptacles: list[str]) -> str:
    return f"You are in the middle of a room. Looking quickly around you, you see {listing(receptacles)}."


def _without(items: tuple[str, ...], item: str) -> tuple[str, ...]:
    return tuple([other for other in items if other != item])
