"""`store=`: one append-only file of trials and notes, which outlasts the process and which processes may share."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import filelock

from reflexion_gym.core.errors import ConfigError, DataError, ReflexionWarning
from reflexion_gym.core.log import LoggedTrial, Note, TrialLog, logged, new_trial_id
from reflexion_gym.core.naming import text_hash
from reflexion_gym.core.secrets import redact
from reflexion_gym.core.trial import Trial
from reflexion_gym.core.trial_json import JsonObject, trial_fields, trial_to_json
from reflexion_gym.models.faults import may_work_later, would_stop_every_call
from reflexion_gym.plumbing.files.journal import Journal, encode_line, read_journal
from reflexion_gym.plumbing.files.locations import is_a_url

StorePath = str | os.PathLike[str]

_FORMAT = 1
_HEADER = {"reflexion_gym_store": _FORMAT}
_LOCK_SECONDS = 60
_LONGEST_HEADER = 200
_MOST_FAILURES = 2
_MOST_NOTES_UNASKED = 200
_TOO_MANY_NOTES = (
    "The strategy {} is new to this store, and gets notes only on its latest {} trials. For more, move the store with "
    "`reflexion-gym memory import`, and run `memory write-notes --backlog N`."
)
_WROTE_REFLECTIONS = re.compile(r"reflexion(-\d+)?")  # for notes that do not say whether they are one


class TrialStore:
    """One user's hold on a store. `loaded` is all that it held at the start.

    `task_key(task_id)` says what that id stands for here, so that another env's task of the same id is not taken
    for it. It gives `None` for a task whose chain is not to be continued.
    """

    def __init__(self, path: StorePath, task_key: Callable[[str], str | None] | None = None) -> None:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise ConfigError(f'store must be the path of a file, such as "memory.jsonl", not {path!r:.80}.')
        if is_a_url(os.fspath(path)):  # It is not repeated, as it may hold a password.
            raise ConfigError("store takes a file, and this is a URL. For a database, pass MemoryStore(URL).")
        self._path = Path(path).expanduser().resolve()
        self._task_key = task_key
        self.stream = text_hash(str(self._path))
        with self._opened() as file:
            self.loaded = file.log.so_far()
            self.chains = [
                file.chain(trial_id)
                for (task_id, key), trial_id in (file.latest.items() if task_key else ())
                if key and key == self._key_of(task_id)
            ]

    def add_trial(self, trial: Trial) -> LoggedTrial:
        with self._opened() as file:
            if trial.parent and trial.parent not in file.by_id:
                raise DataError(f"{self._path} was replaced or emptied while in use. Start again to go on with it.")
            if trial.id in file.by_id:  # A wrapper was copied in the middle of this trial.
                trial = replace(trial, id=new_trial_id())
            file.append(_trial_row(trial, self._key_of(trial.task_id)))
            entry = file.by_id[trial.id]
            entry.trial = trial  # JSON would have changed the types in its context.
            return entry

    def write_note(self, subject: LoggedTrial, strategy: str, write: Callable[[], Note], *, is_shared: bool) -> Note:
        """Callers take turns at notes that all of them read, so each is paid for once."""
        trial_id = subject.trial.id
        if not is_shared:
            return self._add_note(write())
        if strategy in subject.notes:
            return subject.notes[strategy]
        with _file_at(self._path, os.getpid()).turn_to_write_notes():
            with self._opened() as file:
                known = file.note_that_stands(trial_id, strategy)
            return known or self._written_or_set_aside(trial_id, strategy, write)

    def _written_or_set_aside(self, trial_id: str, strategy: str, write: Callable[[], Note]) -> Note:
        """Returns an empty note in the place of one that cannot be written, as it would block every later call."""
        try:
            return self._add_note(write())
        except Exception as error:
            if would_stop_every_call(error):
                raise
            with self._opened() as file:
                file.append({"on": None, "failed_on": trial_id, "strategy": strategy})
                if may_work_later(error) and file.failures[trial_id, strategy] < _MOST_FAILURES:
                    raise
            message = f"The note of {strategy} on the trial {trial_id} is set aside, as it failed: {error}"
            warnings.warn(redact(message), ReflexionWarning, stacklevel=1)
            return self._add_note(Note(trial_id, strategy, "", is_closing=True))

    def _add_note(self, note: Note) -> Note:
        with self._opened() as file:
            subject = file.by_id.get(note.trial_id)
            if subject is None:
                return note
            if note.strategy not in subject.notes:
                row = {"on": note.trial_id, "strategy": note.strategy, "note": note.text}
                file.append({**row, "reflection": note.is_reflection})
            return subject.notes[note.strategy]

    def _key_of(self, task_id: str) -> str | None:
        return self._task_key(task_id) if self._task_key else None

    def _opened(self) -> contextlib.AbstractContextManager[_StoreFile]:
        return _file_at(self._path, os.getpid()).opened()


def trials_in_file(path: Path) -> list[LoggedTrial]:
    """Returns all that a store holds, without writing to it or beside it."""
    file = _StoreFile(path)
    file._require_a_store()
    file._catch_up()
    return file.log.entries


def _trial_row(trial: Trial, key: str | None) -> JsonObject:
    """Returns the trial's line. What earlier releases do not know stands outside `trial`, so they can still read it."""
    fields = trial_to_json(trial)
    row = {"id": fields.pop("id"), "previous": fields.pop("parent"), "key": key, "started": fields.pop("started")}
    items = [recall.pop("items", []) for recall in fields["recalls"]]
    return {**row, "trial": fields, **({"items": items} if any(items) else {})}


def _trial_in(row: JsonObject) -> Trial:
    fields = {**row["trial"], "id": row["id"], "parent": row["previous"], "started": row.get("started")}
    for recall, items in zip(fields.get("recalls", ()), row.get("items", ()), strict=False):
        recall["items"] = items
    return Trial(**trial_fields(fields))


class _StoreFile:
    """The part of a store that this process has read. Each use reads only what has been added since."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._threads = threading.Lock()
        self._noting = threading.Lock()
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

    @contextlib.contextmanager
    def turn_to_write_notes(self) -> Iterator[None]:
        with self._noting, filelock.FileLock(f"{self._path}.notes.lock"):
            yield

    def note_that_stands(self, trial_id: str, strategy: str) -> Note | None:
        """Returns the note, or an empty one if none is to be written. `None` means that it is due."""
        subject, empty = self.by_id.get(trial_id), Note(trial_id, strategy, "", is_closing=True)
        if subject is None or strategy in subject.notes:
            return subject.notes[strategy] if subject else empty
        # A user has deleted it if it was once recalled. Older lines do not say that, but their notes came in order.
        position = self._positions[trial_id]
        was_passed_over = subject.trial.started is None and position < self._last_noted.get(strategy, 0)
        if was_passed_over or (trial_id, strategy) in self._recalled:
            return empty
        if position < len(self.log.entries) - _MOST_NOTES_UNASKED:
            warnings.warn(_TOO_MANY_NOTES.format(strategy, _MOST_NOTES_UNASKED), ReflexionWarning, stacklevel=1)
            return empty
        return None

    def append(self, row: JsonObject) -> None:
        self._journal.append(row)
        self._catch_up()

    def chain(self, trial_id: str | None) -> list[LoggedTrial]:
        """Returns the trial and those that it retries, oldest first."""
        chain = []
        while trial_id in self.by_id:
            chain.append(self.by_id[trial_id])
            trial_id = chain[-1].trial.parent
        return chain[::-1]

    def _forget(self) -> None:
        self.log = TrialLog()
        self.by_id: dict[str | None, LoggedTrial] = {}
        self.latest: dict[tuple[str, str | None], str] = {}  # the id of a chain's last trial, by task id and key
        self.failures = Counter[tuple[str, str]]()  # by trial and strategy
        self._positions: dict[str, int] = {}  # by trial
        self._last_noted: dict[str, int] = {}  # the position, by strategy
        self._recalled: set[tuple[str, str]] = set()  # the trials that an item came from, each with its strategy
        # The last record that was read: where it begins and ends, and its bytes.
        self._last = 0
        self._end = 0
        self._tail = b""

    def _require_a_store(self) -> None:
        """Raises unless the file is a store or new. It comes before any write, as the file may be a user's own."""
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
        """Returns the last record that was read. Its id tells this file from one that took its place."""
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

    def _take(self, row: JsonObject) -> None:
        if "trial" in row:
            self._take_trial(_trial_in(row), row["key"])
        elif "failed_on" in row:
            self.failures[row["failed_on"], row["strategy"]] += 1
        elif "reflexion_gym_store" not in row and row["on"] in self.by_id:
            is_reflection = row.get("reflection", bool(_WROTE_REFLECTIONS.fullmatch(row["strategy"])))
            self.by_id[row["on"]].add_note(Note(row["on"], row["strategy"], str(row["note"]), is_reflection))
            self._last_noted[row["strategy"]] = max(
                self._positions[row["on"]], self._last_noted.get(row["strategy"], 0)
            )

    def _take_trial(self, trial: Trial, key: str | None) -> None:
        if trial.id in self.by_id:
            raise ValueError("a trial is there twice")
        if trial.parent not in self.by_id:  # A user has deleted its line.
            trial = replace(trial, parent=None)
        self.by_id[trial.id] = entry = logged(trial, self.by_id.get(trial.parent))
        self._positions[trial.id] = len(self.log.entries)
        self._recalled.update(
            (origin, recall.strategy) for recall in trial.recalls for item in recall.items for origin in item.origins
        )
        self.log.entries.append(entry)
        # A chain that lacks a line is still remembered, but not continued.
        if len(self.chain(trial.id)) == trial.number:
            self.latest[trial.task_id, key] = trial.id


@functools.lru_cache(maxsize=16)
def _file_at(path: Path, process: int) -> _StoreFile:
    """Returns this process's view of the file. A forked child may have inherited a lock, and so gets its own."""
    return _StoreFile(path)
