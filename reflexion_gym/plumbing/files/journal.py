"""Append-only JSON Lines files that survive a kill or a full disk."""

from __future__ import annotations

import contextlib
import json
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from reflexion_gym.core.errors import DataError, RunFolderError
from reflexion_gym.core.naming import json_stand_in
from reflexion_gym.core.trial_json import JsonObject

Record = TypeVar("Record")

_ENCODER = json.JSONEncoder(ensure_ascii=False, default=json_stand_in)


def read_journal(path: Path, parse: Callable[[JsonObject], Record], offset: int = 0) -> Iterator[tuple[int, Record]]:
    """Yields each record from that offset on, with its own. A torn last line is left out; other damage is an error."""
    if not path.exists():
        return
    with open(path, "rb") as file:
        file.seek(offset)
        for line in file:
            if line.strip() and not _is_torn(line):
                try:
                    record = parse(json.loads(line))
                except (ValueError, LookupError, TypeError, AttributeError) as error:
                    file.seek(0)
                    number = file.read(offset).count(b"\n") + 1
                    raise DataError(
                        f"{path}, line {number}, is damaged ({error!r:.80}). Restore the file, or delete that line."
                    ) from None
                yield offset, record
            offset += len(line)


def read_line(path: Path, offset: int) -> JsonObject:
    with open(path, "rb") as file:
        file.seek(offset)
        return dict(json.loads(file.readline()))


def encode_line(row: Mapping[str, Any]) -> bytes:
    text = _ENCODER.encode(row)
    if text.isascii():
        return text.encode() + b"\n"
    # Some readers split lines at these, and UTF-8 cannot hold a lone surrogate. All become JSON escapes.
    for separator in "\x85\u2028\u2029":
        text = text.replace(separator, f"\\u{ord(separator):04x}")
    return text.encode(errors="backslashreplace") + b"\n"


class Journal:
    """The one writer of a file. With `durable`, each line is on the disk when `append` returns.

    `whole_until` is an offset up to which the file is known to hold whole lines.
    """

    def __init__(self, path: Path, *, durable: bool, whole_until: int = 0) -> None:
        self._path = path
        self._durable = durable
        self._lock = threading.Lock()
        self._file = open(path, "a+b", buffering=0)  # noqa: SIM115
        self._mend_last_line(whole_until)
        self._size = os.fstat(self._file.fileno()).st_size

    def append(self, row: Mapping[str, Any]) -> int:
        """Writes the whole line or nothing, and returns its offset."""
        line = encode_line(row)
        with self._lock:
            offset = self._size
            # On a network file system the folder's lock may not reach other hosts.
            if os.fstat(self._file.fileno()).st_size != offset:
                raise RunFolderError(f"Another process is writing to {self._path}. Stop one of them, then resume.")
            try:
                written = 0
                while written < len(line):
                    written += self._file.write(line[written:])
                if self._durable:
                    os.fsync(self._file.fileno())
            except OSError:
                self._file.truncate(offset)
                raise
            self._size += len(line)
            return offset

    def close(self) -> None:
        with self._lock:
            self._file.close()

    def _mend_last_line(self, start: int) -> None:
        last = b""
        with open(self._path, "rb") as file:
            file.seek(start)
            for line in file:
                start, last = start + len(last), line
        if last and _is_torn(last):
            self._file.truncate(start)
        elif last and not last.endswith(b"\n"):
            self._file.write(b"\n")


def _is_torn(line: bytes) -> bool:
    if line.endswith(b"\n"):
        return False
    try:
        json.loads(line)
    except ValueError:
        return True
    return False


def write_journal(path: Path, rows: Iterable[JsonObject]) -> None:
    """Appends all the rows, for a folder that becomes a run only once it is whole."""
    with contextlib.closing(Journal(path, durable=False)) as journal:
        for row in rows:
            journal.append(row)
