"""Caching and counting what one role spends in one trial."""

from __future__ import annotations

import hashlib
import itertools
import json
import threading
import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import asdict
from typing import Any, NamedTuple, TypeVar

from reflexion_gym.core.metering import Meter, metered_by
from reflexion_gym.core.naming import json_stand_in
from reflexion_gym.core.usage import Completion, Reply, Usage, total_usage
from reflexion_gym.evaluation.arms import uses_model
from reflexion_gym.evaluation.journal import Row
from reflexion_gym.evaluation.ledger import Ledger
from reflexion_gym.evaluation.plan import Job
from reflexion_gym.evaluation.records import usage_in
from reflexion_gym.models.model import Model, meter_stray_calls

Result = TypeVar("Result")


class Place(NamedTuple):
    """Where in a job a call happens. It is part of the cache key, so a retry is never a copy of an earlier trial."""

    seed: int
    arm: str | None
    trial: int | None
    role: str


class RoleMeter(Meter):
    def __init__(
        self, role: Any, model: Model | None, ledger: Ledger, arm: str, job: Job, replies: dict[str, Row], place: Place
    ) -> None:
        self._role, self._model, self._ledger, self._arm, self._job = role, model, ledger, arm, job
        self._replies, self._place = replies, place
        self._lock = threading.Lock()
        self._keys: set[str] = set()
        self._spent: list[Usage | None] = []
        self._was_silent = False
        self.cached_seconds = 0.0

    @property
    def usage(self) -> Usage | None:
        # A role that has no Model, and once reported nothing, may have paid behind our back.
        has_model = bool(self._keys) or isinstance(getattr(self._role, "model", None), Model)
        return None if self._was_silent and uses_model(self._role) and not has_model else total_usage(self._spent)

    def run(self, work: Callable[[], Result]) -> Result:
        calls_before = len(self._spent)
        if self._model:
            meter_stray_calls(self._model, self)
        try:
            with metered_by(self):
                result = work()
        finally:
            if self._model:
                meter_stray_calls(self._model, None)
        if isinstance(result, Reply) and result.usage is not None:  # The role's own count is the whole one.
            if len(self._spent) == calls_before:
                self._ledger.paid(self._arm, self._job, result.usage, None)
            self._spent[calls_before:] = [result.usage]
        self._was_silent |= len(self._spent) == calls_before
        return result

    def call(self, request: Mapping[str, Any], send: Callable[[], Completion]) -> Completion:
        asked = json.dumps([self._job, self._place, request], sort_keys=True, default=json_stand_in)
        digest = hashlib.sha256(asked.encode()).hexdigest()[:32]
        with self._lock:  # The same request twice is two samples.
            key = next(itertools.filterfalse(self._keys.__contains__, (f"{digest}-{n}" for n in itertools.count())))
            self._keys.add(key)
        if reply := self._replies.get(key):
            completion = Completion(reply["text"], usage_in(reply))
            self.cached_seconds += reply["seconds"]
        else:
            try:
                completion = self._pay(key, send)
            except BaseException:
                self._keys.discard(key)
                raise
        self._spent.append(completion.usage)
        return completion

    def once_per_task(self, memo: dict[Any, Result], task: Hashable, work: Callable[[], Result]) -> Result:
        """The job's replies stand in for `memo`: all its arms and trials share them, and each trial 1 is charged."""
        place = self._place._replace(arm=None, trial=None)
        shared = RoleMeter(self._role, None, self._ledger, self._arm, self._job, self._replies, place)
        result = shared.run(work)
        if self._place.trial == 1:
            self._spent += shared._spent
            self.cached_seconds += shared.cached_seconds
        return result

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
        self._replies[key] = reply
        return completion
