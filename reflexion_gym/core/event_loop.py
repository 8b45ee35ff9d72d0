"""The one event loop on which all async roles of a process run, since an async client belongs to its first loop."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

from reflexion_gym.core.errors import ConfigError

_THREAD_NAME = "reflexion_gym event loop"
_MOST_THREADS = 1024  # for asyncio.to_thread, whose usual few would hold up many workers
_loop_is_held = ContextVar("loop is held", default=False)
_starting = threading.Lock()
_awaited: dict[threading.Thread, Future[Any]] = {}


def wait_for(result: Any, meanwhile: Callable[[Future[Any]], None] = lambda future: None) -> Any:
    """The result itself, or what awaiting it gives. `meanwhile` runs on this thread once the awaiting has begun."""
    if not inspect.isawaitable(result):
        return result
    if _loop_is_held.get():
        getattr(result, "close", lambda: None)()
        raise ConfigError("An async agent called attempt.act, which blocks other async roles. Await attempt.aact.")
    if is_on_the_loop():
        raise ConfigError("An async role cannot wait for another in plain code. Make that call with asyncio.to_thread.")
    with _starting:
        loop = _running_loop(os.getpid())
    future = asyncio.run_coroutine_threadsafe(_outcome(result), loop)
    _awaited[threading.current_thread()] = future
    try:
        meanwhile(future)
        value, error = future.result()
    finally:
        future.cancel()  # after Ctrl-C
        _awaited.pop(threading.current_thread(), None)
    if error is not None:
        raise error
    return value


def is_on_the_loop() -> bool:
    return threading.current_thread().name == _THREAD_NAME


@contextlib.contextmanager
def holding_the_loop(holds: bool) -> Iterator[None]:
    """For work that the loop's thread waits for, and that would therefore wait for the loop in vain."""
    token = _loop_is_held.set(holds)
    try:
        yield
    finally:
        _loop_is_held.reset(token)


def cancel_what_is_awaited_by(thread: threading.Thread) -> None:
    if future := _awaited.get(thread):
        future.cancel()


async def _outcome(awaitable: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    try:
        return await awaitable, None
    except BaseException as error:  # noqa: BLE001
        return None, error


@functools.cache
def _running_loop(process: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    loop.set_default_executor(ThreadPoolExecutor(_MOST_THREADS))

    def serve() -> None:
        while True:
            with contextlib.suppress(SystemExit, KeyboardInterrupt):  # One task's exit must not end the others.
                loop.run_forever()

    threading.Thread(target=serve, name=_THREAD_NAME, daemon=True).start()
    return loop
