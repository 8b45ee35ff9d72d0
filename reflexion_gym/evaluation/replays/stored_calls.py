"""A meter that answers from the calls that a trial has recorded."""

from __future__ import annotations

import contextlib
import json
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from reflexion_gym.core.call_context import CallContext, at_work
from reflexion_gym.core.errors import ContextOverflowError
from reflexion_gym.core.metering import Meter, OpenCall, Request
from reflexion_gym.core.naming import json_stand_in
from reflexion_gym.core.roles import Message
from reflexion_gym.core.usage import Completion, Usage
from reflexion_gym.evaluation.records.calls import ModelCall
from reflexion_gym.models.model import Model

MISSING = "The run holds no reply to a call that playing it again makes, and no model is asked for one."
_FENCE_CODE = re.compile(r"\([0-9a-f]{8,}\)")
_FEWEST_FENCES = 4


class MissingReplyError(ContextOverflowError):
    """The run has no reply to this call. Nor has it to a prompt that was too long, so an agent tries a shorter."""


class StoredCalls(Meter):
    """Gives each stored reply once. Other calls go to the `payer`, or are errors if there is none."""

    def __init__(self, calls: Iterable[ModelCall], payer: Meter | None = None) -> None:
        self.has_missed = False
        self._payer = payer
        self._calls: dict[str, deque[ModelCall]] = defaultdict(deque)
        for call in calls:
            self._calls[_key(call.messages)].append(call)

    def answering(self) -> contextlib.AbstractContextManager[None]:
        """Returns a context in which every call of a `Model` comes here."""
        return at_work(CallContext(self, task_meter=lambda: contextlib.nullcontext(self)))

    @contextlib.contextmanager
    def open_call(self, request: Request) -> Iterator[OpenCall]:
        key = _key(request.messages)
        waiting = self._calls[key]
        if waiting and waiting[0].model in (None, request.model["name"]):
            call = waiting.popleft()
            details: dict[str, Any] = {name: getattr(call, name) for name in ("tool_calls", "cut_off", "reasoning")}
            yield OpenCall(Completion(call.reply, call.usage, **details))
            return
        if request.function is _no_model:
            self._miss()
        # The payer files the reply under the messages, which must be the same when a stopped regrade goes on.
        with self._paying().open_call(request._replace(messages=json.loads(key))) as opened:
            yield opened

    def may_spend(self) -> None:
        self._paying().may_spend()

    def charge(self, usage: Usage | None) -> None:
        self._paying().charge(usage)

    def charge_unanswered(self, assumed: Usage | None) -> None:
        self._paying().charge_unanswered(assumed)

    def _paying(self) -> Meter:
        return self._payer or self._miss()

    def _miss(self) -> NoReturn:
        self.has_missed = True
        raise MissingReplyError(MISSING)


def stand_in_for(identity: Mapping[str, Any]) -> Model:
    """Returns a `Model` that bears a stored one's name, and can reach no server."""
    model = Model(_no_model)
    model.identity = dict(identity)
    return model


def _no_model(messages: Sequence[Message]) -> str:
    raise MissingReplyError(MISSING)


def _key(messages: Sequence[Message]) -> str:
    """Graders such as Inspect's fence their fields with a code that is drawn anew for each call, so it is left out."""
    text = json.dumps(list(messages), sort_keys=True, default=json_stand_in)
    counts = Counter(_FENCE_CODE.findall(text))
    return _FENCE_CODE.sub(lambda code: "(code)" if counts[code[0]] >= _FEWEST_FENCES else code[0], text)
