"""Running work with a time limit. Python cannot stop a thread, so one that takes too long is left behind."""

from __future__ import annotations

import contextvars
import functools
import gc
import queue
import re
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, wait
from types import FrameType
from typing import Any, TypeVar

from reflexion_gym.plumbing.event_loop import cancel_what_is_awaited_by

T = TypeVar("T")

_NETWORK_MODULE = re.compile(r"(?:socket|ssl|selectors|http|httpcore\d?|httpx\d?|urllib3|grpc)\b")
_reading_frames = threading.Lock()


class TimeLimitExceeded(Exception):
    """The work did not end in time. It may still be running."""


class TimedThread:
    """Runs work under a time limit, always on the same thread, since an env may be bound to the one that made it."""

    def __init__(self) -> None:
        self._waiting: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def run(self, work: Callable[[], T], seconds: float) -> T:
        """Returns the work's result, or raises `TimeLimitExceeded` at the time limit.

        Args:
            work: The work. It sees the caller's context variables.
            seconds: The time limit.
        """
        result = Future[T]()
        self._waiting.put((_in_this_context(work), result))
        if not wait([result], min(seconds, threading.TIMEOUT_MAX)).done:
            raise TimeLimitExceeded
        return result.result()

    def end_with(self, work: Callable[[], object], seconds: float) -> None:
        """Ends the thread after one last piece of work.

        Args:
            work: The work. It sees the caller's context variables.
            seconds: How long to wait for the thread to end.
        """
        cancel_what_is_awaited_by(self._thread)
        self._waiting.put((_in_this_context(work), Future()))
        self._waiting.put(None)
        self._thread.join(seconds)

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def is_waiting_for_a_server(self) -> bool:
        """Returns whether the thread is inside a network library just now."""
        innermost = _innermost_frame(self._thread)
        frames = traceback.walk_stack(innermost) if innermost else ()
        return any(_NETWORK_MODULE.match(frame.f_globals.get("__name__", "")) for frame, _ in frames)

    def _serve(self) -> None:
        while task := self._waiting.get():
            work, result = task
            try:
                result.set_result(work())
            except BaseException as error:  # noqa: BLE001
                result.set_exception(error)


def _innermost_frame(thread: threading.Thread) -> FrameType | None:
    # Before Python 3.12, a garbage collection inside `_current_frames` can freeze the process (CPython issue 106883).
    with _reading_frames:
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return sys._current_frames().get(thread.ident or 0)
        finally:
            if was_collecting:
                gc.enable()


def _in_this_context(work: Callable[[], T]) -> Callable[[], T]:
    return functools.partial(contextvars.copy_context().run, work)


def within(seconds: float, work: Callable[[], T], grace: float = 0) -> T:
    """Returns the work's result, or raises `TimeLimitExceeded` at the time limit.

    An HTTP client's own timeout cannot do this, since it holds only for each read.

    Args:
        seconds: The time limit.
        work: The work. It sees the caller's context variables.
        grace: How many more seconds late work gets to clean up before `TimeLimitExceeded` is raised.
    """
    thread = TimedThread()
    try:
        return thread.run(work, seconds)
    finally:
        thread.end_with(lambda: None, grace)
