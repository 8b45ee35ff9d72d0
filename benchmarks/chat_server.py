"""A chat completions server on loopback, for benchmarks and tests."""

from __future__ import annotations

import contextlib
import json
import secrets
import threading
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple


class Response(NamedTuple):
    """A body that is no `str` is sent as JSON, and an iterator of bytes as a stream. Status 0 drops the connection."""

    status: int
    body: Any = ""
    headers: tuple[tuple[str, str], ...] = ()


def completion(text: str | None, *, usage: tuple[int, int] | None = (10, 2), finish: str = "stop") -> Response:
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": finish}
    counts = usage and {"prompt_tokens": usage[0], "completion_tokens": usage[1], "total_tokens": sum(usage)}
    return Response(200, {"id": "1", "object": "chat.completion", "model": "m", "choices": [choice], "usage": counts})


def tool_calls(*calls: tuple[str, Any], text: str | None = None) -> Response:
    """Each call is a name and its arguments, which are sent as they are if they are a `str`."""
    response = completion(text, finish="tool_calls")
    response.body["choices"][0]["message"]["tool_calls"] = [
        {
            "id": f"call_{secrets.token_hex(6)}",
            "type": "function",
            "function": {"name": name, "arguments": given if isinstance(given, str) else json.dumps(given)},
        }
        for name, given in calls
    ]
    return response


def error(status: int, message: str, **fields: Any) -> Response:
    return Response(status, {"error": {"message": message, **fields}})


class ChatServer(ThreadingHTTPServer):
    """`respond` maps a request's JSON to a `Response` or to the reply's text.

    `browse(path, headers)` answers GET requests, by default from `pages`.
    """

    request_queue_size = 256

    def __init__(self, respond: Callable[[dict[str, Any]], Response | str]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.respond = respond
        self.pages: dict[str, Response] = {}
        self.requests: list[dict[str, Any]] = []
        self.visits: list[tuple[str, str | None]] = []  # path and Authorization header
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/v1"

    def answer(self, path: str, headers: Any, request: dict[str, Any]) -> Response | str:
        return self.respond(request)

    def browse(self, path: str, headers: Any) -> Response:
        return self.pages.get(path, Response(404, "no such page"))

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Clients get killed on purpose."""


class _Handler(BaseHTTPRequestHandler):
    server: ChatServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        self._send(self.server.browse(self.path, self.headers))

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        response = self.server.answer(self.path, self.headers, request)
        self._send(completion(response) if isinstance(response, str) else response)

    def _send(self, response: Response) -> None:
        self.server.visits.append((self.path, self.headers["Authorization"]))
        if response.status == 0:
            self.close_connection = True
            return
        if isinstance(response.body, Iterator):
            self._stream(response.body)
            return
        raw = isinstance(response.body, str | bytes)
        body = response.body if raw else json.dumps(response.body)
        body = body.encode() if isinstance(body, str) else body
        usual = {"Content-Type": "text/html" if raw else "application/json", "Content-Length": str(len(body))}
        self.send_response(response.status)
        for name, value in (usual | dict(response.headers)).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def _stream(self, pieces: Iterator[bytes]) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for piece in pieces:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, format: str, *args: Any) -> None:
        pass


@contextlib.contextmanager
def serving(respond: Callable[[dict[str, Any]], Response | str]) -> Iterator[ChatServer]:
    with ChatServer(respond) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
