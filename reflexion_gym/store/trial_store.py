"""`store=`: one append-only file of trials and notes, which outlasts the process and which processes may share."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import threading
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock

from reflexion_gym.core.errors import ConfigError, DataError
from reflexion_gym.core.trial import Trial
from reflexion_gym.store.journal import Journal, JsonObject, encode_line, read_journal
from reflexion_gym.store.records import trial_fields, trial_to_json
from reflexion_gym.strategies.past import NotedTrial, TrialLog

StorePath = str | os.PathLike[str]

_FORMAT = 1
_HEADER = {"reflexion_gym_store": _FORMAT}
_LOCK_SECONDS = 60
_LONGEST_HEADER = 200


class TrialStore:
    """One user's hold on a store. `loaded` is all that it held at the start.

    `task_key(task_id)` says what that id stands for here, so that another env's task of the same id is not taken
    for it. It gives `None` for a task whose chain is not to be continued.
    """

    def __init__(self, path: StorePath, task_key: Callable[[str], str | None] | None = None) -> None:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise ConfigError(f'store must be the path of a file, such as "memory.jsonl", not {path!r:.80}.')
        self._path, self._task_key = Path(path).expanduser().resolve(), task_key
        with _file_at(self._path, os.getpid()).opened() as file:
            self.loaded = file.log.so_far()
            ends = file.latest.items() if task_key else ()
            self.chains = [file.chain(id) for (task, key), id in ends if key and task_key and key == task_key(task)]

    def add_trial(self, trial: Trial, previous: NotedTrial | None) -> NotedTrial:
        id, key = uuid.uuid4().hex, self._task_key and self._task_key(trial.task_id)
        with _file_at(self._path, os.getpid()).opened() as file:
            if previous and previous.id not in file.by_id:
                raise DataError(f"{self._path} was replaced or emptied while in use. Start again to go on with it.")
            file.append({"id": id, "previous": previous and previous.id, "key": key, "trial": trial_to_json(trial)})
            noted = file.by_id[id]
            noted.trial = trial  # JSON would have changed the types in its context.
            return noted

    def add_note(self, subject: NotedTrial, strategy: str, note: str) -> str:
        with _file_at(self._path, os.getpid()).opened() as file:
            if (stored := file.by_id.get(subject.id)) and strategy not in stored.notes:
                file.append({"on": subject.id, "strategy": strategy, "note": note})
            return stored.notes[strategy] if stored else note


class _StoreFile:
    """What this process has read of a store. Each use reads only what has been added since."""

    def __init__(self, path: Path) -> None:
        self._path, self._threads = path, threading.Lock()
        self._forget()

    @contextlib.contextmanager
    def opened(self) -> Iterator[_StoreFile]:
        try:
            with self._threads:
                self._require_a_store()
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with filelock.FileLock(f"{self._path}.lock", timeout=_LOCK_SECONDS):
                    if not self._path.exists() or self._last_record() != self._tail:
                        self._forget()
                    self._journal = Journal(self._path, durable=True, whole_until=self._end)
                    with contextlib.closing(self._journal):
                        if not self._path.stat().st_size:
                            self._journal.append(_HEADER)
                        self._catch_up()
                        yield self
        except filelock.Timeout:
            raise DataError(f"Another process has held {self._path} for a minute. Stop it, and try again.") from None
        except OSError as error:
            raise DataError(
                f"Cannot use the store {self._path}: {error.strerror or error}. Give a file that can be written."
            ) from None

    def append(self, row: JsonObject) -> None:
        self._journal.append(row)
        self._catch_up()

    def chain(self, id: str | None) -> list[NotedTrial]:
        chain = []
        while id is not None:
            chain.append(self.by_id[id])
            id = self._previous[id]
        return chain[::-1]

    def _forget(self) -> None:
        self.log, self._last, self._end, self._tail = TrialLog(), 0, 0, b""
        self.by_id: dict[str, NotedTrial] = {}
        self.latest: dict[tuple[str, str | None], str] = {}  # by task id and key
        self._previous: dict[str, str | None] = {}

    def _require_a_store(self) -> None:
        """Before anything is written, since the path may be that of a user's own file."""
        with contextlib.suppress(FileNotFoundError), open(self._path, "rb") as file:
            first, version = file.readline(_LONGEST_HEADER), None
            with contextlib.suppress(ValueError, LookupError, TypeError):
                version = json.loads(first)["reflexion_gym_store"]
            if isinstance(version, int) and version > _FORMAT:
                raise DataError(f"{self._path} has format {version}, and this version reads {_FORMAT}. Upgrade it.")
            is_plain_utf_8 = b"\0" not in first
            if not (version == _FORMAT and is_plain_utf_8) and not encode_line(_HEADER).startswith(first):
                raise DataError(f"{self._path} is not a store in UTF-8. Give store= the path of one, or of a new file.")

    def _last_record(self) -> bytes:
        """The last record that was read. It holds an id, and so tells this file from one that took its place."""
        with open(self._path, "rb") as file:
            file.seek(self._last)
            return file.read(self._end - self._last)

    def _catch_up(self) -> None:
        try:
            for offset, _ in read_journal(self._path, self._take, self._end):
                self._last = offset
        except BaseException:
            self._forget()
            raise
        self._end = self._path.stat().st_size
        self._tail = self._last_record()

    def _take(self, row: dict[str, Any]) -> None:
        if "trial" in row:
            noted = NotedTrial(Trial(**trial_fields(row["trial"])), row["id"])
            if noted.id in self.by_id:
                raise ValueError("a trial is there twice")
            previous = self.by_id.get(row["previous"])
            if previous:
                previous.take_notes_from(noted.trial)
            self.by_id[noted.id], self._previous[noted.id] = noted, previous.id if previous else None
            self.log.trials.append(noted)
            # A chain from which a user has deleted a line is still remembered, but not continued.
            if len(self.chain(noted.id)) == noted.trial.number:
                self.latest[noted.trial.task_id, row["key"]] = noted.id
        elif "reflexion_gym_store" not in row and row["on"] in self.by_id:
            self.by_id[row["on"]].notes.setdefault(row["strategy"], str(row["note"]))


@functools.lru_cache(maxsize=16)
def _file_at(path: Path, process: int) -> _StoreFile:
    """A forked child gets its own, since it may have inherited a lock that was held."""
    return _StoreFile(path)
