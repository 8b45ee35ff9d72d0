"""The hook through which an evaluation caches, counts and stops the model calls of any role."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, TypeVar

from reflexion_gym.core.usage import Completion, Usage

Result = TypeVar("Result")


class Meter:
    """Outside an evaluation, calls simply go through."""

    def call(self, request: Mapping[str, Any], send: Callable[[], Completion]) -> Completion:
        return send()

    def once_per_task(self, memo: dict[Any, Result], task: Hashable, work: Callable[[], Result]) -> Result:
        """The result of `work`, whose model calls are paid for once per task."""
        if task not in memo:
            memo[task] = work()
        return memo[task]

    def wasted(self, usage: Usage | None) -> None:
        """Notes a reply that was paid for but could not be used."""

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


_PASS_THROUGH = Meter()
_meter: ContextVar[Meter | None] = ContextVar("meter", default=None)


def current_meter(otherwise: Meter | None = None) -> Meter:
    return _meter.get() or otherwise or _PASS_THROUGH


@contextlib.contextmanager
def metered_by(meter: Meter) -> Iterator[None]:
    token = _meter.set(meter)
    try:
        yield
    finally:
        _meter.reset(token)
