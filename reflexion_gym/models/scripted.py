"""A stand-in model for tests."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from reflexion_gym.core.errors import ModelError
from reflexion_gym.core.roles import Message
from reflexion_gym.core.usage import Completion, Usage

Scripted = str | Completion | BaseException


class ScriptedModel:
    """A model for tests, which answers from a script. It shows that code works, and never that reflection helps.

    Its usage counts words as tokens. `calls` holds the messages and the sampling of each call.

    Args:
        replies: One text to give every time, a list to give in order, or a function of the messages. A reply may be a
            text, a `Completion`, or an exception to raise.
    """

    def __init__(self, replies: str | Iterable[Scripted] | Callable[[Sequence[Message]], Scripted]) -> None:
        self.replies = replies if isinstance(replies, str) or callable(replies) else list(replies)
        self.calls: list[dict[str, Any]] = []

    def __call__(self, messages: Sequence[Message], **sampling: Any) -> Completion:
        """Records the call, and returns the script's next reply.

        Args:
            messages: The chat.
            **sampling: Any parameters. They are only recorded.
        """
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
