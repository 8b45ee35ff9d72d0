"""`SetUpMeter`: the meter of the calls that building a run's env and roles makes, before its folder is open."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from reflexion_gym.core.fingerprints import Fingerprints
from reflexion_gym.core.metering import Meter, OpenCall, Request, WouldSpend
from reflexion_gym.core.naming import time_now
from reflexion_gym.core.usage import Usage
from reflexion_gym.store.manifest import Manifest
from reflexion_gym.store.records import Job
from reflexion_gym.store.reply_cache import Replies, ReplyCache, StoredReply

_NO_JOB = Job("", -1)


class Payee(Protocol):
    """What records a payment, such as a `Ledger`."""

    def paid(self, usage: Usage | None, arm: str, job: Job, reply: StoredReply | None) -> None: ...


class SetUpMeter(Meter):
    """Answers from the cache of the run that is resumed, and holds new payments until there is a ledger."""

    def __init__(self, folder: Path, old: Manifest | None, fingerprints: Fingerprints, *, may_spend: bool) -> None:
        self._may_spend = may_spend
        self._stored = ReplyCache(folder, old).load(_NO_JOB) if old else Replies()
        self._fingerprints = fingerprints
        self._asked = Counter[str]()
        self._payments: list[tuple[Usage | None, StoredReply | None]] = []

    @contextlib.contextmanager
    def open_call(self, request: Request) -> Iterator[OpenCall]:
        digest = request.digest()
        key = f"{digest}-{self._asked[digest]}"
        self._asked[digest] += 1
        model = None if request.function is None else self._fingerprints.of_model(request.function)
        stored = self._stored.find(key, model)
        if stored is None and not self._may_spend:
            raise WouldSpend
        started, start = time_now(), time.monotonic()
        call = OpenCall(stored.completion if stored else None)
        yield call
        if stored is None:
            reply = StoredReply(key, model, call.answer, started, round(time.monotonic() - start, 3))
            self._payments.append((call.answer.usage, reply))

    def charge(self, usage: Usage | None) -> None:
        self._payments.append((usage, None))

    def hand_over_to(self, ledger: Payee) -> None:
        for usage, reply in self._payments:
            ledger.paid(usage, "", _NO_JOB, reply)
        self._payments.clear()
