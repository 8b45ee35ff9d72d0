"""The rule for calling the `textworld` package, which two domains do."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator

_lock = threading.RLock()


@contextlib.contextmanager
def exclusive() -> Iterator[None]:
    """Its parsers are global and crash under threads, and its planner overwrites `sys.argv`."""
    with _lock:
        arguments = sys.argv
        try:
            yield
        finally:
            sys.argv = arguments
