"""The objects that the two sides have in common, by number."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator
from operator import is_
from typing import Any

from .kinds import ATOMS, STANDARD, Immutable, Mutable, Parts
from .libraries import LIBRARIES

KINDS = STANDARD | LIBRARIES


@functools.lru_cache(maxsize=512)
def kind_of(cls: type) -> tuple[str, Immutable | Mutable | None, type]:
    """Finds the nearest base class that is sent as a copy. Returns its name, how to copy it, and that class."""
    for base in cls.__mro__:
        if (key := f"{str(base.__module__).partition('.')[0]}.{base.__name__}") in KINDS or base in ATOMS:
            return key, KINDS.get(key), base
    return "", None, object


class ObjectTable:
    """One side's table. It numbers new objects from `first` in steps of two, so that the sides never clash."""

    def __init__(self, first: int) -> None:
        self.objects: dict[int, Any] = {}
        self.numbers: dict[int, int] = {}  # by id
        self.lent: set[int] = set()  # those that the other side may ask us to use
        self.synced: dict[int, tuple[Mutable, Parts]] = {}  # with the contents that both sides last had
        self.pinned: set[int] = set()  # kept in sync even if nothing else here refers to them
        self._next = first

    def add(self, thing: Any, number: int | None = None) -> int:
        if number is None:
            number = self._next = self._next + 2
        elif number in self.objects or number % 2 == self._next % 2:
            raise ValueError(number)
        self.objects[number], self.numbers[id(thing)] = thing, number
        return number

    def changes(self) -> Iterator[tuple[int, Parts]]:
        for number, (kind, before) in list(self.synced.items()):
            now = kind.contents(self.objects[number])
            if not (len(now) == len(before) and all(map(is_, now, before))) and not (
                kind.derived and _alike(now, before)
            ):
                self.synced[number] = kind, now
                yield number, now

    def forget_unused(self) -> list[int]:
        """Drops the objects that only this table still refers to, and returns their numbers."""
        unused = []
        for number in list(self.synced):  # A container comes before what it holds.
            if _references(self.objects, number) <= _ONLY_THE_TABLE and number not in self.pinned:
                self.forget(number)
                unused.append(number)
        return unused

    def forget(self, number: int) -> None:
        del self.synced[number]
        self.numbers.pop(id(self.objects.pop(number)), None)


def _references(objects: dict[int, Any], number: int) -> int:
    return sys.getrefcount(objects[number])


_ONLY_THE_TABLE = _references({0: []}, 0)


def _alike(one: Any, other: Any) -> bool:
    if one is other or type(one) is not type(other):
        return one is other
    if type(one) is tuple:
        return len(one) == len(other) and all(map(_alike, one, other))
    return type(one) in ATOMS and bool(one == other)
