"""Turning a value into plain data, with all that the other side needs to rebuild the objects in it.

A number, a string or another atom is sent as it is. An object in the table is sent as `(number,)`, and an immutable
value as `(kind, parts)`. Several values are sent as a tuple if all are atoms, and else as a list. The first time that
an object is sent, the message also holds an introduction, which says how to make it.
"""

from __future__ import annotations

import enum
import sys
import types
from collections import deque
from typing import TYPE_CHECKING, Any

from .kinds import ATOMS, IMMUTABLE_BASES, VALUE_BASES, Immutable, Mutable, Parts, attributes, with_attributes
from .libraries import view_parts
from .stand_ins import describe, is_stand_in, value_base
from .table import kind_of

if TYPE_CHECKING:
    from .peer import Peer

_ROUTINES = (types.FunctionType, types.MethodType, types.BuiltinFunctionType, types.MethodWrapperType)


class Packing:
    """Builds one message."""

    def __init__(self, peer: Peer) -> None:
        self._peer, self._table = peer, peer.table
        self._introductions: list[Parts] = []
        self._due: deque[tuple[int, Parts]] = deque()  # A queue, so that a long chain needs no recursion.

    def message(self, values: Parts, *, with_changes: bool) -> Parts:
        if with_changes:
            self._due.extend(self._table.changes())
        packed, contents = self._all(values), []
        while self._due:
            number, held = self._due.popleft()
            contents.append((number, self._all(held)))
        return self._introductions, contents, packed

    def _all(self, values: Parts) -> Any:
        if ATOMS.issuperset(map(type, values)):
            return values
        return [value if type(value) in ATOMS else self._one(value) for value in values]

    def _one(self, value: Any) -> Parts:
        if (number := self._table.numbers.get(id(value))) is not None:
            return (number,)
        cls: type = type(value)
        key, kind, base = kind_of(cls)
        is_copy = kind is not None and (cls is base or not (base in VALUE_BASES or self._keeps_its_class(cls, base)))
        if not is_copy:
            return (self._object(value, cls),)
        if key == "numpy.ndarray" and id(value.base) in self._table.numbers and (view := view_parts(value)):
            return "numpy.view", self._all(view)
        if isinstance(kind, Immutable):
            return key, self._all(kind.parts(value))
        assert kind is not None
        return (self._keep_in_sync(self._introduce(value, "copy", key, *kind.form(value)), kind),)

    def _keeps_its_class(self, cls: type, base: type) -> bool:
        """Returns whether an instance of a subclass is sent with its class, and not as a copy of its base.

        That is so for our own subclasses of `UserList` and the like. A subclass of an array or a date loses its class.
        """
        return cls.__module__ in self._peer.own_modules and base.__module__ in ("collections", "types")

    def _object(self, value: Any, cls: type) -> int:
        peer = self._peer
        if is_stand_in(value):
            raise TypeError(f"the tests made an object of their own from the program's class {cls.__name__}")
        if isinstance(value, type):
            is_own = value.__module__ in peer.own_modules
            description = describe(value)
            if not peer.lends_libraries and _shadows_library_class(value):
                description = description._replace(module=peer.own_modules[0])
            number = self._introduce(value, "class", peer.is_twin(value), *description)
            return self._lend(number) if is_own or peer.lends_libraries else number
        if isinstance(value, types.ModuleType):
            return self._introduce(value, "named", value.__name__, "")
        if (
            not peer.lends_libraries
            and (name := _public_name(value))
            and name[0].partition(".")[0] not in (*peer.own_modules, "guest")
        ):
            return self._introduce(value, "named", *name)
        if cls in _ROUTINES:
            return self._lend(self._introduce(value, "routine", cls is types.FunctionType))
        if cls is types.CoroutineType:
            return self._lend(self._introduce(value, "coroutine"))
        if isinstance(value, enum.Enum) and peer.is_twin(cls):
            return self._introduce(value, "member", cls, value.name, value.value)
        return self._instance(value, cls)

    def _instance(self, value: Any, cls: type) -> int:
        base, is_twin = value_base(cls), self._peer.is_twin(cls)
        if isinstance(value, BaseException):
            given: Parts = (base.__reduce__(value)[1], attributes(value), value.__cause__)
            return self._lend(self._introduce(value, "error", cls, *given))
        given = base.__getnewargs__(value) if base in IMMUTABLE_BASES else ()
        number = self._introduce(value, "twin" if is_twin else "stand_in", cls, *given)
        kind = kind_of(base)[1]
        contents = kind if isinstance(kind, Mutable) else None
        if is_twin:
            return self._keep_in_sync(number, with_attributes(contents))
        self._peer.notice_lending(value)
        self._table.pinned.add(number)
        return self._lend(self._keep_in_sync(number, contents) if contents else number)

    def _introduce(self, value: Any, how: str, *details: Any) -> int:
        packed = self._all(details)
        if (number := self._table.numbers.get(id(value))) is None:  # unless its details have led back to it
            self._introductions.append((number := self._table.add(value), how, packed))
        return number

    def _lend(self, number: int) -> int:
        self._table.lent.add(number)
        return number

    def _keep_in_sync(self, number: int, kind: Mutable) -> int:
        contents = kind.contents(self._table.objects[number])
        self._table.synced[number] = kind, contents
        self._due.append((number, contents))
        return number


def _shadows_library_class(cls: type) -> bool:
    """Returns whether the class only has the name of a library's class, as the class of each mock does."""
    return getattr(sys.modules.get(cls.__module__), cls.__qualname__, cls) is not cls


def _public_name(value: Any) -> tuple[str, str] | None:
    """Returns the module and name under which the other side can import a function, or `None` if it cannot."""
    if not callable(value):
        return None
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    if isinstance(module, str) and isinstance(name, str) and getattr(sys.modules.get(module), name, None) is value:
        return module, name
    return None
