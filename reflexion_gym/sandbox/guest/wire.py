"""Values as they cross between the checker and the candidate: JSON with tags, never a pickle."""

from __future__ import annotations

import collections
import contextlib
import datetime
import decimal
import fractions
import json
import sys
from collections.abc import Callable, ItemsView, KeysView
from typing import Any

_AS_THEY_ARE = frozenset({type(None), bool, float, str})
_HUGE = 1 << 4096  # Writing a number in decimal takes time in the square of its length.
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset, "deque": collections.deque}
_FROM_PARTS: dict[str, Callable[..., Any]] = {
    "int": int,
    "keys": lambda keys: dict.fromkeys(keys).keys(),
    "items": lambda items: dict(items).items(),
    "namedtuple": lambda fields, values: collections.namedtuple("Tuple", fields, rename=True)(*values),
    "timedelta": datetime.timedelta,
    **{kind.__name__: kind.fromisoformat for kind in (datetime.datetime, datetime.date, datetime.time)},
    "complex": complex,
    "range": range,
    "fraction": fractions.Fraction,
    "decimal": decimal.Decimal,
    "bytes": bytes.fromhex,
    "bytearray": bytearray.fromhex,
}


def encode(value: Any, other: Callable[[Any], Any]) -> Any:
    """A subclass crosses as its plain base, so its own `__eq__` stays behind. `other` encodes all else."""
    if isinstance(value, int) and not -_HUGE < value < _HUGE:
        return {"int": [hex(value), 16]}
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, list):
        return _encode_all(value, other)
    if isinstance(value, dict):
        return {"dict": [_encode_all(value.keys(), other), _encode_all(value.values(), other)]}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return {"namedtuple": [list(value._fields), _encode_all(value, other)]}
    if isinstance(value, KeysView | ItemsView):
        return {"keys" if isinstance(value, KeysView) else "items": [_encode_all(value, other)]}
    for tag, kind in _COLLECTIONS.items():
        if isinstance(value, kind):
            return {tag: _encode_all(value, other)}
    match value:
        case complex():
            return {"complex": [value.real, value.imag]}
        case range():
            return {"range": [value.start, value.stop, value.step]}
        case fractions.Fraction():
            return {"fraction": [value.numerator, value.denominator]}
        case decimal.Decimal():
            return {"decimal": [str(value)]}
        case datetime.timedelta():
            return {"timedelta": [value.days, value.seconds, value.microseconds]}
        case datetime.datetime():
            return {"datetime": [value.isoformat()]}
        case datetime.date() | datetime.time():
            return {"date" if isinstance(value, datetime.date) else "time": [value.isoformat()]}
        case bytes() | bytearray():
            return {"bytes" if isinstance(value, bytes) else "bytearray": [value.hex()]}
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic | numpy.ndarray):
        return encode(value.tolist(), other)
    return other(value)


def _encode_all(values: Any, other: Callable[[Any], Any]) -> list[Any]:
    kinds = set(map(type, values))
    if kinds <= _AS_THEY_ARE or (kinds == {int} and min(values) > -_HUGE and max(values) < _HUGE):
        return list(values)
    return [encode(value, other) for value in values]


class Channel:
    """One message per line, on descriptors 3 and 4. `other(tag, content)` decodes the tags of its own side."""

    def __init__(self, other: Callable[[str, Any], Any]) -> None:
        self._incoming, self._outgoing = open(3, "rb"), open(4, "wb")  # noqa: SIM115
        self._other = other
        self._decoder = json.JSONDecoder(object_hook=self._decode)

    def close(self) -> None:
        self._incoming.close()
        with contextlib.suppress(OSError):
            self._outgoing.close()

    def send(self, *message: Any) -> None:
        self._outgoing.write(json.dumps(message, check_circular=False).encode() + b"\n")
        self._outgoing.flush()

    def receive(self) -> Any:
        line = self._incoming.readline()
        if not line:
            raise EOFError
        return self._decoder.decode(line.decode())

    def _decode(self, tagged: dict[str, Any]) -> Any:
        ((tag, content),) = tagged.items()
        if tag == "dict":
            return dict(zip(*content, strict=True))
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](content)
        return _FROM_PARTS[tag](*content) if tag in _FROM_PARTS else self._other(tag, content)
