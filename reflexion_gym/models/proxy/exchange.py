"""A program's request to the proxy, and the `Exchange` that writes the response."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterable, Mapping
from http import HTTPStatus
from typing import Any, NamedTuple

from reflexion_gym.models.proxy.events import EVENT_STREAM

Headers = Iterable[tuple[str, str]]
StartResponse = Callable[[str, list[tuple[str, str]]], Callable[[bytes], object]]


class ProgramRequest(NamedTuple):
    """A request. `path` lies below /v1."""

    method: str
    path: str
    query: str
    headers: Mapping[str, str]
    content: bytes


class Exchange:
    """Writing never fails, since a call whose program has gone must still be read to its end and counted.

    The end of an answer waits for `finish`. So a program's next call cannot begin before this one is counted.
    """

    def __init__(self, start_response: StartResponse) -> None:
        self._start_response = start_response
        self._write: Callable[[bytes], object] | None = None
        self._held: list[bytes] | None = None

    @property
    def has_begun(self) -> bool:
        return self._write is not None

    def send(self, status: int, content: bytes, headers: Headers) -> None:
        self.begin(status, [*headers, ("Content-Length", str(len(content)))])
        self.hold_the_rest()
        self.write(content)

    def send_json(self, body: Any, status: int = HTTPStatus.OK) -> None:
        self.send(status, json.dumps(body).encode(), [("Content-Type", "application/json")])

    def refuse(self, status: int, message: str) -> None:
        """Sends an error in a form that the clients of all three protocols read."""
        if not self.has_begun:
            self.send_json({"type": "error", "error": {"type": "invalid_request_error", "message": message}}, status)

    def begin(self, status: int = HTTPStatus.OK, headers: Headers = (("Content-Type", EVENT_STREAM),)) -> None:
        self._write = self._start_response(f"{status:d} Answered", list(headers))

    def write(self, piece: bytes) -> None:
        assert self._write
        if self._held is not None:
            self._held.append(piece)
            return
        with contextlib.suppress(OSError):
            self._write(piece)

    def hold_the_rest(self) -> None:
        self._held = self._held or []

    def finish(self) -> None:
        held, self._held = self._held, None
        if held:
            self.write(b"".join(held))
