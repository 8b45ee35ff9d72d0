"""Rebuilding what `packing` made. The message may be hostile, so it can only name what is listed here."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .kinds import Immutable, Mutable, Parts, pairs, with_attributes
from .stand_ins import MARKER_CLASSES, Description, Function, Method, StandInClass, describe, imitate, value_base
from .table import KINDS, kind_of

if TYPE_CHECKING:
    from .peer import Peer

_Made = tuple[Any, Mutable | None]
_HASHING = (set, dict)


class Unpacking:
    def __init__(self, peer: Peer) -> None:
        self._peer, self._table = peer, peer.table
        self._imitations: dict[type, type] = {}
        self._makers: dict[str, Callable[..., _Made]] = {
            "copy": self._copy,
            "class": self._class,
            "named": lambda module, name: (peer.find_named(module, name), None),
            "routine": lambda binds: (object.__new__(Function if binds else Method), None),
            "coroutine": self._coroutine,
            "member": self._member,
            "error": self._error,
            "twin": self._twin,
            "stand_in": self._stand_in,
        }

    def message(self, introductions: Any, contents: Any, packed: Any) -> Parts:
        table = self._table
        for number, how, details in introductions:
            thing, kind = self._makers[how](*self._all(details))
            table.add(thing, number)
            if kind:
                table.synced[number] = kind, ()
            if how == "stand_in":
                table.pinned.add(number)
        # Fill an object before its container. Sets and dicts come last, because their keys must be complete.
        contents.reverse()
        for number, held in sorted(contents, key=lambda each: isinstance(table.objects[each[0]], _HASHING)):
            thing, (kind, _) = table.objects[number], table.synced[number]
            kind.fill(thing, self._all(held))
            table.synced[number] = kind, kind.contents(thing)
        return self._all(packed)

    def _all(self, packed: Any) -> Parts:
        if type(packed) is tuple:
            return packed
        return tuple([self._one(*each) if type(each) is tuple else each for each in packed])

    def _one(self, key: Any, parts: Any = None) -> Any:
        if parts is None:
            return self._table.objects[key]
        kind = KINDS[key]
        assert isinstance(kind, Immutable)
        return kind.build(*self._all(parts))

    def _copy(self, key: str, *form: Any) -> _Made:
        kind = KINDS[key]
        assert isinstance(kind, Mutable)
        return kind.empty(*form), kind

    def _class(self, is_twin: bool, *details: Any) -> _Made:
        original = Description(*details)
        if is_twin:
            return self._peer.find_twin(original.name), None
        own = self._peer.find_class(original.module, original.name)
        return own if own and self._peer.may_use(own) else self._imitate(original, own), None

    def _imitate(self, original: Description, own: type | None) -> type:
        also = [each for each in original.ancestors if each in MARKER_CLASSES or self._peer.is_twin(each)]
        # It must not pose as an array or the like, or a library would pass it the expected values.
        harmless = own and not kind_of(own)[0] and not original.module.startswith(("numpy", "pandas", "PIL"))
        return imitate(original, own if harmless and not issubclass(own, BaseException) else None, also)  # type: ignore[arg-type]

    def _coroutine(self) -> _Made:
        async def wait() -> Any:
            return self._peer.ask("await", coroutine)

        coroutine = wait()
        return coroutine, None

    def _member(self, cls: Any, name: str, value: Any) -> _Made:
        assert self._peer.is_twin(cls)
        return cls[name] if name in cls.__members__ else cls(value), None

    def _error(self, cls: type, arguments: Parts, attributes: Parts, cause: BaseException | None) -> _Made:
        base = value_base(cls)
        assert issubclass(cls, BaseException)
        error = base.__new__(cls, *arguments)
        with contextlib.suppress(TypeError):
            base.__init__(error, *arguments)
        object.__getattribute__(error, "__dict__").update(pairs(attributes))
        object.__setattr__(error, "__cause__", cause)
        return error, None

    def _twin(self, cls: type, *value: Any) -> _Made:
        assert self._peer.is_twin(cls)
        thing, contents = _blank(cls, value)
        return thing, with_attributes(contents)

    def _stand_in(self, cls: type, *value: Any) -> _Made:
        if type(cls) is not StandInClass:  # This side has that class too, but the object stays with the other.
            if cls not in self._imitations:
                self._imitations[cls] = self._imitate(describe(cls), cls)
            cls = self._imitations[cls]
        self._peer.notice_borrowing(cls)
        return _blank(cls, value)


def _blank(cls: type, value: Parts) -> _Made:
    kind = kind_of(base := value_base(cls))[1]
    return base.__new__(cls, *value), kind if isinstance(kind, Mutable) else None


def find_in(module: types.ModuleType | None, name: str) -> Any:
    if name == "generator":  # Its module has no such name.
        return types.GeneratorType
    found: Any = module
    for part in name.split("."):
        found = getattr(found, part, None)
    return found
