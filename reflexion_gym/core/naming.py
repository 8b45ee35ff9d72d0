"""Names, hashes and times as records hold them, the same in every process."""

from __future__ import annotations

import dataclasses
import datetime
import functools
import hashlib
import json
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any


def callable_name(function: object) -> str:
    """Returns "module:name" for a function or a class, and that of its class for any other object."""
    if isinstance(function, functools.partial):  # As a digest, since an argument may be a key.
        arguments = json.dumps([function.args, function.keywords], sort_keys=True, default=json_stand_in)
        return f"{callable_name(function.func)}#{hashlib.sha256(arguments.encode()).hexdigest()[:8]}"
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}:{named.__qualname__}"


def time_now() -> str:
    """Returns the time in UTC, in ISO 8601."""
    return datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="milliseconds")


def text_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def in_seeded_order(task_ids: Iterable[str], seed: object) -> list[str]:
    """Returns the ids shuffled by a hash, so the order is the same in every Python and for every order of the file."""
    return sorted(task_ids, key=lambda task_id: text_hash(f"order/{seed}/{task_id}"))


def json_stand_in(value: Any) -> Any:
    """Returns what stands for a value that JSON cannot hold. It never has a memory address in it."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if callable(value):
        return callable_name(value)
    return type(value).__name__ if " at 0x" in repr(value) else repr(value)


def squeezed(text: str) -> str:
    """Returns the text without case, spaces and a closing mark, which is all that copies may differ in."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".?\u3002")


def opening_digest(opening: str) -> str:
    """Returns a hash that the copies of a task's first observation share."""
    return text_hash(squeezed(opening))
