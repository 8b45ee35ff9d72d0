"""Server-sent events, in which all three protocols stream."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator

from reflexion_gym.models.proxy.protocol import Body

EVENT_STREAM = "text/event-stream"
DONE = b"data: [DONE]\n\n"
_END_OF_EVENT = re.compile(rb"\r?\n\r?\n")


def events_in(pieces: Iterable[bytes]) -> Iterator[tuple[bytes, Body]]:
    """Yields each event's bytes and its data. The data is empty if the event holds no JSON object.

    Args:
        pieces: The stream, cut anywhere.
    """
    waiting = b""
    for piece in pieces:
        waiting += piece
        start = 0
        for end in _END_OF_EVENT.finditer(waiting):
            sent, start = waiting[start : end.end()], end.end()
            yield sent, _data_of(sent)
        waiting = waiting[start:]
    if waiting:
        yield waiting, _data_of(waiting)


def encode_event(event: Body) -> bytes:
    """Returns the bytes of one event.

    Args:
        event: The event's data.
    """
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def _data_of(sent: bytes) -> Body:
    try:
        data = json.loads(b"\n".join(line[5:] for line in sent.splitlines() if line.startswith(b"data:")))
    except ValueError:
        return {}
    return data if isinstance(data, dict) else {}
