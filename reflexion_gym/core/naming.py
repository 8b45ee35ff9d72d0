"""Descriptions of objects that are the same in every process."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any


def callable_name(function: object) -> str:
    if isinstance(function, functools.partial):  # As a digest, since an argument may be a key.
        arguments = json.dumps([function.args, function.keywords], sort_keys=True, default=json_stand_in)
        return f"{callable_name(function.func)}#{hashlib.sha256(arguments.encode()).hexdigest()[:8]}"
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}:{named.__qualname__}"


def text_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def in_seeded_order(task_ids: Iterable[str], seed: object) -> list[str]:
    """By a hash, so that the order is the same in every version of Python and in every order of the file."""
    return sorted(task_ids, key=lambda task_id: text_hash(f"order/{seed}/{task_id}"))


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
