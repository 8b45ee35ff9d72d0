"""Finding the trials with which a new wrapper goes on. A chain is one task's trials, each a retry of the last."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator

from reflexion_gym.core.log import LoggedTrial, Note
from reflexion_gym.core.naming import text_hash
from reflexion_gym.memory.database import Connection
from reflexion_gym.memory.rows import trial_in
from reflexion_gym.memory.schema import PENDING, READY, WITHOUT_NOTES

# Says what a task's id stands for in the wrapper's env, so that another env's task of that id is not taken for it.
# It gives `None` for an id that the env does not have.
TaskContent = Callable[[str], str | None]


def task_key(task_id: str, content: str | None) -> str | None:
    """Returns the key under which a task's trials are filed."""
    return content and text_hash(json.dumps([task_id, content]))


def latest_chains(db: Connection, namespace: str, content_of: TaskContent) -> Iterator[list[LoggedTrial]]:
    """Yields the latest chain of each of the env's tasks, in the order in which the tasks were begun."""
    rows = db.all(
        """SELECT t.id, t.task_key, t.body FROM memory_trials t JOIN (
            SELECT MIN(number) AS first, MAX(number) AS last FROM memory_trials
            WHERE namespace = :id AND task_key IS NOT NULL GROUP BY task_key
        ) tasks ON t.namespace = :id AND t.number = tasks.last ORDER BY tasks.first""",
        id=namespace,
    )
    for row in rows:
        task_id = json.loads(row.body)["task_id"]
        if row.task_key == task_key(task_id, content_of(task_id)):
            chain = list(_back_from(db, row.id))[::-1]
            if chain and len(chain) == chain[-1].trial.number:  # One that lacks a trial cannot go on.
                yield chain


def _back_from(db: Connection, trial_id: str | None) -> Iterator[LoggedTrial]:
    while trial_id and (row := db.first("SELECT * FROM memory_trials WHERE id = :id", id=trial_id)):
        entry = LoggedTrial(trial_in(row))
        notes = db.all(
            "SELECT * FROM memory_entries WHERE trial = :id AND strategy <> :none AND state IN :states",
            id=trial_id,
            none=WITHOUT_NOTES,
            states=[READY, PENDING],
        )
        for each in notes:
            entry.add_note(Note(trial_id, each.strategy, json.loads(each.note), bool(each.is_reflection)))
        yield entry
        trial_id = entry.trial.parent
