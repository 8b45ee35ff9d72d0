"""`Meter`: what allows, counts and perhaps caches each call of a `Model`."""

from __future__ import annotations

import contextlib
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from reflexion_gym.core.naming import json_stand_in
from reflexion_gym.core.roles import Message
from reflexion_gym.core.usage import Completion, Usage


class Request(NamedTuple):
    """What a `Model` is about to send. `function` is the user's own model, whose name does not say what it answers."""

    model: Mapping[str, Any]
    messages: Sequence[Message]
    sampling: Mapping[str, Any]
    function: object = None

    def digest(self, *place: Any) -> str:
        """Returns the key under which the reply is stored. It must never change, or stored replies would be lost."""
        asked = {"model": self.model, "messages": self.messages, "sampling": self.sampling}
        text = json.dumps([*place, asked] if place else asked, sort_keys=True, default=json_stand_in)
        return hashlib.sha256(text.encode()).hexdigest()[:32]


@dataclass
class OpenCall:
    """A call under way. Unless the meter had a stored `completion`, the caller asks the model and puts it here.

    `body` is the server's whole answer, which is stored for a program that gets it through the proxy.
    """

    completion: Completion | None = None
    body: Mapping[str, Any] | None = None

    @property
    def answer(self) -> Completion:
        assert self.completion is not None
        return self.completion


class Meter:
    """The meter outside a run, which lets every call through and counts nothing."""

    account: object = None  # The meters of one run share it.

    @contextlib.contextmanager
    def open_call(self, request: Request) -> Iterator[OpenCall]:
        """Allows one call, and charges it when the block ends."""
        self.may_spend()
        call = OpenCall()
        yield call
        self.charge(call.answer.usage)

    def may_spend(self) -> None:
        """Raises once the run has stopped."""

    def may_go_on(self) -> None:
        """Raises once the run has stopped. Long work that costs nothing asks this from time to time."""

    def charge(self, usage: Usage | None) -> None:
        """Notes a payment, such as one for a reply that could not be used."""

    def count(self, usage: Usage | None) -> None:
        """Notes a payment for something other than a reply, such as vectors, as part of the caller's own usage."""
        self.charge(usage)

    def charge_unanswered(self, assumed: Usage | None) -> None:
        """Notes a request whose reply never came. Its usage is unknown, and a budget reckons with `assumed`."""

    def lose_count(self) -> None:
        """Makes this meter's total unknown, since a call may have been its own or another's."""


class UsageCollector(Meter):
    """A meter that collects payments in `spent`, for its owner to pass on. `outer` says whether it may spend."""

    def __init__(self, outer: Meter | None = None) -> None:
        self._outer = outer or Meter()
        self.spent: list[Usage | None] = []

    def may_spend(self) -> None:
        self._outer.may_spend()

    def charge(self, usage: Usage | None) -> None:
        self.spent.append(usage)

    def charge_unanswered(self, assumed: Usage | None) -> None:
        self._outer.charge_unanswered(assumed)


class TallyingMeter(Meter):
    """Passes everything on to the `outer` meter, and lists in `spent` what the calls cost."""

    def __init__(self, outer: Meter) -> None:
        self.spent: list[Usage | None] = []
        self._outer = outer

    @contextlib.contextmanager
    def open_call(self, request: Request) -> Iterator[OpenCall]:
        with self._outer.open_call(request) as call:
            yield call
        self.spent.append(call.answer.usage)

    def may_spend(self) -> None:
        self._outer.may_spend()

    def charge(self, usage: Usage | None) -> None:
        self._outer.charge(usage)
        self.spent.append(usage)

    def count(self, usage: Usage | None) -> None:
        self._outer.count(usage)
        self.spent.append(usage)

    def charge_unanswered(self, assumed: Usage | None) -> None:
        self._outer.charge_unanswered(assumed)
        self.spent.append(assumed)


class WouldSpend(BaseException):
    """A call was refused by a `RefusingMeter`. No `Exception`, so that a user's `except Exception` lets it through."""


class RefusingMeter(Meter):
    """The meter for a look at a user's code that must cost nothing."""

    def may_spend(self) -> None:
        raise WouldSpend
