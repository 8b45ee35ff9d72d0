"""`ReplayingMeter`: the base of the meters for calls that belong to no trial."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Iterator

from reflexion_gym.core.fingerprints import Fingerprints
from reflexion_gym.core.metering import Meter, OpenCall, Request
from reflexion_gym.core.naming import time_now
from reflexion_gym.evaluation.records.reply_cache import Replies, StoredReply


class ReplayingMeter(Meter):
    """Answers from `stored` replies, and gives each new one to `keep`. `place` is part of their keys.

    `tokens` are those of all its replies, paid for now or earlier.
    """

    def __init__(self, stored: Replies, fingerprints: Fingerprints, *place: object) -> None:
        self.tokens = 0
        self._stored = stored
        self._fingerprints = fingerprints
        self._place = place
        self._asked = Counter[str]()

    def keep(self, reply: StoredReply) -> None:
        """Records a reply that was just paid for."""
        raise NotImplementedError

    @contextlib.contextmanager
    def open_call(self, request: Request) -> Iterator[OpenCall]:
        digest = request.digest(*self._place)
        key = f"{digest}-{self._asked[digest]}"
        self._asked[digest] += 1
        model = None if request.function is None else self._fingerprints.of_model(request.function)
        stored = self._stored.find(key, model)
        if stored is None:
            self._before_paying()
        started, start = time_now(), time.monotonic()
        call = OpenCall(stored.completion if stored else None)
        yield call
        self.tokens += call.answer.usage.total_tokens if call.answer.usage else 0
        if stored is None:
            self.keep(StoredReply(key, model, call.answer, started, round(time.monotonic() - start, 3)))

    def _before_paying(self) -> None:
        self.may_spend()
