"""Caching, counting and recording the model calls of one role in one trial."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple, TypeVar, cast

from reflexion_gym.core.call_context import CallContext, at_work
from reflexion_gym.core.fingerprints import Fingerprints
from reflexion_gym.core.metering import Meter, OpenCall, Request
from reflexion_gym.core.naming import time_now
from reflexion_gym.core.usage import Reply, Usage, marked_if, total_usage, usage_beyond, whole_usage
from reflexion_gym.evaluation.records.calls import ModelCall, snapshot
from reflexion_gym.evaluation.records.manifest import storable
from reflexion_gym.evaluation.records.records import Job
from reflexion_gym.evaluation.records.reply_cache import Replies, StoredReply
from reflexion_gym.evaluation.running.ledger import Ledger, Stopped
from reflexion_gym.loop.role import Role
from reflexion_gym.models.model import Model

T = TypeVar("T")


class CallSite(NamedTuple):
    """Where in a job a call happens. It is part of the cache key, so a retry is never a copy of an earlier trial."""

    seed: int
    arm: str | None
    trial: int | None
    role: str


class CallsInFlight:
    """The calls that one runner waits for. Once it is `given_up`, it may begin no other."""

    def __init__(self) -> None:
        self.given_up = False
        self._count = 0
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def one_more(self) -> Iterator[None]:
        with self._changed:
            self._count += 1
        try:
            yield
        finally:
            with self._changed:
                self._count -= 1
                self._changed.notify_all()

    def wait_until_none(self) -> None:
        """Returns once every call is answered and charged. A model's `timeout` bounds that."""
        with self._changed:
            self._changed.wait_for(lambda: not self._count)


class JobAccount(NamedTuple):
    """Where the calls of one arm in one job are looked up and charged."""

    ledger: Ledger
    arm: str
    job: Job
    replies: Replies
    fingerprints: Fingerprints
    in_flight: CallsInFlight

    def may_go_on(self) -> None:
        """Raises once the run has stopped, or the trial has run out of time."""
        if self.in_flight.given_up:
            raise Stopped
        self.ledger.may_go_on()


class RoleMeter(Meter):
    """The meter of one role at one site. `model` is one that no other role or worker uses.

    Meters of the same site share their `used_keys`, so that the same request twice is two samples.
    """

    def __init__(
        self,
        account: JobAccount,
        site: CallSite,
        role: Role | None = None,
        model: Model | None = None,
        used_keys: set[str] | None = None,
    ) -> None:
        self.account = account.ledger
        self.used_keys = set() if used_keys is None else used_keys
        self.spent: list[Usage | None] = []
        self.calls: list[ModelCall] = []
        self.cached_seconds = 0.0
        self._account = account
        self._site = site
        self._role = role
        self._model = model
        self._lock = threading.Lock()
        self._had_silent_turn = False
        self._was_cut_off = False
        self._tokens_of_actions = 0  # as the actions themselves reported them
        # How much of `spent` came before the latest turn, and before the latest action.
        self._before_turn = 0
        self._before_action = 0

    @property
    def usage(self) -> Usage | None:
        """All that the role has spent, or `None` if it has no `Model` and may have paid where we cannot see it."""
        return self.usage_in_mid_turn if self._had_silent_turn else total_usage(self.spent)

    @property
    def usage_in_mid_turn(self) -> Usage | None:
        """The same, for a role that has not reported on its latest turn."""
        role = self._role
        may_hide_usage = role and role.uses_model and not self.calls and not isinstance(role.own_model, Model)
        return None if may_hide_usage else total_usage(self.spent)

    def counting(self) -> contextlib.AbstractContextManager[None]:
        """Returns a context in which every call of a `Model` is this meter's."""
        return at_work(CallContext(self, self._account.ledger, self._task_meter, self._model))

    def end_turn(self, result: T) -> T:
        """Counts the usage that the result of the role's turn reports, and returns the result without it."""
        reported = result.usage if isinstance(result, Reply) else None
        # A count below that of its own actions is not the whole, but that of a last step.
        is_whole = reported is None or reported.total_tokens >= self._tokens_of_actions
        self._count_reported(reported, self._before_turn if is_whole else self._before_action)
        if len(self.spent) == self._before_turn:
            self._had_silent_turn = True
        self._before_turn = len(self.spent)
        if isinstance(result, Reply):
            return cast(T, Reply(result, trace=result.trace, cut_off=result.cut_off))
        return result

    def account_for(self, action: str) -> str:
        """Counts the usage that an action reports. Returns the action, marked if its reply was cut off."""
        reported = action.usage if isinstance(action, Reply) else None
        self._count_reported(reported, self._before_action)
        if reported is not None:
            self._tokens_of_actions += reported.total_tokens
        was_cut_off, self._was_cut_off = self._was_cut_off, False
        return marked_if(was_cut_off, action)

    @contextlib.contextmanager
    def open_call(self, request: Request) -> Iterator[OpenCall]:
        key = self._unused_key(request)
        model = None if request.function is None else self._account.fingerprints.of_model(request.function)
        messages = snapshot(request.messages, self.calls[-1].messages if self.calls else ())
        reply = self._account.replies.find(key, model)
        if reply is not None:
            self.cached_seconds += reply.seconds
            yield OpenCall(reply.completion, reply.body)
        else:
            try:
                with self._account.in_flight.one_more():
                    self.may_spend()
                    started, start = time_now(), time.monotonic()
                    call = OpenCall()
                    yield call
                    seconds = round(time.monotonic() - start, 3)
                    reply = StoredReply(key, model, call.answer, started, seconds, call.body)
                    self._account.ledger.paid(call.answer.usage, self._account.arm, self._account.job, reply)
            except BaseException:
                self.used_keys.discard(key)
                raise
            self._account.replies[key, model] = reply
        self._record(request._replace(messages=messages), reply)

    def may_spend(self) -> None:
        self._account.may_go_on()

    def may_go_on(self) -> None:
        self._account.may_go_on()

    def charge(self, usage: Usage | None) -> None:
        self._account.ledger.paid(usage, self._account.arm, self._account.job)

    def count(self, usage: Usage | None) -> None:
        self.charge(usage)
        self.spent.append(usage)

    def charge_unanswered(self, assumed: Usage | None) -> None:
        self._account.ledger.paid_unanswered(assumed)

    def lose_count(self) -> None:
        self.spent.append(None)

    @contextlib.contextmanager
    def _task_meter(self) -> Iterator[Meter]:
        """Opens a meter whose replies all arms and trials of the job share. Each first trial is charged for them."""
        shared = RoleMeter(self._account, self._site._replace(arm=None, trial=None))
        yield shared
        if self._site.trial == 1:
            self.spent += shared.spent
            self.calls += shared.calls
            self.cached_seconds += shared.cached_seconds

    def _unused_key(self, request: Request) -> str:
        digest = request.digest(self._account.job, self._site)
        with self._lock:
            sample = 0
            while f"{digest}-{sample}" in self.used_keys:
                sample += 1
            self.used_keys.add(f"{digest}-{sample}")
        return f"{digest}-{sample}"

    def _record(self, request: Request, reply: StoredReply) -> None:
        completion = reply.completion
        sampling = {name: value for name, value in request.sampling.items() if name != "tools"}
        call = ModelCall(
            role=self._site.role,
            messages=tuple(request.messages),
            reply=completion.text,
            tool_calls=completion.tool_calls,
            cut_off=completion.cut_off,
            tools=tuple(request.sampling.get("tools", ())),
            model=request.model["name"],
            sampling=storable(sampling),
            usage=completion.usage,
            started=reply.started,
            seconds=reply.seconds,
            reasoning=completion.reasoning,
        )
        self.spent.append(completion.usage)
        self.calls.append(call)
        self._was_cut_off = completion.cut_off

    def _count_reported(self, reported: Usage | None, since: int) -> None:
        """Puts the role's own count in the place of the calls that we saw it make since then."""
        if reported is not None:
            seen = self.spent[since:]
            if unseen := usage_beyond(reported, seen):
                self.charge(unseen)
            self.spent[since:] = [whole_usage(reported, seen)]
        self._before_action = len(self.spent)
