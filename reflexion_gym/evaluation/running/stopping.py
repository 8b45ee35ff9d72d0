"""`StopSignal`: tells all workers of a run to stop, and remembers why."""

from __future__ import annotations

import threading

from reflexion_gym.core.call_context import Pacer


class Stopped(BaseException):
    """Ends a worker's job. It is no `Exception`, so an agent's own `except Exception` passes it on."""


class BudgetSpent(Exception):
    """The only reason for a stop that is no error."""


class StopSignal(Pacer):
    """Whether a run must stop, and the `reason`. It is also the run's pacer, so that every wait ends at a stop."""

    def __init__(self) -> None:
        self.reason: BaseException | None = None
        self.is_closed = False
        self._is_set = threading.Event()
        self._lock = threading.RLock()  # A signal handler may interrupt the thread that holds it.

    @property
    def error(self) -> BaseException | None:
        """The reason for the stop, unless that is the budget."""
        return None if isinstance(self.reason, BudgetSpent) else self.reason

    def stop(self, reason: BaseException) -> None:
        """Stops the run. The first error stays the reason, and a spent budget never hides one."""
        with self._lock:
            if self.error is None:
                self.reason = reason
            self._is_set.set()

    def close(self) -> None:
        """Ends the run for good. Workers that are still busy can no longer write to its folder."""
        self.is_closed = True
        self._is_set.set()

    def raise_if_stopped(self) -> None:
        if self._is_set.is_set():
            raise Stopped

    def sleep(self, seconds: float) -> None:
        if self._is_set.wait(seconds):
            raise Stopped
