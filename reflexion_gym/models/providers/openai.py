"""`openai:NAME`: any server with OpenAI's chat completions API, through the official SDK.

If the server says that a model needs the Responses API, we use that API for it from then on.
"""

from __future__ import annotations

import functools
import json
import logging
import os
import re
import threading
import time
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from reflexion_gym.core.secrets import redact_log_record, remember_url_secrets, server_of
from reflexion_gym.core.usage import Usage
from reflexion_gym.models.faults import Fault, classify, connection_fault
from reflexion_gym.models.prices import Tokens, list_price
from reflexion_gym.models.providers.ollama_truncation import TruncationGuard
from reflexion_gym.models.providers.openai_responses import as_chat_answer, as_responses_request
from reflexion_gym.models.providers.remote import Answer, Endpoint, RemoteProvider, checked_url
from reflexion_gym.models.settings import ModelSettings

_OPENAI_URL = "https://api.openai.com/v1"
_CONNECT_SECONDS = 5
_LOGGERS_THAT_SHOW_URLS = ("httpx", "httpx2", "openai._base_client")
_NAMES_RESPONSES = re.compile(r"v1/responses|responses (?:api|endpoint)", re.IGNORECASE)
_client_lock = threading.Lock()


class OpenAIProvider(RemoteProvider):
    """Calls a server with OpenAI's API.

    Args:
        name: The model's name, without the provider's prefix.
        settings: The model's settings.
    """

    key_variable = "OPENAI_API_KEY"
    is_ollama = False

    def __init__(self, name: str, settings: ModelSettings) -> None:
        super().__init__(name, settings)
        self._url = checked_url(settings.base_url or self.default_url())
        remember_url_secrets(self._url, model=name)
        self.server = server_of(self._url)
        # The SDK refuses an empty key, also for a local server.
        self._key = self.find_key(is_needed=self.server == server_of(_OPENAI_URL)) or "unused"
        self._guard = TruncationGuard(name, self._url)
        self._uses_responses = False
        self._lacks_responses = False

    def default_url(self) -> str:
        """Returns the server's address, for a model without `base_url`."""
        return os.environ.get("OPENAI_BASE_URL") or _OPENAI_URL

    def cost(self, tokens: Tokens) -> float | None:
        return list_price("openai", self.name, tokens)

    def endpoint(self) -> Endpoint:
        return Endpoint(self._url, self.name, self._key, {"Authorization": f"Bearer {self._key}"})

    def prepare(self) -> None:
        with _client_lock:
            self._client = _client(self._url, self._key, self._settings.timeout, os.getpid())

    def check_answer(self, request: dict[str, Any], answer: Answer, usage: Usage | None) -> None:
        if usage and (self.is_ollama or answer.get("system_fingerprint") == "fp_ollama"):
            self._guard.require_whole(request, usage)

    def post(self, request: dict[str, Any]) -> Answer | Fault:
        refusal = None
        if not self._uses_responses:
            answer = self._post(request, to_responses=False)
            if self._lacks_responses or not (isinstance(answer, Fault) and _NAMES_RESPONSES.search(answer.detail)):
                return answer
            refusal = answer
        other = self._post(as_responses_request(request), to_responses=True)
        if refusal is None or not (isinstance(other, Fault) and other.kind == "model"):
            self._uses_responses = True
            return other
        self._lacks_responses = True  # Some gateways pass on only chat completions.
        return refusal

    def _post(self, request: dict[str, Any], *, to_responses: bool) -> Answer | Fault:
        import openai

        deadline, received = time.monotonic() + self._settings.timeout, bytearray()
        try:
            # As extra_body, since the SDK's own walk over every message would limit throughput at 64 workers.
            if to_responses:
                sending = self._client.responses.with_streaming_response.create(
                    model=self.name, input=[], extra_body=request
                )
            else:
                chats = self._client.chat.completions.with_streaming_response
                sending = chats.create(model=self.name, messages=[], extra_body=request)
            with sending as response:
                for piece in response.iter_bytes():
                    received += piece
                    if time.monotonic() > deadline:  # Nobody waits for it any more.
                        return Fault("transient", "no whole answer within the timeout", may_be_billed=True)
        except openai.APIStatusError as error:
            return classify(error.status_code, error.body or error.response.text, error.response.headers)
        except Exception as error:
            if isinstance(error, openai.APIConnectionError) or type(error).__module__.startswith("httpx"):
                return connection_fault(error)
            raise
        try:
            body = json.loads(text := received.decode(errors="replace"))
        except ValueError:
            body = text
        if to_responses:
            body = as_chat_answer(body)
        match body:
            case {"choices": [{"message": dict()} as choice, *_]} if choice.get("finish_reason") != "error":
                return dict(body)
        return classify(200, body, response.headers)


@functools.lru_cache(maxsize=32)
def _client(url: str, key: str, timeout: float, process: int) -> Any:
    """Returns a client that models share for its connection pool. A forked child gets its own."""
    import openai

    for name in _LOGGERS_THAT_SHOW_URLS:
        logging.getLogger(name).addFilter(redact_log_record)
    parts = urlsplit(url)
    return openai.OpenAI(
        base_url=parts._replace(query="").geturl(),
        default_query=dict(parse_qsl(parts.query)),
        api_key=key,
        timeout=openai.Timeout(timeout, connect=min(timeout, _CONNECT_SECONDS)),
        max_retries=0,  # The SDK would retry a spent quota, and not an error sent with status 200.
    )
