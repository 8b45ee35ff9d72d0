"""`ollama:NAME`: a model served by Ollama, which cuts overlong prompts without saying so."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from reflexion_gym.core.errors import ContextOverflowError
from reflexion_gym.core.metering import current_meter
from reflexion_gym.core.roles import Message
from reflexion_gym.core.usage import Completion
from reflexion_gym.models.openai import OpenAIProvider

_PORT = 11434
_USUAL_CHARACTERS_PER_TOKEN = 4
_MOST_CHARACTERS_PER_TOKEN = 6
_NEARLY_FULL = 0.9
_TOO_SHORT_TO_BE_CUT = 500  # tokens; Ollama's smallest default window is 2,048


class OllamaProvider(OpenAIProvider):
    key_variable = "OLLAMA_API_KEY"
    how_to_connect = "Start it with `ollama serve`, or set OLLAMA_HOST."
    how_to_get_model = "Fetch it with `ollama pull NAME`."
    _context_length: int | None = None

    def default_url(self) -> str:
        host = (os.environ.get("OLLAMA_HOST") or "127.0.0.1").rstrip("/")
        if "://" not in host:
            host = f"http://{host}" if host.rpartition(":")[2].isdigit() else f"http://{host}:{_PORT}"
        return host.removesuffix("/v1") + "/v1"

    def cost(self, input_tokens: int, output_tokens: int, cached_tokens: int) -> float | None:
        return 0.0

    def complete(self, messages: Sequence[Message], sampling: Mapping[str, Any]) -> Completion:
        completion = super().complete(messages, sampling)
        characters = sum(len(message.get("content") or "") for message in messages)
        if completion.usage and self._was_cut(characters, completion.usage.input_tokens):
            current_meter().charge(completion.usage)
            raise ContextOverflowError(
                f"The prompt is too long for {self.name}, and Ollama cut it. Raise OLLAMA_CONTEXT_LENGTH on the server."
            )
        return completion

    def _was_cut(self, characters: int, tokens_read: int) -> bool:
        if tokens_read < _TOO_SHORT_TO_BE_CUT:
            return False
        self._context_length = self._context_length or self._ask_for_context_length()
        if self._context_length is None:
            return characters > _MOST_CHARACTERS_PER_TOKEN * tokens_read
        return max(tokens_read / _NEARLY_FULL, characters / _USUAL_CHARACTERS_PER_TOKEN) > self._context_length

    def _ask_for_context_length(self) -> int | None:
        """The loaded model's context length. Older servers do not report it."""
        import requests

        try:
            loaded = requests.get(urlsplit(self._url)._replace(path="/api/ps").geturl(), timeout=5).json()["models"]
            names = (self.name, f"{self.name}:latest")
            return next(int(model["context_length"]) for model in loaded if model["name"] in names)
        except (requests.RequestException, LookupError, TypeError, ValueError, StopIteration):
            return None
