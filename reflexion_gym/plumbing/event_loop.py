"""Calling async roles from blocking code. All share one event loop, since an async client works on only one."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import functools
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from reflexion_gym.core.errors import ConfigError

T = TypeVar("T")

_THREAD_NAME = "reflexion_gym event loop"
_MOST_THREADS = 1024  # The default pool is too small for many workers.
_loop_is_held = contextvars.ContextVar("loop is held", default=False)
_starting = threading.Lock()
_awaited: dict[threading.Thread, Future[Any]] = {}
_this_thread = threading.local()


def wait_for(result: Any, meanwhile: Callable[[Future[Any]], None] | None = None) -> Any:
    """Returns a function's result, and awaits it first if the function was async.

    Args:
        result: Any value, or an awaitable.
        meanwhile: Runs on this thread once the awaiting has begun, and is given the future of the result.
    """
    if not inspect.isawaitable(result):
        return result
    caller: _AsyncCaller | None = getattr(_this_thread, "caller", None)
    if caller is not None and meanwhile is None:
        return caller.wait_for(result)
    if _loop_is_held.get():
        _discard(result)
        raise ConfigError("An async agent called attempt.act, which blocks other async roles. Await attempt.aact.")
    if is_on_the_loop():
        raise ConfigError("An async role cannot wait for another in plain code. Make that call with asyncio.to_thread.")
    with _starting:
        loop = _running_loop(os.getpid())
    future = asyncio.run_coroutine_threadsafe(_outcome(result), loop)
    _awaited[threading.current_thread()] = future
    try:
        if meanwhile is not None:
            meanwhile(future)
        value, error = future.result()
    finally:
        future.cancel()  # after Ctrl-C
        _awaited.pop(threading.current_thread(), None)
    if error is not None:
        raise error
    return value


async def in_thread(work: Callable[[], T]) -> T:
    """Runs blocking work in a thread, and returns its result.

    Args:
        work: The work. Whatever it passes to `wait_for` is awaited by the calling task, on that task's loop.
    """
    return await _AsyncCaller().run(work)


def is_on_the_loop() -> bool:
    """Returns whether the calling code runs on our event loop."""
    return threading.current_thread().name == _THREAD_NAME


@contextlib.contextmanager
def holding_the_loop(holds: bool) -> Iterator[None]:
    """Marks a block that the event loop is waiting for. In it, `wait_for` raises an error where it would deadlock.

    Args:
        holds: Whether the loop is waiting for the block.
    """
    token = _loop_is_held.set(holds)
    try:
        yield
    finally:
        _loop_is_held.reset(token)


def cancel_what_is_awaited_by(thread: threading.Thread) -> None:
    """Cancels the async work that a thread waits for in `wait_for`, if any.

    Args:
        thread: The waiting thread.
    """
    if future := _awaited.get(thread):
        future.cancel()


class _AsyncCaller:
    """A task that runs plain work in a thread, and awaits on that thread's behalf."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._requests: asyncio.Queue[tuple[Awaitable[Any], Future[Any]] | None] = asyncio.Queue()
        self._answer: Future[Any] = Future()
        self._has_left = False
        self._lock = threading.Lock()

    async def run(self, work: Callable[[], T]) -> T:
        context = contextvars.copy_context()
        running = self._loop.run_in_executor(_threads(os.getpid()), lambda: context.run(self._work, work))
        running.add_done_callback(lambda _: self._requests.put_nowait(None))
        try:
            while request := await self._requests.get():
                awaitable, answer = request
                try:
                    answer.set_result(await awaitable)
                except Exception as error:  # noqa: BLE001
                    answer.set_exception(error)
            return running.result()
        finally:  # If the task was cancelled, the thread must not wait for it.
            running.cancel()
            with self._lock:
                self._has_left = True
                self._answer.cancel()

    def wait_for(self, awaitable: Awaitable[Any]) -> Any:
        with self._lock:
            if self._has_left:
                _discard(awaitable)
                raise asyncio.CancelledError
            self._answer = Future()
            self._loop.call_soon_threadsafe(self._requests.put_nowait, (awaitable, self._answer))
        return self._answer.result()

    def _work(self, work: Callable[[], T]) -> T:
        _this_thread.caller = self
        try:
            return work()
        finally:
            _this_thread.caller = None


def _discard(awaitable: Awaitable[Any]) -> None:
    """Keeps Python from warning that a coroutine was never awaited."""
    if inspect.iscoroutine(awaitable):
        awaitable.close()


async def _outcome(awaitable: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    try:
        return await awaitable, None
    except BaseException as error:  # noqa: BLE001
        return None, error


@functools.cache
def _threads(process: int) -> ThreadPoolExecutor:
    """Returns this process's pool. A forked child needs its own."""
    return ThreadPoolExecutor(_MOST_THREADS)


@functools.cache
def _running_loop(process: int) -> asyncio.AbstractEventLoop:
    """Returns this process's event loop, which runs on a thread of its own."""
    loop = asyncio.new_event_loop()
    loop.set_default_executor(ThreadPoolExecutor(_MOST_THREADS))

    def serve() -> None:
        while True:
            with contextlib.suppress(SystemExit, KeyboardInterrupt):  # One task's exit must not end the others.
                loop.run_forever()

    threading.Thread(target=serve, name=_THREAD_NAME, daemon=True).start()
    return loop
