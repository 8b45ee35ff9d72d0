"""Giving a task the same first observation in every trial, even if a model writes that observation."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from reflexion_gym.core.call_context import current_context, in_context, in_context_with_threads
from reflexion_gym.core.metering import Meter
from reflexion_gym.core.reply_cache import Replies, ReplyCache


@contextlib.contextmanager
def same_replies_each_time(stored: Replies, task_id: str) -> Iterator[None]:
    """Gives the block's model calls the replies that they got when the task was first opened.

    A run keeps them in its cache, for all arms and for a resume. Outside a run they are kept in `stored`.
    """
    context = current_context()
    if context.task_meter is None:
        cache = ReplyCache(stored, lambda request: request.digest(task_id))
        with in_context(replace(context, meter=Meter(context.meter, cache=cache))):
            yield
    else:
        with context.task_meter() as meter, in_context_with_threads(replace(context, meter=meter)):
            yield
