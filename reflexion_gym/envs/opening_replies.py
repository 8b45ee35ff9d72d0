"""Giving a task the same first observation in every trial, even if a model writes that observation."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from reflexion_gym.core.call_context import at_work, current_context, in_context
from reflexion_gym.core.metering import Meter, OpenCall, Request, TallyingMeter
from reflexion_gym.core.usage import Completion

OpeningReplies = dict[tuple[str, int], Completion]  # by a request's digest, and how often it was made before


@contextlib.contextmanager
def same_replies_each_time(stored: OpeningReplies, task_id: str) -> Iterator[None]:
    """Gives the block's model calls the replies that they got when the task was first opened.

    A run keeps them in its cache, for all arms and for a resume. Outside a run they are kept in `stored`.
    """
    context = current_context()
    if context.task_meter is None:
        with in_context(replace(context, meter=_ReplayingMeter(context.meter, stored, task_id))):
            yield
    else:
        with context.task_meter() as meter, at_work(replace(context, meter=meter)):
            yield


class _ReplayingMeter(TallyingMeter):
    def __init__(self, outer: Meter, stored: OpeningReplies, task_id: str) -> None:
        super().__init__(outer)
        self._stored = stored
        self._task_id = task_id
        self._asked = Counter[str]()

    @contextlib.contextmanager
    def open_call(self, request: Request) -> Iterator[OpenCall]:
        digest = request.digest(self._task_id)
        key = digest, self._asked[digest]
        if key in self._stored:
            yield OpenCall(self._stored[key])
        else:
            with super().open_call(request) as call:
                yield call
            self._stored[key] = call.answer
        self._asked[digest] += 1
