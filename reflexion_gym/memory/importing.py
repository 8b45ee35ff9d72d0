"""Moving a file that `store=` wrote into a `MemoryStore`."""

from __future__ import annotations

import contextlib
import datetime
import json
from dataclasses import replace
from pathlib import Path

from reflexion_gym.core.errors import DataNotFoundError
from reflexion_gym.core.log import LoggedTrial
from reflexion_gym.core.naming import text_hash
from reflexion_gym.core.trial import Trial, blinded, changed
from reflexion_gym.memory import recording
from reflexion_gym.memory.database import Connection
from reflexion_gym.memory.rows import in_batches, locked_trial, namespace_id
from reflexion_gym.memory.schema import READY
from reflexion_gym.memory.store import MemoryStore
from reflexion_gym.memory.trial_store import trials_in_file


def import_file(path: Path, store: MemoryStore, namespace: str) -> tuple[int, int]:
    """Returns how many trials and notes it added. The file is left as it is, and a second import adds only the new."""
    if not path.is_file():
        raise DataNotFoundError(f"{path} does not exist. Give the file that store= named.")
    trials = notes = 0
    for batch in in_batches(trials_in_file(path)):
        with store._database.writing() as db:
            for entry in batch:
                trial = _in_namespace(entry.trial, namespace)
                given = recording.Circumstances(namespace, {}, created=_time_of(trial) or path.stat().st_mtime)
                trials += recording.add_trial(db, trial, trial.recalls, given)
                notes += _add_verdict_and_notes(db, trial, entry)
    return trials, notes


def _in_namespace(trial: Trial, namespace: str) -> Trial:
    """Returns the trial with ids of its own, so that one file can seed several namespaces."""

    def renamed(trial_id: str) -> str:
        return text_hash(f"{namespace_id(namespace)}/{trial_id}") + text_hash(trial_id)

    recalls = tuple(
        replace(each, items=tuple(item._replace(origins=tuple(map(renamed, item.origins))) for item in each.items))
        for each in trial.recalls
    )
    return changed(blinded(trial), id=renamed(trial.id), parent=trial.parent and renamed(trial.parent), recalls=recalls)


def _add_verdict_and_notes(db: Connection, trial: Trial, entry: LoggedTrial) -> int:
    found = locked_trial(db, trial.id)
    assert found and trial.verdict
    namespace, row = found
    if row.verdict is None:
        recording.give_verdict(db, namespace, row, trial.verdict)
    return sum(
        db.run(
            """INSERT INTO memory_entries (trial, strategy, namespace, number, state, place, note, is_reflection)
            VALUES (:trial, :strategy, :namespace, :number, :state, :place, :note, :reflection)
            ON CONFLICT DO NOTHING""",
            trial=trial.id,
            strategy=note.strategy,
            namespace=namespace.id,
            number=row.number,
            state=READY,
            place=namespace.counter,
            note=json.dumps(note.text),
            reflection=int(note.is_reflection),
        )
        for note in entry.notes.values()
    )


def _time_of(trial: Trial) -> float | None:
    with contextlib.suppress(ValueError):
        return datetime.datetime.fromisoformat(trial.started or "").timestamp()
    return None
