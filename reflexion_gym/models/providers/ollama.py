"""`ollama:NAME`: a model served by Ollama."""

from __future__ import annotations

import os
import re

from reflexion_gym.models.prices import Tokens
from reflexion_gym.models.providers.openai import OpenAIProvider

_PORT = 11434
_SCHEME_PORTS = {"http": 80, "https": 443}
_LISTENING_EVERYWHERE = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "[::]": "[::1]"}


class OllamaProvider(OpenAIProvider):
    """Calls Ollama through its OpenAI-compatible API.

    Args:
        name: The model's name, without the provider's prefix.
        settings: The model's settings.
    """

    key_variable = "OLLAMA_API_KEY"
    how_to_connect = "Start it with `ollama serve`, or set OLLAMA_HOST."
    how_to_get_model = "Fetch it with `ollama pull NAME`."
    is_ollama = True

    def default_url(self) -> str:
        """Returns the address that Ollama's own programs make of `OLLAMA_HOST`."""
        given = os.environ.get("OLLAMA_HOST", "").strip().strip("\"'")
        scheme, has_scheme, rest = given.partition("://")
        if not has_scheme:
            scheme, rest = ("https" if given == "ollama.com" else "http"), given
        default_port = _SCHEME_PORTS.get(scheme, _PORT) if has_scheme or scheme == "https" else _PORT
        address, _, path = rest.partition("/")
        if address.count(":") > 1 and not address.startswith("["):
            address = f"[{address}]"
        host, port = re.fullmatch(r"(.*?)(?::([^]:@]*))?", address, re.DOTALL).groups("")  # type: ignore[union-attr]
        host = _LISTENING_EVERYWHERE.get(host, host)
        port = port if port.isdecimal() and int(port) < 1 << 16 else str(default_port)
        return f"{scheme}://{host}:{port}/{path}".rstrip("/").removesuffix("/v1") + "/v1"

    def cost(self, tokens: Tokens) -> float | None:
        return 0.0
