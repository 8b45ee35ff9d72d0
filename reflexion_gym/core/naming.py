"""Descriptions of objects that are the same in every process."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any


def callable_name(function: object) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}:{named.__qualname__}"


def json_stand_in(value: Any) -> Any:
    """For `json.dumps(default=)`. It never holds a memory address."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if callable(value):
        return callable_name(value)
    return type(value).__name__ if " at 0x" in repr(value) else repr(value)
