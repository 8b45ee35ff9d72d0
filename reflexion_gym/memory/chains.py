"""Finding the trials with which a new wrapper goes on. A chain is one task's trials, each a retry of the last."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator

from reflexion_gym.core.log import LoggedTrial, Note
from reflexion_gym.core.naming import text_hash
from reflexion_gym.memory.database import Connection
from reflexion_gym.memory.rows import Namespace, trial_in, trial_row
from reflexion_gym.memory.schema import ALL_READ, OFF, PENDING, READY, WITHOUT_NOTES
from reflexion_gym.memory.users import FIRST_NAMED_USER

# Says what a task's id stands for in the wrapper's env, so that another env's task of that id is not taken for it.
# It gives `None` for an id that the env does not have.
TaskContent = Callable[[str], str | None]


def task_key(task_id: str, content: str | None) -> str | None:
    """Returns the key under which a task's trials are filed."""
    return content and text_hash(json.dumps([task_id, content]))


def latest_chains(
    db: Connection, namespace: Namespace, owner: str | None, content_of: TaskContent
) -> Iterator[list[LoggedTrial]]:
    """Yields the owner's latest chain of each of the env's tasks, in the order in which the tasks were begun.

    A stranger has no owner, and goes on only with what all may read of those who have no name either.
    """
    if owner is None and namespace.review != OFF:
        return
    whose = "owner = :owner" if owner else "owner < :named AND readers = :all"
    rows = db.all(
        f"""SELECT t.id, t.task_key, t.body FROM memory_trials t JOIN (
            SELECT MIN(number) AS first, MAX(number) AS last FROM memory_trials
            WHERE namespace = :id AND task_key IS NOT NULL AND {whose} GROUP BY task_key
        ) tasks ON t.namespace = :id AND t.number = tasks.last ORDER BY tasks.first""",
        id=namespace.id,
        owner=owner,
        named=FIRST_NAMED_USER,
        all=ALL_READ,
    )
    for row in rows:
        task_id = json.loads(row.body)["task_id"]
        if row.task_key == task_key(task_id, content_of(task_id)):
            chain = list(_back_from(db, row.id))[::-1]
            if chain and len(chain) == chain[-1].trial.number:  # One that lacks a trial cannot go on.
                yield chain


def notes_on(db: Connection, trial_ids: list[str]) -> list[Note]:
    rows = db.all(
        "SELECT trial, strategy, state, note, is_reflection FROM memory_entries WHERE trial IN :ids", ids=trial_ids
    )
    return [
        Note(row.trial, row.strategy, json.loads(row.note), bool(row.is_reflection))
        for row in rows
        if row.strategy != WITHOUT_NOTES and row.state in (READY, PENDING)
    ]


def _back_from(db: Connection, trial_id: str | None) -> Iterator[LoggedTrial]:
    while trial_id and (row := trial_row(db, trial_id)):
        entry = LoggedTrial(trial_in(row))
        for note in notes_on(db, [trial_id]):
            entry.add_note(note)
        yield entry
        trial_id = entry.trial.parent
