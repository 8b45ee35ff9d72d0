"""The hook through which an evaluation caches, counts and stops the model calls of any role."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from reflexion_gym.core.usage import Completion, Usage


class Meter:
    """Outside an evaluation, calls simply go through."""

    def call(self, request: Mapping[str, Any], send: Callable[[], Completion]) -> Completion:
        return send()

    def wasted(self, usage: Usage | None) -> None:
        """Notes a reply that was paid for but could not be used."""

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


_PASS_THROUGH = Meter()
_meter: ContextVar[Meter] = ContextVar("meter", default=_PASS_THROUGH)


def current_meter() -> Meter:
    return _meter.get()


@contextlib.contextmanager
def metered_by(meter: Meter) -> Iterator[None]:
    token = _meter.set(meter)
    try:
        yield
    finally:
        _meter.reset(token)
