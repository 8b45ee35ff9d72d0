"""Keeping keys out of errors, logs and run folders."""

from __future__ import annotations

import base64
import logging
import os
import re
from urllib.parse import parse_qsl, quote, unquote, urlsplit

HIDDEN = "[hidden]"
_SHORTEST_SECRET = 8  # Hiding a placeholder such as "none" would garble messages.
_SHORTEST_PATH_SECRET = 12
_SECRET_NAME = re.compile(r"(?:^|[_-]|api)(?:key|token|secret|password|authorization)$", re.IGNORECASE)
_SECRET_SHAPES = re.compile(
    r"(?<=://)[^/\s@]+(?=@)"  # a URL's user and password
    r"|(?:(?<=key=)|(?<=token=)|(?<=secret=))[^&\s'\"]+"
    r"|\bsk-[\w*-]{8,}"
)
_secrets: set[str] = set()


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def remember_secret(secret: str) -> None:
    if len(secret) >= _SHORTEST_SECRET:
        _secrets.update((secret, unquote(secret), quote(secret, safe="")))


def remember_url_secrets(url: str, *, model: str) -> None:
    """Remembers each part of the URL in which a gateway may take a key: user, password, query or a long segment."""
    parts = urlsplit(url)
    segments = [
        segment for segment in parts.path.split("/") if len(segment) >= _SHORTEST_PATH_SECRET and segment not in model
    ]
    values = [value for name, value in parse_qsl(parts.query) if name != "api-version"]
    if parts.username or parts.password:  # as they travel in the Authorization header
        values.append(base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode())
    for secret in (parts.username, parts.password, *segments, *values):
        remember_secret(secret or "")


def server_of(url: str) -> str:
    """Returns the URL's scheme and host, which are all that is safe to show."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def redact(text: str) -> str:
    """Returns the text with every known key, and all that has the shape of one, hidden."""
    in_environment = {
        value for name, value in os.environ.items() if len(value) >= _SHORTEST_SECRET and is_secret_name(name)
    }
    for secret in sorted(_secrets | in_environment, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return _SECRET_SHAPES.sub(HIDDEN, text)


def redact_log_record(record: logging.LogRecord) -> bool:
    """Hides the keys in a log record. It is a logging filter, for libraries that log the URLs they request."""
    record.msg, record.args = redact(record.getMessage()), ()
    if record.exc_info:
        record.exc_text = redact(logging.Formatter().formatException(record.exc_info))
        record.exc_info = None
    return True
