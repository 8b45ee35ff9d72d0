"""Answering model calls from those that a trial has recorded."""

from __future__ import annotations

import contextlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

from reflexion_gym.core.call_context import CallContext, in_context_with_threads
from reflexion_gym.core.errors import ContextOverflowError
from reflexion_gym.core.metering import Meter, Request
from reflexion_gym.core.naming import json_stand_in
from reflexion_gym.core.reply_cache import Replies, ReplyCache, StoredReply, reply_key
from reflexion_gym.core.roles import Message
from reflexion_gym.core.usage import Completion
from reflexion_gym.evaluation.records.calls import ModelCall
from reflexion_gym.models.model import Model

MISSING = "The run holds no reply to a call that playing it again makes, and no model is asked for one."
_FENCE_CODE = re.compile(r"\([0-9a-f]{8,}\)")
_FEWEST_FENCES = 4


class MissingReplyError(ContextOverflowError):
    """The run has no reply to this call.

    A prompt that was too long has none either. So this counts as an overflow, and an agent shortens its prompt just as
    it did in the run.
    """


class StoredCalls:
    """Gives each recorded reply once.

    Args:
        calls: The recorded calls.
        payer: The meter for any other call. Without one, such a call raises `MissingReplyError` and sets `has_missed`.
    """

    def __init__(self, calls: Iterable[ModelCall], payer: Meter | None = None) -> None:
        self.has_missed = False
        self._recorded = Counter[str]()  # by digest
        replies: Replies = {}
        for call in calls:
            digest = _digest(call.model, _text_of(call.messages))
            key = reply_key(digest, self._recorded[digest])
            self._recorded[digest] += 1
            completion = Completion(call.reply, call.usage, call.tool_calls, call.cut_off, reasoning=call.reasoning)
            replies[key, None] = StoredReply(key, None, completion)
        cache = ReplyCache(replies, self._digest_of)
        if payer is None:
            self._meter = Meter(cache=cache, may_spend=self._miss, pay=self._miss)
        else:
            self._meter = Meter(payer, cache=cache, around_new_call=self._refusing_a_stand_in)

    def answering(self) -> contextlib.AbstractContextManager[None]:
        """Returns a context in which every call of a `Model` comes here."""
        return in_context_with_threads(CallContext(self._meter, task_meter=lambda: contextlib.nullcontext(self._meter)))

    def _digest_of(self, request: Request) -> str:
        text = _text_of(request.messages)
        of_any_model = _digest(None, text)  # Format 3 did not record which model was called.
        return of_any_model if of_any_model in self._recorded else _digest(request.model["name"], text)

    def _refusing_a_stand_in(self, request: Request) -> contextlib.AbstractContextManager[None]:
        if request.function is _no_model:
            self._miss()
        return contextlib.nullcontext()

    def _miss(self, *payment: object) -> NoReturn:
        self.has_missed = True
        raise MissingReplyError(MISSING)


def without_fence_codes(request: Request) -> Request:
    """Returns the request in a form that is the same each time, so that a stopped regrade finds its replies again."""
    return request._replace(messages=json.loads(_text_of(request.messages)))


def stand_in_for(identity: Mapping[str, Any]) -> Model:
    """Returns a `Model` that bears a stored one's name, and can reach no server."""
    model = Model(_no_model)
    model.identity = dict(identity)
    return model


def _no_model(messages: Sequence[Message]) -> str:
    raise MissingReplyError(MISSING)


def _digest(model: str | None, text: str) -> str:
    return f"{model} {text}"


def _text_of(messages: Sequence[Message]) -> str:
    """Returns the messages as JSON, without the random code that graders such as Inspect's put around each field."""
    text = json.dumps(list(messages), sort_keys=True, default=json_stand_in)
    counts = Counter(_FENCE_CODE.findall(text))
    return _FENCE_CODE.sub(lambda code: "(code)" if counts[code[0]] >= _FEWEST_FENCES else code[0], text)
