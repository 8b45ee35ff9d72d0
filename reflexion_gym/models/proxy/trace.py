"""What a program did, as its model calls show it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence

from reflexion_gym.core.roles import Message
from reflexion_gym.core.transcript import shortened
from reflexion_gym.models.proxy.calls import Turn

_LONGEST_PIECE = 1500
_LONGEST_TRACE = 16_000


def trace_of(turns: Sequence[Turn]) -> str:
    """Returns each reply of the model and what came of it. The program's own prompts are left out."""
    return shortened("\n".join(shortened(piece, _LONGEST_PIECE) for piece in _pieces(turns)), _LONGEST_TRACE)


def _pieces(turns: Sequence[Turn]) -> Iterator[str]:
    heard_before: Sequence[Message] = ()
    for messages, completion in turns:
        heard = _since_the_last_reply(messages)
        if messages != heard_before:  # A program may ask twice.
            yield from (f"Result: {_text_of(message)}" for message in heard)
        heard_before = messages
        if completion.text.strip():
            yield f"Said: {completion.text.strip()}"
        yield from (f"Called: {call.name}({call.arguments})" for call in completion.tool_calls)


def _since_the_last_reply(messages: Sequence[Message]) -> Sequence[Message]:
    replies = [position for position, message in enumerate(messages) if message.get("role") == "assistant"]
    return messages[replies[-1] + 1 :] if replies else ()


def _text_of(message: Message) -> str:
    content = message.get("content")
    return content.strip() if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
