"""The hook through which a run caches, counts and stops every call of a `Model`, whoever makes it."""

from __future__ import annotations

import contextlib
import hashlib
import json
import threading
import time
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from reflexion_gym.core.errors import ReflexionWarning
from reflexion_gym.core.naming import json_stand_in
from reflexion_gym.core.roles import Message
from reflexion_gym.core.turns import Turns
from reflexion_gym.core.usage import Completion, Usage

T = TypeVar("T")


class Request(NamedTuple):
    """`function` is the user's own model, whose name does not say what it will answer."""

    model: Mapping[str, Any]
    messages: Sequence[Message]
    sampling: Mapping[str, Any]
    function: object = None

    def digest(self, *place: Any) -> str:
        """Stored replies are found by this, so it must never change."""
        asked = {"model": self.model, "messages": self.messages, "sampling": self.sampling}
        text = json.dumps([*place, asked] if place else asked, sort_keys=True, default=json_stand_in)
        return hashlib.sha256(text.encode()).hexdigest()[:32]


class Meter:
    """Outside a run, calls simply go through."""

    account: object = None  # Meters of one run have the same.

    def call(self, request: Request, send: Callable[[], Completion]) -> Completion:
        self.may_spend()
        completion = send()
        self.charge(completion.usage)
        return completion

    def once_per_task(self, memo: dict[Any, T], task: Hashable, work: Callable[[], T]) -> T:
        """The result of `work`, whose model calls are paid for once per task."""
        if task not in memo:
            memo[task] = work()
        return memo[task]

    def may_spend(self) -> None:
        """Raises once the run has stopped."""

    def charge(self, usage: Usage | None) -> None:
        """Notes a payment, such as for a reply that could not be used."""

    def lose_count(self) -> None:
        """Notes that a call may have been this meter's, or another's."""

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    @property
    def turns(self) -> Turns:
        """Those that the whole run shares."""
        return Turns()


class Tab(Meter):
    """Collects payments, for its owner to pass on."""

    def __init__(self, outer: Meter) -> None:
        self._outer = outer
        self.spent: list[Usage | None] = []

    def may_spend(self) -> None:
        self._outer.may_spend()

    def charge(self, usage: Usage | None) -> None:
        self.spent.append(usage)


class _OneOfSeveral(Meter):
    """For a call from a thread that one of several trials started. The budget counts it, though no trial can."""

    def __init__(self, meters: Sequence[Meter]) -> None:
        self._meters = meters
        self._one_per_run = {id(meter.account): meter for meter in meters}.values()

    def may_spend(self) -> None:
        for meter in self._one_per_run:
            meter.may_spend()

    def charge(self, usage: Usage | None) -> None:
        for meter in self._meters:
            meter.lose_count()
        for meter in self._one_per_run:
            meter.charge(usage)
        warnings.warn(
            "A Model was called from a thread that the run did not start. The budget counts it, but its trial is "
            "unknown. Start such threads with contextvars.copy_context().run, or set workers=1.",
            ReflexionWarning,
            stacklevel=1,
        )


_meter: ContextVar[Meter | None] = ContextVar("meter", default=None)
_at_work: list[tuple[Meter, Meter | None]] = []  # each with the meter that it interrupts


def current_meter(otherwise: Meter | None = None) -> Meter:
    """A new thread does not inherit its meter, so its calls go to those that are at work."""
    if meter := _meter.get() or otherwise:
        return meter
    working = [] if threading.current_thread() is threading.main_thread() else _at_work.copy()
    interrupted = {outer for _, outer in working}
    meters = [meter for meter, _ in working if meter not in interrupted]
    return meters[0] if len(meters) == 1 else _OneOfSeveral(meters) if meters else Meter()


@contextlib.contextmanager
def metered_by(meter: Meter) -> Iterator[None]:
    token = _meter.set(meter)
    try:
        yield
    finally:
        _meter.reset(token)


@contextlib.contextmanager
def at_work(meter: Meter) -> Iterator[None]:
    """`metered_by`, also for threads that start meanwhile."""
    outer = _meter.get()
    _at_work.append(entry := (meter, None if outer is meter else outer))
    try:
        with metered_by(meter):
            yield
    finally:
        _at_work.remove(entry)
