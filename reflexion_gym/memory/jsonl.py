"""The JSONL stores of release 0.1: reading one into a database. docs/run-format.md describes their lines."""

from __future__ import annotations

import contextlib
import datetime
import itertools
import json
import os
import re
import shutil
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import filelock

from reflexion_gym.core.errors import DataError, DataNotFoundError, ReflexionWarning
from reflexion_gym.core.log import LoggedTrial, Note, logged
from reflexion_gym.core.naming import text_hash
from reflexion_gym.core.trial import Trial, changed
from reflexion_gym.core.trial_json import JsonObject, trial_fields
from reflexion_gym.memory import chains, deleting, recording
from reflexion_gym.memory.database import Connection, Database, holds_other_data
from reflexion_gym.memory.rows import DEFAULT_NAMESPACE, in_batches, locked_trial, namespace_id
from reflexion_gym.memory.schema import ONE_USER
from reflexion_gym.memory.users import THE_ONE_USER
from reflexion_gym.plumbing.files.journal import encode_line, read_journal

_FORMAT = 1
_FORMAT_KEY = "reflexion_gym_store"
_LONGEST_HEADER = 200
_LOCK_SECONDS = 600
_WROTE_REFLECTIONS = re.compile(r"reflexion(-\d+)?")  # for notes that do not say whether they are one


def migrate(path: Path) -> None:
    """Puts an SQLite store in the place of a JSONL one, and keeps the original beside it. It is all or nothing."""
    try:
        with filelock.FileLock(f"{path}.lock", timeout=_LOCK_SECONDS):  # the lock that the file's writers take
            if holds_other_data(path):  # Another process may have been first.
                original = _replace_by_a_database(path)
                message = f"{path} is now an SQLite store. The original is kept as {original}, which you may delete."
                warnings.warn(message, ReflexionWarning, stacklevel=1)
    except OSError as error:
        raise DataError(
            f"Cannot turn {path} into an SQLite store ({error}). It is unchanged. Mend that, or use a copy of it."
        ) from None


def import_file(path: Path, database: Database, namespace: str) -> tuple[int, int]:
    """Returns how many trials and notes it added. The file is left as it is, and a second import adds only the new."""
    if not path.is_file():
        raise DataNotFoundError(f"{path} does not exist. Give the JSONL file that store= wrote.")

    def own_id(trial_id: str) -> str:
        """One file can seed several namespaces."""
        return text_hash(f"{namespace_id(namespace)}/{trial_id}") + text_hash(trial_id)

    return _File(path).add_to(database, namespace, own_id)


def _replace_by_a_database(path: Path) -> Path:
    file = _File(path)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}-") as folder:
        new, copy = Path(folder, "new"), Path(folder, "copy")
        with contextlib.closing(Database(new, ONE_USER)) as database:
            file.add_to(database, DEFAULT_NAMESPACE, str)
            with database.writing() as db:  # A strategy may have filed memory of its own under this id.
                db.run("UPDATE memory_namespaces SET stream = :stream", stream=text_hash(str(path)))
        shutil.copymode(path, new)
        shutil.copy2(path, copy)
        with open(copy, "rb") as written:
            os.fsync(written.fileno())
        names = (f"{path.name}.original{f'-{number}' if number > 1 else ''}" for number in itertools.count(1))
        original = next(each for each in map(path.with_name, names) if not each.exists())
        copy.replace(original)
        new.replace(path)
    return original


class _File:
    """All that a JSONL store holds. Users may have deleted lines of it, and a crash may have torn the last."""

    def __init__(self, path: Path) -> None:
        _require_a_store(path)
        self._changed = path.stat().st_mtime
        self._trials: dict[str, LoggedTrial] = {}
        self._task_keys: dict[str, str | None] = {}  # by trial
        for _ in read_journal(path, self._take):
            pass
        self._had_notes = self._writers_of_notes()

    def add_to(self, database: Database, namespace: str, new_id: Callable[[str], str]) -> tuple[int, int]:
        trials = notes = 0
        for batch in in_batches(self._trials.values()):
            with database.writing() as db:
                for entry in batch:
                    trial = _with_ids(entry.trial, new_id)
                    trials += self._add_trial(db, trial, namespace, self._task_keys[entry.trial.id])
                    notes += sum(
                        recording.add_note(db, note._replace(trial_id=trial.id)) for note in entry.notes.values()
                    )
                    for strategy in self._had_notes[entry.trial.id] - entry.notes.keys():  # A user deleted the line.
                        _never_write_again(db, trial.id, strategy)
        return trials, notes

    def _add_trial(self, db: Connection, trial: Trial, namespace: str, key: str | None) -> bool:
        task_key = chains.task_key(trial.task_id, key)
        created = _time_of(trial) or self._changed
        given = recording.Circumstances(namespace, THE_ONE_USER, {}, created=created, task_key=task_key, votes=False)
        return recording.add_trial(db, trial, trial.recalls, given)

    def _take(self, row: JsonObject) -> None:
        if "trial" in row:
            self._take_trial(row)
        elif _FORMAT_KEY not in row and row["on"] in self._trials:  # A failed note is on no trial.
            is_reflection = row.get("reflection", bool(_WROTE_REFLECTIONS.fullmatch(row["strategy"])))
            self._trials[row["on"]].add_note(Note(row["on"], row["strategy"], str(row["note"]), is_reflection))

    def _take_trial(self, row: JsonObject) -> None:
        if row["id"] in self._trials:
            raise ValueError("a trial is there twice")
        parent = self._trials.get(row["previous"])
        fields = {**row["trial"], "id": row["id"], "parent": parent and parent.trial.id, "started": row.get("started")}
        for recall, items in zip(fields.get("recalls", ()), row.get("items", ()), strict=False):
            recall["items"] = items
        self._trials[row["id"]] = logged(Trial(**trial_fields(fields)), parent)
        self._task_keys[row["id"]] = row["key"]

    def _writers_of_notes(self) -> dict[str, set[str]]:
        """Returns, by trial, the strategies that must once have had a note on it, if they write any."""
        had_notes: dict[str, set[str]] = defaultdict(set)
        later_writers: set[str] = set()
        for entry in reversed(self._trials.values()):
            for recall in entry.trial.recalls:
                for origin in (origin for item in recall.items for origin in item.origins):
                    had_notes[origin].add(recall.strategy)
            if entry.trial.started is None:  # The earliest lines name no origins, but their notes came in order.
                had_notes[entry.trial.id] |= later_writers
            later_writers |= {note.strategy for note in entry.notes.values() if not note.is_reflection}
        return had_notes


def _never_write_again(db: Connection, trial_id: str, strategy: str) -> None:
    if found := locked_trial(db, trial_id):
        deleting.rule_out(db, found[1], strategy)


def _require_a_store(path: Path) -> None:
    with open(path, "rb") as file:
        first, version = file.readline(_LONGEST_HEADER), None
    with contextlib.suppress(ValueError, LookupError, TypeError):
        version = json.loads(first)[_FORMAT_KEY]
    if isinstance(version, int) and version > _FORMAT:
        raise DataError(f"{path} has format {version}, and this version reads {_FORMAT}. Upgrade reflexion_gym.")
    if first.startswith(b"SQLite format"):
        raise DataError(f"{path} is an SQLite store already. If it was a JSONL file, that is {path}.original.")
    is_torn = encode_line({_FORMAT_KEY: _FORMAT}).startswith(first)
    if not is_torn and (version != _FORMAT or b"\0" in first):
        raise DataError(f"{path} is not a store. Give the path of one, or of a new file.")


def _with_ids(trial: Trial, new_id: Callable[[str], str]) -> Trial:
    recalls = tuple(
        replace(each, items=tuple(item._replace(origins=tuple(map(new_id, item.origins))) for item in each.items))
        for each in trial.recalls
    )
    return changed(trial, id=new_id(trial.id), parent=trial.parent and new_id(trial.parent), recalls=recalls)


def _time_of(trial: Trial) -> float | None:
    with contextlib.suppress(ValueError):
        return datetime.datetime.fromisoformat(trial.started or "").timestamp()
    return None
