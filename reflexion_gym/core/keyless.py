"""Building a `Model` without its API key, for work that calls no model, such as a dry run."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

_missing: ContextVar[set[str] | None] = ContextVar("missing keys", default=None)


@contextlib.contextmanager
def without_keys() -> Iterator[set[str]]:
    """Within the block a missing key is no error. The set collects the variables that were not set."""
    missing: set[str] = set()
    token = _missing.set(missing)
    try:
        yield missing
    finally:
        _missing.reset(token)


def can_do_without(variable: str) -> bool:
    """Returns whether the caller may go on without the key in this variable."""
    missing = _missing.get()
    if missing is not None:
        missing.add(variable)
    return missing is not None
