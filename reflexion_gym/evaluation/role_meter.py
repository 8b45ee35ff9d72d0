"""Caching and counting what one role spends in one trial."""

from __future__ import annotations

import hashlib
import json
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any, TypeVar

from reflexion_gym.core.naming import json_stand_in
from reflexion_gym.core.usage import FREE, Completion, Reply, Usage, total_usage
from reflexion_gym.evaluation.arms import uses_model
from reflexion_gym.evaluation.journal import Row
from reflexion_gym.evaluation.ledger import Ledger
from reflexion_gym.evaluation.plan import Job
from reflexion_gym.evaluation.records import usage_in
from reflexion_gym.models.metering import Meter, metered_by
from reflexion_gym.models.model import Model

Result = TypeVar("Result")


class RoleMeter(Meter):
    """`place` says where in the run the calls happen, so that a retry is never a cached copy of an earlier trial."""

    def __init__(
        self, role: Any, ledger: Ledger, arm: str, job: Job, replies: dict[str, Row], place: tuple[Any, ...]
    ) -> None:
        self._role, self._ledger, self._arm, self._job = role, ledger, arm, job
        self._replies, self._place = replies, place
        self._asked: Counter[str] = Counter()
        self._spent: list[Usage | None] = []
        self._was_used = False
        self.cached_seconds = 0.0

    @property
    def usage(self) -> Usage | None:
        # A role that reported nothing may still have called a model behind our back.
        opaque = uses_model(self._role) and not isinstance(getattr(self._role, "model", None), Model)
        return total_usage(self._spent) if self._spent else None if self._was_used and opaque else FREE

    def run(self, work: Callable[[], Result]) -> Result:
        self._was_used, calls_before = True, len(self._spent)
        with metered_by(self):
            result = work()
        if isinstance(result, Reply) and result.usage is not None:  # The role's own count is the whole one.
            if len(self._spent) == calls_before:
                self._ledger.paid(self._arm, self._job, result.usage, None)
            self._spent[calls_before:] = [result.usage]
        return result

    def call(self, request: Mapping[str, Any], send: Callable[[], Completion]) -> Completion:
        asked = json.dumps([self._job, self._place, request], sort_keys=True, default=json_stand_in)
        digest = hashlib.sha256(asked.encode()).hexdigest()[:32]
        key = f"{digest}-{self._asked[digest]}"
        if reply := self._replies.get(key):
            completion = Completion(reply["text"], usage_in(reply))
            self.cached_seconds += reply["seconds"]
        else:
            completion = self._pay(key, send)
        self._asked[digest] += 1
        self._spent.append(completion.usage)
        return completion

    def wasted(self, usage: Usage | None) -> None:
        self._ledger.paid(self._arm, self._job, usage, None)

    def sleep(self, seconds: float) -> None:
        self._ledger.sleep(seconds)

    def _pay(self, key: str, send: Callable[[], Completion]) -> Completion:
        self._ledger.may_go_on()
        start = time.monotonic()
        completion = send()
        usage, seconds = completion.usage, round(time.monotonic() - start, 3)
        reply = {"key": key, "text": completion.text, "usage": usage and asdict(usage), "seconds": seconds}
        self._ledger.paid(self._arm, self._job, usage, reply)
        return completion
