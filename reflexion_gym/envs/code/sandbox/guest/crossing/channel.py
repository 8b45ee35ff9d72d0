"""Messages of plain data, on descriptors 3 and 4."""

from __future__ import annotations

import contextlib
from io import BytesIO
from pickle import Unpickler, UnpicklingError, dumps
from typing import Any, NoReturn

LARGEST_MESSAGE = 256 << 20
_HEADER = 4


class TooLarge(Exception):
    def __str__(self) -> str:
        return f"more than {LARGEST_MESSAGE >> 20} MB would pass between the tests and the program at once"


def require_fit(size: int) -> None:
    if size > LARGEST_MESSAGE:
        raise TooLarge


class _PlainData(Unpickler):
    """Without classes and functions, a pickle can hold only numbers, text and containers, and runs nothing."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise UnpicklingError(name)


class Channel:
    def __init__(self) -> None:
        self._incoming, self._outgoing = open(3, "rb"), open(4, "wb")  # noqa: SIM115
        self.bytes_sent = 0

    def close(self) -> None:
        self._incoming.close()
        with contextlib.suppress(OSError):
            self._outgoing.close()

    def send(self, message: tuple[Any, ...]) -> None:
        body = dumps(message, 5)
        require_fit(len(body))
        self.bytes_sent += len(body)
        self._outgoing.write(len(body).to_bytes(_HEADER, "big") + body)
        self._outgoing.flush()

    def receive(self) -> Any:
        size = int.from_bytes(self._read(_HEADER), "big")
        if size > LARGEST_MESSAGE:
            raise UnpicklingError(size)
        return _PlainData(BytesIO(self._read(size))).load()

    def _read(self, size: int) -> bytes:
        if len(data := self._incoming.read(size)) < size:
            raise EOFError
        return data
