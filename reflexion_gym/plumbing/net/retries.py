"""`Retries`: the one way in which models, services and downloads are asked again. Tenacity runs the loop."""

from __future__ import annotations

import contextlib
import email.utils
import math
import random
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, TypeVar

from reflexion_gym.core.call_context import current_context

if TYPE_CHECKING:
    import tenacity

T = TypeVar("T")

_FIRST_WAIT_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 30
_MOST_CHANGED_REQUESTS = 4
_jitter = random.Random()  # Tenacity's own jitter would shift the user's seeded random numbers.


class TryAgain(Exception):
    """A failure that may pass, so that the same request is worth sending again.

    Args:
        cause: What went wrong, in a few words for the user.
        wait: The seconds that the server asked us to wait, if it said.
        overloaded: Whether the server said that it gets too many requests.
    """

    def __init__(self, cause: str, wait: float | None = None, *, overloaded: bool = False) -> None:
        super().__init__(cause)
        self.wait, self.overloaded = wait, overloaded


class RequestChanged(Exception):
    """The server rejected the request, and the caller has changed it. The new one is sent without a wait."""


class Retries:
    """The retries of one request. `failures` counts its attempts that raised `TryAgain`.

    Args:
        max_retries: How often the request is sent again after a failure. Changed requests have 4 more attempts.
        longest_wait: We give up if the server asks us to wait longer than this many seconds.
    """

    def __init__(self, max_retries: int, longest_wait: float) -> None:
        self.failures = 0
        self._max_retries = max_retries
        self._longest_wait = longest_wait
        self._attempts_left = 0
        self.note_progress()

    def run(self, attempt: Callable[[], T]) -> T:
        """Calls `attempt` until it returns. Inside a run, a wait between attempts ends when the run stops.

        Args:
            attempt: Sends the request once. Any error but `TryAgain` and `RequestChanged` is final.

        Raises:
            TryAgain, RequestChanged: The last attempt's, when no retry is left.
        """
        import tenacity

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type((TryAgain, RequestChanged)),
            after=self._count,
            stop=self._must_give_up,
            wait=self._seconds_to_wait,
            sleep=lambda seconds: current_context().pacer.sleep(seconds),
            reraise=True,
        )(attempt)

    def note_progress(self) -> None:
        """Starts counting anew, as when a download has grown since its last failure."""
        self.failures = 0
        self._attempts_left = 1 + self._max_retries + _MOST_CHANGED_REQUESTS

    def _count(self, state: tenacity.RetryCallState) -> None:
        self._attempts_left -= 1
        if _failure_of(state):
            self.failures += 1

    def _must_give_up(self, state: tenacity.RetryCallState) -> bool:
        failure = _failure_of(state)
        if failure and (failure.wait or 0) > self._longest_wait:
            return True
        return self.failures > self._max_retries or self._attempts_left == 0

    def _seconds_to_wait(self, state: tenacity.RetryCallState) -> float:
        """The jitter keeps workers that were refused together from returning together."""
        failure = _failure_of(state)
        if failure is None:
            return 0
        if failure.wait is not None:
            return failure.wait * _jitter.uniform(1, 1.2)
        doubled: float = _FIRST_WAIT_SECONDS * 2 ** min(self.failures - 1, 32)
        return min(doubled, _LONGEST_WAIT_SECONDS) * _jitter.uniform(0.75, 1)


def _failure_of(state: tenacity.RetryCallState) -> TryAgain | None:
    error = state.outcome.exception() if state.outcome else None
    return error if isinstance(error, TryAgain) else None


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Returns the seconds that a server asks us to wait, or `None` if it does not say.

    Args:
        headers: The response's headers.
    """
    for header, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with contextlib.suppress(ValueError):
            if 0 <= (amount := float(headers.get(header, ""))) < math.inf:
                return amount * unit
    date = email.utils.parsedate_tz(headers.get("retry-after", ""))
    return max(0.0, email.utils.mktime_tz(date) - time.time()) if date else None
