"""A stand-in model for tests."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from reflexion_gym.core.errors import ModelError
from reflexion_gym.core.roles import Message
from reflexion_gym.core.usage import Completion, Usage

Scripted = str | Completion | BaseException


class ScriptedModel:
    """Answers from a script. It proves plumbing, never that reflection helps.

    `replies` is one text to give every time, a list to give in order, or a function of the messages.
    An exception among them is raised. Usage counts words. `calls` holds each call's messages and sampling.
    """

    def __init__(self, replies: str | Iterable[Scripted] | Callable[[Sequence[Message]], Scripted]) -> None:
        self.replies = replies if isinstance(replies, str) or callable(replies) else list(replies)
        self.calls: list[dict[str, Any]] = []

    def __call__(self, messages: Sequence[Message], **sampling: Any) -> Completion:
        self.calls.append({"messages": [dict(message) for message in messages], **sampling})
        reply = self._next(messages)
        if isinstance(reply, BaseException):
            raise reply
        if isinstance(reply, Completion):
            return reply
        words_in = sum(len(str(message.get("content") or "").split()) for message in messages)
        return Completion(reply, Usage(words_in, len(reply.split())))

    def _next(self, messages: Sequence[Message]) -> Scripted:
        if isinstance(self.replies, str):
            return self.replies
        if callable(self.replies):
            return self.replies(messages)
        if not self.replies:
            raise ModelError(f"The script has no reply left for call {len(self.calls)}. Give it more replies.")
        return self.replies.pop(0)
