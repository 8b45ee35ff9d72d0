"""Who may read an entry. What one user wrote reaches another only through this module."""

from __future__ import annotations

import json
from collections.abc import Collection
from typing import Any

from reflexion_gym.memory import folds, terms, votes
from reflexion_gym.memory.database import Connection
from reflexion_gym.memory.rows import Namespace, in_batches, locked, next_place, trial_row
from reflexion_gym.memory.schema import (
    ALL_READ,
    APPROVED,
    EVERYONE,
    NOBODY_READS,
    OFF,
    ONE_USER,
    OWNER_READS,
    PENDING,
    READY,
    WITHOUT_NOTES,
)
from reflexion_gym.memory.users import FIRST_NAMED_USER, THE_ONE_USER

_HAS_TEXT = """(strategy = '' OR note <> '""')"""


def admit_trial(db: Connection, namespace: Namespace, row: Any) -> None:
    """Gives a trial that has just been judged its place, for its owner or for everyone."""
    if row.readers == NOBODY_READS:
        return
    state, audience = _standing(namespace, row)
    _place(db, row, WITHOUT_NOTES, state, audience, namespace.counter)
    _set_readers(db, row.id, ALL_READ if audience == EVERYONE else OWNER_READS)
    terms.add(db, row, audience)


def admit_note(db: Connection, namespace: Namespace, row: Any, strategy: str, text: str) -> None:
    """Gives a note that has just been stored its place. An empty one needs no approval, and goes with its trial."""
    state, audience = _standing(namespace, row)
    if not text:
        state, audience = READY, EVERYONE if row.readers in (APPROVED, ALL_READ) else row.owner
    _place(db, row, strategy, state, audience, namespace.counter)
    if text and audience == EVERYONE:
        _mark_as_shared(db, row.id)


def approve(db: Connection, namespace: Namespace, row: Any, entry: Any) -> None:
    """Lets everyone read a pending entry. To approve a note does not approve the trial that it was written on."""
    moved = [entry]
    if entry.strategy == WITHOUT_NOTES:
        moved += db.all(
            f"SELECT * FROM memory_entries WHERE trial = :id AND audience <> '' AND place > 0 AND NOT {_HAS_TEXT}",
            id=row.id,
        )
        _set_readers(db, row.id, APPROVED)
        terms.add(db, row, EVERYONE)
    else:
        _mark_as_shared(db, row.id)
        terms.add(db, row, EVERYONE, replaces_its_twin=False)
    for each in moved:
        _place(db, row, each.strategy, READY, EVERYONE, namespace.counter)
    if entry.strategy != WITHOUT_NOTES and entry.audience:
        moved += _move_later_notes_behind(db, namespace, row, entry)
    folds.drop_readers_of(db, namespace.id, moved)
    votes.apply_to_a_shared_trial(db, row)


def set_review(db: Connection, review: str) -> None:
    """Changes the store's setting. The caller writes alone. What has reached everyone stays with them."""
    before = db.first("SELECT review FROM memory_store").review
    db.run("UPDATE memory_store SET review = :review", review=review)
    if review == OFF:
        _share_what_waits_by_default(db)
    elif before == ONE_USER:
        sql = f"UPDATE memory_entries SET state = :pending WHERE audience = :user AND state = :ready AND {_HAS_TEXT}"
        db.run(sql, pending=PENDING, ready=READY, user=THE_ONE_USER)


def only_for(db: Connection, reader: str, strategies: list[str], trials: Collection[str]) -> set[str]:
    """Returns those of the trials that have an entry which only this reader sees."""
    sql = "SELECT trial, strategy, audience FROM memory_entries WHERE trial IN :ids"
    entries = (entry for batch in in_batches(trials) for entry in db.all(sql, ids=batch))
    return {entry.trial for entry in entries if entry.audience == reader and entry.strategy in strategies}


def holds_trials_without_a_user(db: Connection, namespace: str) -> bool:
    """Returns whether there are judged trials that wait for review, and belong to no named user."""
    return bool(
        db.first(
            """SELECT 1 FROM memory_entries WHERE namespace = :id AND strategy = :strategy AND retired_by IS NULL
            AND audience > :everyone AND audience < :named AND place > 0 LIMIT 1""",
            id=namespace,
            strategy=WITHOUT_NOTES,
            everyone=EVERYONE,
            named=FIRST_NAMED_USER,
        )
    )


def _standing(namespace: Namespace, row: Any) -> tuple[str, str]:
    """Returns the state and the audience of a new text of this trial."""
    if namespace.review == OFF and not row.needs_review:
        return READY, EVERYONE
    has_one_user = namespace.review == ONE_USER and row.owner == THE_ONE_USER
    return READY if has_one_user else PENDING, row.owner


def _place(db: Connection, row: Any, strategy: str, state: str, audience: str, place: int) -> None:
    db.run(
        """INSERT INTO memory_entries (trial, strategy, namespace, number, state, place, audience, task)
        VALUES (:trial, :strategy, :namespace, :number, :state, :place, :audience, :task)
        ON CONFLICT (trial, strategy) DO UPDATE
        SET state = :state, place = :place, audience = :audience, task = :task, retired_by = NULL, was_judged = 0""",
        trial=row.id,
        strategy=strategy,
        namespace=row.namespace,
        number=row.number,
        state=state,
        place=place,
        audience=audience,
        task=row.task,
    )


def _move_later_notes_behind(db: Connection, namespace: Namespace, row: Any, entry: Any) -> list[Any]:
    """A note may edit an earlier one of its owner's. If it was approved first, it must still be read second."""
    edits = {f"- {line[2:]}" for line in json.loads(entry.note).splitlines()}
    moved = []
    for later in db.all(
        """SELECT e.* FROM memory_trials t CROSS JOIN memory_entries e
        WHERE t.owner = :owner AND t.namespace = :namespace AND t.number > :number
        AND e.trial = t.id AND e.strategy = :strategy AND e.audience = '' AND e.place > 0 AND e.note <> '""'
        ORDER BY t.number""",
        owner=row.owner,
        namespace=namespace.id,
        number=row.number,
        strategy=entry.strategy,
    ):
        if not edits.isdisjoint(lines := json.loads(later.note).splitlines()):
            edits |= {f"- {line[2:]}" for line in lines}
            sql = "UPDATE memory_entries SET place = :place WHERE trial = :trial AND strategy = :strategy"
            db.run(sql, place=next_place(db, namespace), trial=later.trial, strategy=later.strategy)
            moved.append(later)
    return moved


def _set_readers(db: Connection, trial_id: str, readers: str) -> None:
    db.run("UPDATE memory_trials SET readers = :readers WHERE id = :id", readers=readers, id=trial_id)
    if readers != OWNER_READS:
        _mark_as_shared(db, trial_id)


def _mark_as_shared(db: Connection, trial_id: str) -> None:
    db.run("UPDATE memory_trials SET was_shared = 1 WHERE id = :id", id=trial_id)


def _share_what_waits_by_default(db: Connection) -> None:
    """The entries keep their places, so the past is what it would have been without review."""
    waits = "audience <> '' AND place > 0 AND trial IN (SELECT id FROM memory_trials WHERE needs_review = 0)"
    entries = db.all(f"SELECT trial, strategy, namespace FROM memory_entries WHERE {waits} ORDER BY number")
    db.run(f"UPDATE memory_entries SET state = :ready, audience = '' WHERE {waits}", ready=READY)
    for namespace in {entry.namespace for entry in entries}:
        folds.drop_from(db, locked(db, namespace).id, 0)
    for entry in entries:
        if entry.strategy == WITHOUT_NOTES:
            _set_readers(db, entry.trial, ALL_READ)
            terms.add(db, row := trial_row(db, entry.trial), EVERYONE)
            votes.apply_to_a_shared_trial(db, row)
        else:
            _mark_as_shared(db, entry.trial)
