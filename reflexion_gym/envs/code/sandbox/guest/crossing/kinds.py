"""The types of the standard library that cross as copies: how each is taken apart and put together."""

from __future__ import annotations

import array
import datetime
import decimal
import fractions
import importlib
import re
import types
from collections import ChainMap, Counter, OrderedDict, UserDict, UserList, UserString, defaultdict, deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

Parts = tuple[Any, ...]
ATOMS = frozenset({type(None), bool, int, float, str, bytes})
# Instances of their subclasses keep their class, as well as their value.
IMMUTABLE_BASES = (int, float, complex, str, bytes, tuple)
MUTABLE_BASES = (list, dict, set, bytearray, deque, Counter, OrderedDict, defaultdict)
VALUE_BASES = frozenset({*IMMUTABLE_BASES, *MUTABLE_BASES})


class Immutable(NamedTuple):
    """How to copy a value that cannot change: `parts` takes it apart, and `build` puts it together."""

    parts: Callable[[Any], Parts]
    build: Callable[..., Any]


class Mutable(NamedTuple):
    """How to copy a value that can change. Each side holds a copy, and the two are kept in sync.

    `empty(*form(value))` makes an empty copy, and `fill(copy, contents(value))` fills it. `derived` means that
    `contents` makes new objects each time, so that they must be compared by value and not by identity.
    """

    empty: Callable[..., Any]
    contents: Callable[[Any], Parts]
    fill: Callable[[Any, Parts], object]
    form: Callable[[Any], Parts] = lambda value: ()
    derived: bool = False


def load(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def pairs(contents: Parts) -> Iterable[tuple[Any, Any]]:
    """Returns (key, value) pairs from a tuple that holds all keys and then all values."""
    return zip(contents[: len(contents) // 2], contents[len(contents) // 2 :], strict=True)


def attributes(thing: Any) -> Parts:
    found = dict(getattr(thing, "__dict__", ()))
    for owner in type(thing).__mro__:
        if "__slots__" in vars(owner):
            slots = (name for name, slot in vars(owner).items() if isinstance(slot, types.MemberDescriptorType))
            found |= {name: getattr(thing, name) for name in slots if hasattr(thing, name)}
    return (*found, *found.values())


def set_attributes(thing: Any, contents: Parts) -> None:
    own = getattr(thing, "__dict__", {})
    own.clear()
    for name, value in pairs(contents):
        if isinstance(slot := getattr(type(thing), name, None), types.MemberDescriptorType):
            slot.__set__(thing, value)
        else:
            own[name] = value


def with_attributes(base: Mutable | None) -> Mutable:
    """Returns how to copy an instance of a class that both sides define. `base` is for a container that it extends."""
    if base is None:
        return Mutable(object, attributes, set_attributes)

    def fill(thing: Any, contents: Parts) -> None:
        set_attributes(thing, contents[0])
        base.fill(thing, contents[1:])

    return Mutable(object, lambda thing: (attributes(thing), *base.contents(thing)), fill, derived=True)


# These use the base's own methods, since a subclass may have replaced them.
def _collection(base: Any) -> Mutable:
    return Mutable(base, lambda value: tuple(base.__iter__(value)), base.__init__)


def _entries(value: Any) -> Parts:
    return (*dict.keys(value), *dict.values(value))


def _fill_dict(value: Any, contents: Parts) -> None:
    dict.clear(value)
    dict.update(value, pairs(contents))


def _fill_ordered(value: Any, contents: Parts) -> None:
    OrderedDict.clear(value)
    for key, item in pairs(contents):
        OrderedDict.__setitem__(value, key, item)


def _fill_defaultdict(value: Any, contents: Parts) -> None:
    defaultdict.__init__(value, contents[0])
    _fill_dict(value, contents[1:])


def _fill_array(value: Any, contents: Parts) -> None:
    value[:] = array.array(value.typecode, contents[0])


def _fields(build: Callable[..., Any], names: str) -> Immutable:
    return Immutable(lambda value: tuple(getattr(value, name) for name in names.split()), build)


def _by_attributes(kind: type) -> Mutable:
    return Mutable(lambda: kind.__new__(kind), attributes, set_attributes)  # type: ignore[call-overload]


def _by_text(module: str, name: str) -> Immutable:
    return Immutable(lambda value: (str(value),), lambda text: load(module, name)(text))


_CLOCK = "hour minute second microsecond tzinfo fold"
_NOTHING = Immutable(lambda value: (), lambda: None)
STANDARD: dict[str, Immutable | Mutable] = {
    "builtins.tuple": Immutable(tuple, lambda *items: items),
    "builtins.frozenset": Immutable(tuple, lambda *items: frozenset(items)),
    "builtins.complex": _fields(complex, "real imag"),
    "builtins.range": _fields(range, "start stop step"),
    "builtins.slice": _fields(slice, "start stop step"),
    "builtins.ellipsis": Immutable(lambda value: (), lambda: ...),
    "builtins.NotImplementedType": Immutable(lambda value: (), lambda: NotImplemented),
    "builtins.dict_keys": Immutable(tuple, lambda *keys: dict.fromkeys(keys).keys()),
    "builtins.dict_values": Immutable(tuple, lambda *values: dict(enumerate(values)).values()),
    "builtins.dict_items": Immutable(tuple, lambda *items: dict(items).items()),
    "builtins.mappingproxy": Immutable(
        lambda value: tuple(value.items()), lambda *items: types.MappingProxyType(dict(items))
    ),
    # These would lead to the tests' variables.
    "builtins.frame": _NOTHING,
    "builtins.code": _NOTHING,
    "builtins.traceback": _NOTHING,
    "builtins.list": _collection(list),
    "builtins.set": _collection(set),
    "builtins.dict": Mutable(dict, _entries, _fill_dict),
    "builtins.bytearray": Mutable(
        bytearray, lambda value: (bytes(value),), lambda value, held: bytearray.__init__(value, held[0]), derived=True
    ),
    "collections.Counter": Mutable(Counter, _entries, _fill_dict),
    "collections.OrderedDict": Mutable(
        OrderedDict, lambda value: (*OrderedDict.keys(value), *OrderedDict.values(value)), _fill_ordered
    ),
    "collections.defaultdict": Mutable(
        defaultdict, lambda value: (value.default_factory, *_entries(value)), _fill_defaultdict
    ),
    "collections.deque": Mutable(
        deque,
        lambda value: (value.maxlen, *deque.__iter__(value)),
        lambda value, held: deque.__init__(value, held[1:], held[0]),
        derived=True,
    ),
    **{f"collections.{kind.__name__}": _by_attributes(kind) for kind in (ChainMap, UserDict, UserList, UserString)},
    "types.SimpleNamespace": _by_attributes(types.SimpleNamespace),
    "array.array": Mutable(
        array.array, lambda value: (value.tobytes(),), _fill_array, lambda value: (value.typecode,), derived=True
    ),
    "fractions.Fraction": _fields(fractions.Fraction, "numerator denominator"),
    "decimal.Decimal": Immutable(lambda value: (str(value),), decimal.Decimal),
    "datetime.date": _fields(datetime.date, "year month day"),
    "datetime.time": _fields(lambda *parts: datetime.time(*parts[:-1]).replace(fold=parts[-1]), _CLOCK),
    "datetime.datetime": _fields(
        lambda *parts: datetime.datetime(*parts[:-1]).replace(fold=parts[-1]), f"year month day {_CLOCK}"
    ),
    "datetime.timedelta": _fields(datetime.timedelta, "days seconds microseconds"),
    "datetime.timezone": Immutable(lambda value: value.__getinitargs__(), datetime.timezone),
    "zoneinfo.ZoneInfo": _by_text("zoneinfo", "ZoneInfo"),
    "uuid.UUID": _by_text("uuid", "UUID"),
    "re.Pattern": _fields(re.compile, "pattern flags"),
    **{f"pathlib.{name}": _by_text("pathlib", name) for name in ("PosixPath", "PurePosixPath", "PureWindowsPath")},
}
