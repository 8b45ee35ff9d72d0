"""`ollama:NAME`: a model served by Ollama."""

from __future__ import annotations

import os

from reflexion_gym.models.openai import OpenAIProvider
from reflexion_gym.models.prices import Tokens

_PORT = 11434


class OllamaProvider(OpenAIProvider):
    key_variable = "OLLAMA_API_KEY"
    how_to_connect = "Start it with `ollama serve`, or set OLLAMA_HOST."
    how_to_get_model = "Fetch it with `ollama pull NAME`."
    is_ollama = True

    def default_url(self) -> str:
        host = (os.environ.get("OLLAMA_HOST") or "127.0.0.1").rstrip("/")
        if "://" not in host:
            host = f"http://{host}" if host.rpartition(":")[2].isdigit() else f"http://{host}:{_PORT}"
        return host.removesuffix("/v1") + "/v1"

    def cost(self, tokens: Tokens) -> float | None:
        return 0.0
