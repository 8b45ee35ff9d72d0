"""Running jobs side by side, and stopping cleanly."""

from __future__ import annotations

import contextlib
import contextvars
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Protocol

from reflexion_gym.evaluation.running.schedule import Schedule, Work
from reflexion_gym.evaluation.running.stopping import Stopped, StopSignal

# Time for calls in flight to land in the cache. SLURM kills 30 s after its SIGTERM.
_GRACE_SECONDS = 20
_POLL_SECONDS = 0.1


class JobRunner(Protocol):
    """A worker in this process, or the driver's end of a remote one."""

    def run(self, work: Work) -> None: ...

    def close(self) -> None: ...


def run_jobs(
    schedule: Schedule,
    make_runner: Callable[[], JobRunner],
    workers: int,
    stop_signal: StopSignal,
    on_tick: Callable[[int], None],
) -> None:
    """Returns when all jobs are done or the run has stopped. `on_tick` gets the number of finished jobs."""

    def work_through_schedule() -> None:
        try:
            with contextlib.closing(make_runner()) as runner:
                for work in schedule.take_work():
                    runner.run(work)
        except Stopped:
            pass
        except BaseException as error:  # noqa: BLE001
            stop_signal.stop(error)

    # Daemon threads, so that a call that hangs cannot keep the process from ending.
    # Each gets the caller's context variables, so that a tracer's spans keep their parent.
    threads = [
        threading.Thread(target=contextvars.copy_context().run, args=[work_through_schedule], daemon=True)
        for _ in range(workers)
    ]
    deadline = float("inf")
    with _stopping_on_signals(stop_signal) as signals:
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                while thread.is_alive() and time.monotonic() < deadline and len(signals) < 2:
                    thread.join(_POLL_SECONDS)
                    on_tick(schedule.finished)
                    if signals or stop_signal.error is not None:
                        deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
        finally:
            stop_signal.close()
    on_tick(schedule.finished)
    if signals:
        raise _as_exception(signals[0])


def _as_exception(number: int) -> BaseException:
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)


@contextlib.contextmanager
def _stopping_on_signals(stop_signal: StopSignal) -> Iterator[list[int]]:
    received: list[int] = []

    def handle(number: int, frame: FrameType | None) -> None:
        received.append(number)
        if len(received) == 1:
            stop_signal.stop(_as_exception(number))
            with contextlib.suppress(RuntimeError):  # The signal may have come in the middle of a print.
                print("Stopping once the calls in flight are saved. Ctrl-C stops at once.", file=sys.stderr)

    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM) if in_main_thread}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
