"""`SetUpMeter`: the meter of the calls that building a run's env and roles makes, before its folder is open."""

from __future__ import annotations

from pathlib import Path
from typing import Protocol

from reflexion_gym.core.fingerprints import Fingerprints
from reflexion_gym.core.metering import WouldSpend
from reflexion_gym.core.usage import Usage
from reflexion_gym.evaluation.records.manifest import Manifest
from reflexion_gym.evaluation.records.records import Job
from reflexion_gym.evaluation.records.reply_cache import Replies, ReplyCache, StoredReply
from reflexion_gym.evaluation.running.replaying_meter import ReplayingMeter

_NO_JOB = Job("", -1)


class Payee(Protocol):
    """What records a payment, such as a `Ledger`."""

    def paid(self, usage: Usage | None, arm: str, job: Job, reply: StoredReply | None) -> None: ...


class SetUpMeter(ReplayingMeter):
    """Answers from the cache of the run that is resumed, and holds new payments until there is a ledger."""

    def __init__(self, folder: Path, old: Manifest | None, fingerprints: Fingerprints, *, may_spend: bool) -> None:
        super().__init__(ReplyCache(folder, old).load(_NO_JOB) if old else Replies(), fingerprints)
        self._may_spend = may_spend
        self._payments: list[tuple[Usage | None, StoredReply | None]] = []

    def keep(self, reply: StoredReply) -> None:
        self._payments.append((reply.completion.usage, reply))

    def _before_paying(self) -> None:
        if not self._may_spend:
            raise WouldSpend

    def charge(self, usage: Usage | None) -> None:
        self._payments.append((usage, None))

    def hand_over_to(self, ledger: Payee) -> None:
        for usage, reply in self._payments:
            ledger.paid(usage, "", _NO_JOB, reply)
        self._payments.clear()
