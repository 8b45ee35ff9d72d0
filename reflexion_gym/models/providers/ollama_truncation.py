"""Noticing that Ollama cut a long prompt. It drops the oldest messages without an error, and the task goes first."""

from __future__ import annotations

import json
import re
from collections import OrderedDict
from typing import Any
from urllib.parse import urlsplit

from reflexion_gym.core.call_context import current_context
from reflexion_gym.core.errors import ContextOverflowError
from reflexion_gym.core.usage import Usage

# The number of these pieces in a text is roughly a lower bound for its number of tokens.
_PIECE = re.compile(r"[\u2e80-\ud7ff]{1,2}|[^\W\d]{1,12}|\d{1,3}|[^\w\s]{1,4}")
_SHARE_OF_PIECES = 0.75
_USUAL_CHARACTERS_PER_TOKEN = 4
_NEARLY_FULL = 0.9
_TOO_SHORT_TO_BE_CUT = 500  # pieces; Ollama's smallest default window is 2,048 tokens
_CHATS_REMEMBERED = 1024


class TruncationGuard:
    """Compares the tokens that Ollama read with the length of the prompt.

    Args:
        name: The model's name.
        url: The server's address, where we ask for the context length.
    """

    def __init__(self, name: str, url: str) -> None:
        self._name, self._url = name, url
        self._context_length: int | None = None
        self._tokens_read: OrderedDict[int, int] = OrderedDict()  # by the hash of a chat

    def require_whole(self, request: dict[str, Any], usage: Usage) -> None:
        """Raises `ContextOverflowError` if the prompt was cut.

        Args:
            request: The request that was sent.
            usage: The usage that the server reported.
        """
        if self._was_cut(request, usage.input_tokens):
            current_context().meter.charge(usage)
            raise ContextOverflowError(
                f"The prompt is too long for {self._name}, and Ollama cut it. Raise its OLLAMA_CONTEXT_LENGTH."
            )

    def _was_cut(self, request: dict[str, Any], tokens_read: int) -> bool:
        texts = [_text_of(message) for message in request["messages"]]
        pieces = [len(_PIECE.findall(text)) for text in texts]
        if sum(pieces) < _TOO_SHORT_TO_BE_CUT:
            return False
        # A chat that goes on from an earlier one has at least its tokens, and those of the new messages.
        keys = [hash((len(request.get("tools", ())), *texts[:end])) for end in range(len(texts) + 1)]
        least = max(
            self._tokens_read.get(key, 0) + _SHARE_OF_PIECES * sum(pieces[end:]) for end, key in enumerate(keys)
        )
        self._context_length = self._context_length or self._ask_for_context_length()
        likely = max(tokens_read / _NEARLY_FULL, sum(map(len, texts)) / _USUAL_CHARACTERS_PER_TOKEN)
        window = self._context_length
        # A template may leave out old thinking, so a low count shows a cut only near the context length.
        if (window and likely > window) or (tokens_read < least and (not window or 2 * least > window)):
            return True
        self._tokens_read[keys[-1]] = tokens_read
        if len(self._tokens_read) > _CHATS_REMEMBERED:
            self._tokens_read.popitem(last=False)
        return False

    def _ask_for_context_length(self) -> int | None:
        """The loaded model's context length. Older servers do not report it."""
        import requests

        try:
            loaded = requests.get(urlsplit(self._url)._replace(path="/api/ps").geturl(), timeout=5).json()["models"]
            names = (self._name, f"{self._name}:latest")
            return next(int(model["context_length"]) for model in loaded if model["name"] in names)
        except (requests.RequestException, LookupError, TypeError, ValueError, StopIteration):
            return None


def _text_of(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    parts = [content] if isinstance(content, str) else [str(part.get("text", "")) for part in content]
    calls = (call.get("function", {}).get("arguments", "") for call in message.get("tool_calls") or ())
    return " ".join([*parts, *(each if isinstance(each, str) else json.dumps(each) for each in calls)])
