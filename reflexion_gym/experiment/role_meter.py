"""Caching, counting and recording the model calls of one role in one trial."""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, TypeVar, cast

from reflexion_gym.core.fingerprints import Fingerprints
from reflexion_gym.core.metering import Meter, Request, at_work, metered_by
from reflexion_gym.core.turns import Turns
from reflexion_gym.core.usage import Completion, Reply, Usage, marked_if, total_usage, usage_beyond, whole_usage
from reflexion_gym.experiment.ledger import Ledger, Stopped
from reflexion_gym.loop.role import Role
from reflexion_gym.models.model import Model, meter_stray_calls
from reflexion_gym.store.calls import ModelCall, snapshot
from reflexion_gym.store.records import Job
from reflexion_gym.store.reply_cache import Replies, StoredReply

T = TypeVar("T")


class Place(NamedTuple):
    """Where in a job a call happens. It is part of the cache key, so a retry is never a copy of an earlier trial."""

    seed: int
    arm: str | None
    trial: int | None
    role: str


class Books(NamedTuple):
    """Where the calls of one arm in one job are looked up and charged."""

    ledger: Ledger
    arm: str
    job: Job
    replies: Replies
    fingerprints: Fingerprints
    given_up: threading.Event

    def may_go_on(self) -> None:
        if self.given_up.is_set():
            raise Stopped
        self.ledger.may_go_on()


class RoleMeter(Meter):
    def __init__(self, books: Books, place: Place, role: Role | None = None, model: Model | None = None) -> None:
        """`model` is one that no other role or worker uses."""
        self.account, self._books, self._place, self._role, self._model = books.ledger, books, place, role, model
        self._lock = threading.Lock()
        self._keys: set[str] = set()
        self._was_silent = self._cut_off = False
        self._by_actions = 0  # the tokens that actions have reported
        self._counted = 0  # how much of `spent` came before the latest action
        self.spent: list[Usage | None] = []
        self.calls: list[ModelCall] = []
        self.cached_seconds = 0.0

    @property
    def usage(self) -> Usage | None:
        # A role that has no Model, and once reported nothing, may have paid behind our back.
        role = self._role
        may_hide = role and role.uses_model and not self._keys and not isinstance(role.own_model, Model)
        return None if self._was_silent and may_hide else total_usage(self.spent)

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        meter_stray_calls(self._model, self)
        try:
            with at_work(self):
                yield
        finally:
            meter_stray_calls(self._model, None)

    def run(self, work: Callable[..., T], *arguments: Any) -> T:
        """For a turn of the role itself, which may report its own usage."""
        before = self._counted = len(self.spent)
        with self.counting():
            result = work(*arguments)
        # A count below that of its own actions is not the whole, but that of a last step.
        is_whole = not isinstance(result, Reply) or not result.usage or result.usage.total_tokens >= self._by_actions
        self._count_reported(result, before if is_whole else self._counted)
        self._was_silent |= len(self.spent) == before
        if isinstance(result, Reply):  # Without its usage, which must not count again when it is the next action.
            return cast(T, Reply(result, trace=result.trace, cut_off=result.cut_off))
        return result

    def account_for(self, action: str) -> str:
        """Counts the usage that an action reports, and marks it if it came of a reply that was cut off."""
        self._count_reported(action, self._counted)
        self._by_actions += action.usage.total_tokens if isinstance(action, Reply) and action.usage else 0
        cut_off, self._cut_off = self._cut_off, False
        return marked_if(cut_off, action)

    def _count_reported(self, result: object, since: int) -> None:
        if isinstance(result, Reply) and result.usage is not None:
            seen = self.spent[since:]
            if unseen := usage_beyond(result.usage, seen):
                self.charge(unseen)
            self.spent[since:] = [whole_usage(result.usage, seen)]
        self._counted = len(self.spent)

    def call(self, request: Request, send: Callable[[], Completion]) -> Completion:
        digest = request.digest(self._books.job, self._place)
        model = None if request.function is None else self._books.fingerprints.of(request.function)
        messages = snapshot(request.messages, self.calls[-1].messages if self.calls else ())
        with self._lock:  # The same request twice is two samples.
            key = next(itertools.filterfalse(self._keys.__contains__, (f"{digest}-{n}" for n in itertools.count())))
            self._keys.add(key)
        if reply := self._books.replies.find(key, model):
            self.cached_seconds += reply.seconds
        else:
            try:
                reply = self._pay(key, model, send)
            except BaseException:
                self._keys.discard(key)
                raise
        said, tools = reply.completion, tuple(request.sampling.get("tools", ()))
        self.spent.append(said.usage)
        self.calls.append(ModelCall(self._place.role, messages, said.text, said.tool_calls, said.cut_off, tools))
        self._cut_off = said.cut_off
        return said

    def once_per_task(self, memo: dict[Any, T], task: Hashable, work: Callable[[], T]) -> T:
        """The job's replies stand in for `memo`: all its arms and trials share them, and each trial 1 is charged."""
        with metered_by(shared := RoleMeter(self._books, self._place._replace(arm=None, trial=None))):
            result = work()
        if self._place.trial == 1:
            self.spent += shared.spent
            self.calls += shared.calls
            self.cached_seconds += shared.cached_seconds
        return result

    def may_spend(self) -> None:
        self._books.may_go_on()

    def charge(self, usage: Usage | None) -> None:
        self._books.ledger.paid(usage, self._books.arm, self._books.job)

    def lose_count(self) -> None:
        self.spent.append(None)

    def sleep(self, seconds: float) -> None:
        self._books.ledger.sleep(seconds)

    @property
    def turns(self) -> Turns:
        return self._books.ledger

    def _pay(self, key: str, model: str | None, send: Callable[[], Completion]) -> StoredReply:
        self.may_spend()
        start = time.monotonic()
        completion = send()
        reply = StoredReply(key, model, completion, round(time.monotonic() - start, 3))
        self._books.ledger.paid(completion.usage, self._books.arm, self._books.job, reply)
        self._books.replies[key, model] = reply
        return reply
