"""Sorting a server's errors by kind, which decides whether we retry, skip the task or stop the run."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from reflexion_gym.core.errors import (
    ConfigError,
    ContextOverflowError,
    FatalModelError,
    MissingExtraError,
    ModelError,
    RefusedPromptError,
    ServiceError,
    is_out_of_descriptors,
)
from reflexion_gym.plumbing.net.retries import retry_after

Kind = Literal["transient", "unreachable", "descriptors", "quota", "key", "model", "overflow", "blocked", "rejected"]

_PASSING_STATUSES = (408, 409, 425, 429)
# By name, as Python, Requests, HTTPX, aiohttp and the providers' SDKs call them.
_CONNECTION_ERRORS = {"ConnectionError", "TransportError", "ClientConnectionError", "APIConnectionError"}
_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|context ?window ?exceeded"  # codes
    r"|maximum (?:context|model|prompt) length|(?:prompt|input) (?:is )?too long"  # vLLM, xAI, Anthropic, Bedrock
    r"|(?:exceeds?|longer than|greater than) (?:the )?(?:available |model's |maximum )?context"  # llama.cpp, SGLang
    r"|input token count.{0,30} exceeds|context length of only"  # Gemini, LM Studio
    r"|`inputs` (?:tokens \+ `max_new_tokens` must be|must have less than)"  # Text Generation Inference
    r"|reduce the length of the messages|exceeded model token limit|too many (?:input )?tokens:"  # Groq, Kimi, Cohere
)
# Gemini words a passing rate limit as "exceeded your current quota", so only codes and narrower words count.
_SPENT = re.compile(
    r"insufficient_quota|credit_balance_exhausted|spend_limit_(?:exceeded|reached)|usage_limit_exceeded"  # OpenAI
    r"|credit balance is too low|reached your specified (?:workspace )?api usage limits"  # Anthropic
    r"|billing_(?:error|hard_limit|not_active)|insufficient (?:balance|credits)|(?:budget|key) limit exceeded"
    r"|budget_exceeded|used all available credits|requestsperday"
)
_BLOCKED = re.compile(r"moderation|flagged|guardrail|content_?(?:filter|policy)|content management|safety_check")
_UNKNOWN_MODEL = re.compile(
    r"model_not_found|invalid model|unknown model|not a valid model|model .{0,80}(?:not found|not exist)"
)


class Fault(NamedTuple):
    """Why a request failed.

    Args:
        kind: What went wrong. Only `transient` and `unreachable` faults are retried.
        detail: What the server or the client said.
        retry_after: The seconds to wait before the next request, if they are known.
        may_be_billed: Whether the request was sent and no answer came, so that the provider may charge for it.
    """

    kind: Kind
    detail: str
    retry_after: float | None = None
    may_be_billed: bool = False


def classify(status: int, body: Any, headers: Mapping[str, str]) -> Fault:
    """Returns the fault that a server's error stands for.

    Args:
        status: The HTTP status. Gateways also send errors with 200.
        body: The response, as parsed JSON or as text.
        headers: The response's headers.
    """
    body = body[0] if isinstance(body, list) and body else body  # as Gemini sends it
    error = body.get("error", body) if isinstance(body, dict) else body
    fields = error if isinstance(error, dict) else {"message": error}
    if status == 200 and str(fields.get("code")).isdigit():
        status = int(fields["code"])
    said = str(error).lower()
    message = " ".join(str(fields.get("message") or error).split())
    if message.startswith("<"):
        message = "a web page, not JSON"
    detail = f"HTTP {status}: {message}"
    if status == 402 and (retry_after(headers) is not None or "openrouter_in_flight_budget" in said):
        return Fault("transient", detail, retry_after(headers))
    # A moderation error quotes the prompt, which may hold any words.
    if status in (400, 403, 422, 451) and _BLOCKED.search(said) and "limit_source" not in said:
        return Fault("blocked", detail)
    if status == 200 and re.search(r"block_?reason", said):  # Gemini's
        return Fault("blocked", detail)
    if _SPENT.search(said) or status == 402:
        return Fault("quota", detail)
    if status in (401, 403) or re.search(r"invalid_api_key|api_key_invalid|api key not valid|incorrect api key", said):
        return Fault("key", detail)
    if fields.get("code") in ("tool_use_failed", "output_parse_failed"):  # The fault is in one sample.
        return Fault("transient", detail)
    if status != 429 and _OVERFLOW.search(said):
        return Fault("overflow", detail)
    if status in (404, 405) or (status < 429 and _UNKNOWN_MODEL.search(said)):
        return Fault("model", detail)
    if 400 <= status < 500 and status not in _PASSING_STATUSES:
        return Fault("rejected", detail)
    return Fault("transient", detail, retry_after(headers))


def connection_fault(error: BaseException) -> Fault:
    """Returns the fault for a request that got no response.

    Args:
        error: The exception. Those that caused it are looked at too.
    """
    causes = _causes(error)
    if any(map(is_out_of_descriptors, causes)):
        return Fault("descriptors", str(error))
    connected = not any(type(each).__name__ in ("ConnectError", "ConnectTimeout", "ProxyError") for each in causes)
    shown = next((each for each in causes if type(each).__module__.startswith("httpx")), error)
    return Fault(
        "transient" if connected else "unreachable", f"{type(shown).__name__}: {shown}", may_be_billed=connected
    )


def is_outage(error: BaseException) -> bool:
    """Returns whether a service failed, as opposed to the code that raised this or the prompt that it sent.

    Args:
        error: The exception. Those that caused it are looked at too.
    """
    for cause in _causes(error):
        if isinstance(cause, ModelError):
            return not isinstance(cause, ContextOverflowError)
        status = getattr(cause, "status_code", None) or getattr(getattr(cause, "response", None), "status_code", None)
        if isinstance(status, int):
            return status >= 500 or status in _PASSING_STATUSES
        kinds = {base.__name__ for base in type(cause).__mro__}
        if isinstance(cause, ServiceError) or kinds & _CONNECTION_ERRORS:
            return True
    return False


def may_work_later(error: BaseException) -> bool:
    """Returns whether it is an outage that may pass. A server that turned a prompt down would do so again.

    Args:
        error: The exception. Those that caused it are looked at too.
    """
    return is_outage(error) and not any(isinstance(cause, RefusedPromptError) for cause in _causes(error))


def refusal_in(error: BaseException) -> Literal["too long", "refused"] | None:
    """Returns why a model turned this very prompt down, as it would again, or `None` for any other error.

    Args:
        error: The exception, from a `Model` or from a provider's SDK. Those that caused it are looked at too.
    """
    for cause in _causes(error):
        if isinstance(cause, ContextOverflowError) or _sdk_fault_kind(cause) == "overflow":
            return "too long"
        if isinstance(cause, RefusedPromptError) or _sdk_fault_kind(cause) == "blocked":
            return "refused"
        if isinstance(cause, ModelError):
            break
    return None


def _causes(error: BaseException) -> list[BaseException]:
    """Returns the error, and then each that led to the one before."""
    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    return causes


def would_stop_every_call(error: BaseException) -> bool:
    """Returns whether the user must act before any call can work, as for a wrong key or a wrong setting.

    Args:
        error: The exception.
    """
    return isinstance(error, FatalModelError | ConfigError | MissingExtraError) or is_fatal_sdk_error(error)


def is_fatal_sdk_error(error: BaseException) -> bool:
    """Returns whether OpenAI's or Anthropic's SDK reports a spent quota, a bad key or an unknown model.

    Args:
        error: An exception from an agent that calls the SDK itself, or through a framework.
    """
    return _sdk_fault_kind(error) in ("quota", "key", "model")


def _sdk_fault_kind(error: BaseException) -> Kind | None:
    packages = {base.__module__.partition(".")[0] for base in type(error).__mro__}
    if packages.isdisjoint({"openai", "anthropic"}) or not isinstance(
        status := getattr(error, "status_code", None), int
    ):
        return None
    headers = getattr(getattr(error, "response", None), "headers", {})
    return classify(status, getattr(error, "body", None) or str(error), headers).kind
