"""Opening a store: all that may have to happen before its first call."""

from __future__ import annotations

import os
import warnings

from reflexion_gym.core.errors import ReflexionWarning, ServiceError
from reflexion_gym.memory import jsonl, sharing, terms, votes
from reflexion_gym.memory.database import Connection, Database, NotADatabase
from reflexion_gym.memory.rows import locked, trial_row
from reflexion_gym.memory.schema import EVERYONE, WITHOUT_NOTES


def opened(location: str | os.PathLike[str], review: str | None, review_if_new: str) -> Database:
    """Returns the store's database. A `review` replaces the setting that it has."""
    database = _database_at(location, review_if_new)
    with database.reading() as db:
        about = db.first("SELECT review, needs_indexing FROM memory_store")
    if about.needs_indexing:
        with database.writing(alone=True) as db:
            _index_anew(db)
    if review not in (None, about.review):
        with database.writing(alone=True) as db:
            sharing.set_review(db, str(review))
    try:
        database.erase_what_was_deleted(patience=0)
    except ServiceError as error:
        warnings.warn(str(error), ReflexionWarning, stacklevel=3)
    return database


def _database_at(location: str | os.PathLike[str], review_if_new: str) -> Database:
    try:
        return Database(location, review_if_new)
    except NotADatabase as error:
        path = error.path
    jsonl.migrate(path)
    return Database(location)


def _index_anew(db: Connection) -> None:
    """Does the part of the migration from format 1 that SQL cannot: it finds twins, counts votes, and files words."""
    if not db.run("UPDATE memory_store SET needs_indexing = 0 WHERE needs_indexing = 1"):
        return  # Another process was first.
    db.run("DELETE FROM memory_terms")
    for (trial_id,) in db.all("SELECT id FROM memory_trials ORDER BY namespace, number"):
        twin = terms.twin_of(trial_row(db, trial_id).body)
        db.run("UPDATE memory_trials SET twin = :twin WHERE id = :id", twin=twin, id=trial_id)
        if (row := trial_row(db, trial_id)).passed is None:
            continue
        sql = "SELECT strategy FROM memory_entries WHERE trial = :id AND audience = :everyone"
        if shared := {entry.strategy for entry in db.all(sql, id=trial_id, everyone=EVERYONE)}:
            terms.add(db, row, EVERYONE, replaces_its_twin=WITHOUT_NOTES in shared)
        votes.count_own_answer(db, locked(db, row.namespace), row)
