"""The lock around every call of the `textworld` package, which both the ALFWorld and the TextWorld env use."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator

_lock = threading.RLock()


@contextlib.contextmanager
def exclusive() -> Iterator[None]:
    """Lets one thread at a time call TextWorld, whose parsers are global. It restores `sys.argv`, which it changes."""
    with _lock:
        arguments = sys.argv
        try:
            yield
        finally:
            sys.argv = arguments
