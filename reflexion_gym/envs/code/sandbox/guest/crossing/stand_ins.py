"""Stand-ins: proxies for the other process's objects, which forward whatever is done to them."""

from __future__ import annotations

import abc
import enum
import types
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

from .kinds import MUTABLE_BASES, VALUE_BASES, load

_BINARY = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor"
_OTHERS = """
    eq ne lt le gt ge contains call len iter next reversed getitem setitem delitem missing bool hash str repr format
    bytes int float complex index round trunc floor ceil abs neg pos invert enter exit aenter aexit aiter anext await
    fspath array get set delete
"""
SPECIALS = frozenset(
    f"__{name}__" for name in [*_OTHERS.split(), *(way + name for name in _BINARY.split() for way in ("", "r", "i"))]
)
DESCRIPTIVE = frozenset({"__name__", "__qualname__", "__doc__", "__module__"})
_FORWARDED = DESCRIPTIVE | {"__dict__", "__annotations__", "__wrapped__", "__members__", "__signature__", "__slots__"}
_COMPARING_METHODS = frozenset({"count", "index", "issubset", "issuperset", "isdisjoint"})
MARKER_CLASSES = (abc.ABC, enum.Enum, enum.IntEnum, enum.Flag, enum.IntFlag)


class Description(NamedTuple):
    """What the other side needs to imitate a class."""

    module: str
    name: str
    ancestors: Sequence[type]
    members: Sequence[str]  # its special methods, and those of a built-in base that it replaces
    fields: Sequence[str] | None  # if it is a dataclass
    hashable: bool


def describe(cls: type) -> Description:
    inherited = {name for base in cls.__mro__ if base in VALUE_BASES for name in vars(base) if name[0] != "_"}
    written = [each for each in cls.__mro__[:-1] if each not in VALUE_BASES and not _is_builtin_error(each)]
    members = {name for each in written for name, value in vars(each).items() if value is not None}
    is_dataclass = hasattr(cls, "__dataclass_fields__")
    fields = tuple(field.name for field in load("dataclasses", "fields")(cls)) if is_dataclass else None
    known = tuple(members & (SPECIALS | inherited))
    return Description(cls.__module__, cls.__qualname__, cls.__mro__[1:-1], known, fields, cls.__hash__ is not None)


def _is_builtin_error(cls: type) -> bool:
    return issubclass(cls, BaseException) and cls.__module__ == "builtins"


def _is_local(name: str) -> bool:
    return name[:2] == "__" == name[-2:] and name not in _FORWARDED


def _forwarding(name: str) -> Callable[..., Any]:
    def method(self: Any, /, *positional: Any, **named: Any) -> Any:
        return StandInClass.peer.operate(self, name, positional, named)

    return method


class StandInClass(type):
    """The type of a class of the other side."""

    peer: Any  # A process has one at a time.

    def mro(cls) -> list[type]:
        # So that issubclass holds for classes that could not be real bases.
        usual = super().mro()
        return [*usual[:-1], *(each for each in vars(cls).get("__also__", ()) if each not in usual), object]

    def __getattr__(cls, name: str) -> Any:
        if _is_local(name) or not StandInClass.peer.has_original(cls):
            raise AttributeError(name)
        return StandInClass.peer.ask("get", cls, name)

    def __setattr__(cls, name: str, value: Any) -> None:
        StandInClass.peer.ask("set", cls, name, value)

    def __delattr__(cls, name: str) -> None:
        StandInClass.peer.ask("delete", cls, name)

    def __call__(cls, /, *positional: Any, **named: Any) -> Any:
        return StandInClass.peer.construct(cls, positional, named)

    def __bool__(cls) -> bool:
        return True

    # Enums have these.
    __iter__, __len__, __getitem__ = map(_forwarding, ("__iter__", "__len__", "__getitem__"))


class StandIn(metaclass=StandInClass):
    __slots__ = ()
    __poses_as__: type | None = None
    __local__: frozenset[str] = frozenset()  # attributes of a built-in base, which need not be asked for

    def __getattribute__(self, name: str) -> Any:
        cls = type(self)
        if name == "__class__":
            return cls.__poses_as__ or cls
        if name in cls.__local__ or _is_local(name):
            return object.__getattribute__(self, name)
        return StandInClass.peer.ask("get", self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if _is_local(name):
            object.__setattr__(self, name, value)
        else:
            StandInClass.peer.ask("set", self, name, value)

    def __delattr__(self, name: str) -> None:
        StandInClass.peer.ask("delete", self, name)

    def __copy__(self) -> Any:
        return StandInClass.peer.ask("copy", self, False)

    def __deepcopy__(self, memo: Any) -> Any:
        return StandInClass.peer.ask("copy", self, True)


def is_stand_in(thing: Any) -> bool:
    return isinstance(type(thing), StandInClass) or type(thing) is StandInClass


def value_base(cls: type) -> Any:
    return next((base for base in cls.__mro__ if base in VALUE_BASES or _is_builtin_error(base)), object)


def imitate(original: Description, poses_as: type | None = None, also: Sequence[type] = ()) -> type:
    """Returns a stand-in class for a class of the other side.

    `isinstance` accepts its instances as instances of `poses_as`. `also` lists further ancestors that this side has.
    """
    far = [each for each in original.ancestors if type(each) is StandInClass]
    near = [
        each
        for each in original.ancestors
        if each not in far and (each in VALUE_BASES or issubclass(each, BaseException))
    ]
    base = value_base(near[0]) if near else object
    replaced = set(original.members) - _COMPARING_METHODS if base in MUTABLE_BASES else set()
    specials = SPECIALS & {*original.members, *(("__repr__", "__str__") if base is object else ())}
    body: dict[str, Any] = {name: _CUSTOM_SPECIALS.get(name) or _forwarding(name) for name in specials}
    if base is not object or "__hash__" not in body or not original.hashable:
        body["__hash__"] = base.__hash__ if original.hashable else None
    if original.fields is not None:
        form = load("dataclasses", "make_dataclass")("form", original.fields, init=False, repr=False, eq=False)
        body["__dataclass_fields__"] = vars(form)["__dataclass_fields__"]
    local = frozenset(name for name in dir(base) if name[0] != "_" and name not in replaced)
    body |= {"__qualname__": original.name, "__module__": original.module, "__poses_as__": poses_as, "__local__": local}
    name, bases = original.name.rpartition(".")[2], (*far, StandIn, *near)
    try:
        return StandInClass(name, bases, body | {"__also__": also})
    except TypeError:  # One of them has slots, say.
        return StandInClass(name, bases, body)


def _awaiting(self: Any) -> Generator[None, None, Any]:
    yield from ()
    return StandInClass.peer.ask("await", self)


_CUSTOM_SPECIALS = {"__await__": _awaiting, "__next__": lambda self: StandInClass.peer.next_item(self)}


class Method(StandIn):
    __call__, __repr__ = map(_forwarding, ("__call__", "__repr__"))


class Function(Method):
    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)
