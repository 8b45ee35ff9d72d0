"""Telling the ways in which a chat completions server fails apart."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from reflexion_gym.net.backoff import retry_after

Kind = Literal["transient", "unreachable", "quota", "key", "model", "overflow", "rejected"]

_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|maximum context length|maximum model length|prompt is too long"
    r"|exceeds? (?:the )?(?:available |model's |maximum )?context"
)
_UNKNOWN_MODEL = re.compile(
    r"model_not_found|invalid model|unknown model|not a valid model|model .{0,80}(?:not found|not exist)"
)


class Fault(NamedTuple):
    kind: Kind
    detail: str
    retry_after: float | None = None


def classify(status: int, body: Any, headers: Mapping[str, str]) -> Fault:
    """`body` is parsed JSON or text. Gateways also send errors with status 200."""
    error = body.get("error", body) if isinstance(body, dict) else body
    fields = error if isinstance(error, dict) else {"message": error}
    if status == 200 and str(fields.get("code")).isdigit():
        status = int(fields["code"])
    said = str(error).lower()
    message = " ".join(str(fields.get("message") or error).split())
    if message.startswith("<"):
        message = "a web page, not JSON"
    detail = f"HTTP {status}: {message}"
    if "insufficient_quota" in said or status == 402:
        return Fault("quota", detail)
    if status in (401, 403) or "invalid_api_key" in said:
        return Fault("key", detail)
    if fields.get("code") in ("tool_use_failed", "output_parse_failed"):  # The fault is in one sample.
        return Fault("transient", detail)
    if status != 429 and _OVERFLOW.search(said):
        return Fault("overflow", detail)
    if status in (404, 405) or (status < 429 and _UNKNOWN_MODEL.search(said)):
        return Fault("model", detail)
    if 400 <= status < 500 and status not in (408, 409, 425, 429):
        return Fault("rejected", detail)
    return Fault("transient", detail, retry_after(headers))


def is_fatal_sdk_error(error: BaseException) -> bool:
    """For agents that call the OpenAI SDK themselves."""
    refused = getattr(error, "status_code", None) in (401, 403)
    hopeless = getattr(error, "code", None) in ("insufficient_quota", "model_not_found")
    return type(error).__module__.startswith("openai") and (refused or hopeless)
