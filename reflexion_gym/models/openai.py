"""`openai:NAME`: any server with OpenAI's chat completions API, through the official SDK."""

from __future__ import annotations

import functools
import json
import logging
import os
import re
import threading
import warnings
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from reflexion_gym.core.errors import ConfigError, ContextOverflowError, FatalModelError, ModelError, ReflexionWarning
from reflexion_gym.core.metering import current_meter
from reflexion_gym.core.roles import Message
from reflexion_gym.core.secrets import redact, redact_log_record, remember_secret, remember_url_secrets, server_of
from reflexion_gym.core.usage import Completion, Usage
from reflexion_gym.models.faults import Fault, classify
from reflexion_gym.models.messages import completion_of
from reflexion_gym.models.prices import list_price
from reflexion_gym.models.settings import ModelSettings
from reflexion_gym.net.backoff import seconds_to_wait

_OPENAI_URL = "https://api.openai.com/v1"
_CONNECT_SECONDS = 5
_RETRIES_BEFORE_FIRST_CONTACT = 2  # A server that never answered is most likely not there.
_RETRIES_WITHOUT_CONTENT = 3
_LONGEST_RETRY_AFTER_SECONDS = 900
_LOGGERS_THAT_SHOW_URLS = ("httpx", "httpx2", "openai._base_client")
_client_lock = threading.Lock()


class OpenAIProvider:
    key_variable = "OPENAI_API_KEY"
    how_to_connect = "Start the server, or correct base_url (--base-url)."
    how_to_get_model = "Check the model's name, and that base_url (--base-url) ends in /v1 or the like."

    def __init__(self, name: str, settings: ModelSettings) -> None:
        self.name, self._settings = name, settings
        self._url = _checked_url(settings.base_url or self.default_url())
        remember_url_secrets(self._url, model=name)
        self._key = self._find_key()
        self._has_answered = False
        self._refused: set[tuple[str, str]] = set()  # sampling parameters that this model turned down, with values
        self._temperatures: set[float] = set()  # those that it took

    def default_url(self) -> str:
        return os.environ.get("OPENAI_BASE_URL") or _OPENAI_URL

    def cost(self, input_tokens: int, output_tokens: int, cached_tokens: int) -> float | None:
        return list_price(self.name, input_tokens, output_tokens, cached_tokens)

    def complete(self, messages: Sequence[Message], sampling: Mapping[str, Any]) -> Completion:
        failures = blanks = 0
        while True:
            parameters = self._parameters(sampling)
            answer = self._post({"model": self.name, "messages": list(messages), **parameters})
            if not isinstance(answer, Fault):
                choice, usage = answer["choices"][0], self._usage(answer.get("usage"))
                self._temperatures |= {parameters["temperature"]} if "temperature" in parameters else set()
                completion = completion_of(choice, usage)
                out_of_tries = blanks == min(_RETRIES_WITHOUT_CONTENT, self._settings.max_retries)
                if completion is not None or (out_of_tries and usage and usage.output_tokens):
                    return completion or Completion("", usage)
                # A gateway's hiccup, or a model that has nothing to say. Only asking again tells which.
                blanks += 1
                if usage is not None:
                    current_meter().charge(usage)
                if out_of_tries:
                    raise self._error(Fault("transient", "a reply without content"), blanks)
            elif not (answer.kind == "rejected" and self._drop_rejected_parameter(answer, parameters)):
                failures += 1
                if not self._may_retry(answer, failures):
                    raise self._error(answer, failures)
                current_meter().sleep(seconds_to_wait(failures, answer.retry_after))

    def _find_key(self) -> str:
        variable = self._settings.api_key_env or self.key_variable
        if variable not in os.environ and not re.fullmatch(r"[A-Z][A-Z\d]{0,15}(?:_[A-Z\d]{1,15})*", variable):
            raise ConfigError(
                "api_key_env must name an environment variable that is set. It does not take the key itself."
            )
        key = os.environ.get(variable, "").strip()
        if not key and (self._settings.api_key_env or server_of(self._url) == server_of(_OPENAI_URL)):
            raise FatalModelError(
                f"No API key for {self.name}: set {variable}, or pass base_url (--base-url) for a server of your own."
            )
        if not (key.isascii() and key.isprintable()):
            raise FatalModelError(f"{variable} holds characters that no key has. Set it to the key alone.")
        remember_secret(key)
        return key or "unused"  # The SDK refuses an empty key, also for a local server.

    def _parameters(self, sampling: Mapping[str, Any]) -> dict[str, Any]:
        parameters = {name: value for name, value in sampling.items() if (name, repr(value)) not in self._refused}
        refused = sampling.keys() - parameters.keys()
        if "max_tokens" in refused:
            parameters["max_completion_tokens"] = sampling["max_tokens"]
        if "temperature" in refused and (
            cooler := [each for each in set(self._temperatures) if each < sampling["temperature"]]
        ):
            parameters["temperature"] = max(cooler)
            warnings.warn(
                f"{self.name} takes no temperature above {max(cooler)}, so that is used.",
                ReflexionWarning,
                stacklevel=1,
            )
        return {**parameters, **(self._settings.extra_body or {})}

    def _drop_rejected_parameter(self, fault: Fault, parameters: Mapping[str, Any]) -> bool:
        """Drops or renames a parameter that the model turned down. One that the user fixed is never dropped."""
        extra = self._settings.extra_body or {}
        for name in parameters:
            if not re.search(rf"\b{re.escape(name)}\b", fault.detail):
                continue
            if name == "tools":  # Without them the run would measure another agent.
                raise FatalModelError(
                    redact(f"{self.name} rejects tools ({fault.detail}). Enable them on the server, or use react.")
                )
            renamed = name == "max_tokens" and "max_completion_tokens" in fault.detail
            if name in extra or (not renamed and name in (*self._settings.fixed_sampling, "max_completion_tokens")):
                raise FatalModelError(redact(f"{self.name} rejects your {name} ({fault.detail}). Change or unset it."))
            self._refused.add((name, repr(parameters[name])))
            self._temperatures -= {parameters[name]} if name == "temperature" else set()
            return True
        return False

    def _post(self, request: dict[str, Any]) -> dict[str, Any] | Fault:
        import openai

        with _client_lock:
            client = _client(self._url, self._key, self._settings.timeout, os.getpid())
        try:
            # As extra_body, since the SDK's own walk over every message would limit throughput at 64 workers.
            response = client.chat.completions.with_raw_response.create(
                model=self.name, messages=[], extra_body=_encodable(request)
            )
        except openai.APIStatusError as error:
            self._has_answered = True
            return classify(error.status_code, error.body or error.response.text, error.response.headers)
        except openai.APIConnectionError as error:
            cause = type(error.__cause__).__name__
            connected = cause not in ("ConnectError", "ConnectTimeout", "ProxyError")
            return Fault("transient" if connected else "unreachable", f"{cause}: {error.__cause__}")
        self._has_answered = True
        try:
            body = json.loads(response.text)
        except ValueError:
            body = response.text
        match body:
            case {"choices": [{"message": dict()} as choice, *_]} if choice.get("finish_reason") != "error":
                return dict(body)
        return classify(200, body, response.headers)

    def _usage(self, reported: Any) -> Usage | None:
        match reported:
            case {"prompt_tokens": int(tokens_in), "completion_tokens": int(tokens_out)} if tokens_in or tokens_out:
                cached = (reported.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
                return self._settings.priced(Usage(tokens_in, tokens_out, self.cost(tokens_in, tokens_out, cached)))
        return None

    def _may_retry(self, fault: Fault, failures: int) -> bool:
        allowed = self._settings.max_retries
        if fault.kind == "unreachable" and not self._has_answered:
            allowed = min(allowed, _RETRIES_BEFORE_FIRST_CONTACT)
        too_long = (fault.retry_after or 0) > _LONGEST_RETRY_AFTER_SECONDS
        return fault.kind in ("transient", "unreachable") and failures <= allowed and not too_long

    def _error(self, fault: Fault, failures: int) -> ModelError:
        server, detail = server_of(self._url), redact(fault.detail)[:300]
        if (fault.retry_after or 0) > _LONGEST_RETRY_AFTER_SECONDS:
            return FatalModelError(f"{server} asks for a pause of {fault.retry_after:.0f} s ({detail}). Resume then.")
        match fault.kind:
            case "unreachable":
                return FatalModelError(f"Cannot reach {server} ({detail}). {self.how_to_connect}")
            case "quota":
                return FatalModelError(f"The account at {server} is out of quota ({detail}). Add credit, then resume.")
            case "key":
                variable = self._settings.api_key_env or self.key_variable
                return FatalModelError(f"{server} refused access ({detail}). Set {variable} to a valid key.")
            case "model":
                return FatalModelError(f"{server} has no model {self.name!r} ({detail}). {self.how_to_get_model}")
            case "overflow":
                return ContextOverflowError(f"The prompt is too long for {self.name} ({detail}). Use a larger context.")
            case "rejected":
                return ModelError(f"{server} rejected the request ({detail}).")
        return ModelError(f"{server} failed {failures} times running ({detail}). Check the server, or try later.")


def _checked_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid:  # The URL is not repeated, as it may hold a key.
        raise ConfigError("base_url (--base-url) must be a whole URL, such as http://127.0.0.1:8000/v1.")
    return url


def _encodable(request: dict[str, Any]) -> dict[str, Any]:
    """Replaces lone surrogates, which a str may hold and UTF-8 may not."""
    cleaned: dict[str, Any] = json.loads(json.dumps(request, ensure_ascii=False).encode(errors="replace"))
    return cleaned


@functools.lru_cache(maxsize=32)
def _client(url: str, key: str, timeout: float, process: int) -> Any:
    """Shared between models for its connection pool, but not with a forked child."""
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
