"""Namespaces and trials as the database holds them."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from reflexion_gym.core.errors import ConfigError
from reflexion_gym.core.naming import json_stand_in
from reflexion_gym.core.trial import MemoryItem, Recall, Trial
from reflexion_gym.core.trial_json import JsonObject, trial_fields, trial_to_json
from reflexion_gym.memory.database import Connection

DEFAULT_NAMESPACE = "default"

_MOST_IN_A_LIST = 500  # Older SQLite takes 999 values in a statement.
_STORED_APART = ("recalls", "verdict", "closing_notes")


class Namespace(NamedTuple):
    """`counter` numbers its trials and entries. `changes` counts how often entries were taken out, for any reason."""

    id: str
    counter: int
    changes: int
    deletions: int
    stream: str | None  # the `past.stream` that it had as a JSONL file
    review: str  # the store's setting
    store_deletions: int  # in all namespaces


def namespace_id(name: object) -> str:
    if not isinstance(name, str) or not name:
        raise ConfigError(f'namespace must be a name, such as "acme", not {name!r:.60}.')
    return hashlib.sha256(json.dumps(name).encode()).hexdigest()[:32]


def namespace_now(db: Connection, key: str) -> Namespace:
    row = db.first(
        """SELECT COALESCE(n.counter, 0), COALESCE(n.changes, 0), COALESCE(n.deletions, 0), n.stream, s.review,
        s.deletions FROM memory_store s LEFT JOIN memory_namespaces n ON n.id = :id""",
        id=key,
    )
    return Namespace(key, *row)


def locked(db: Connection, key: str) -> Namespace:
    """Makes other writers of the namespace wait until this transaction ends. Its `counter` is a new number."""
    db.run(
        """INSERT INTO memory_namespaces (id, counter) VALUES (:id, 1)
        ON CONFLICT (id) DO UPDATE SET counter = memory_namespaces.counter + 1""",
        id=key,
    )
    return namespace_now(db, key)


def locked_trial(db: Connection, trial_id: str) -> tuple[Namespace, Any] | None:
    """Returns a trial's namespace, locked, and its row as it is from then on."""
    found = db.first("SELECT namespace FROM memory_trials WHERE id = :id", id=encodable(trial_id))
    namespace = found and locked(db, found.namespace)
    row = found and trial_row(db, trial_id)
    return (namespace, row) if row else None


def trial_row(db: Connection, trial_id: str) -> Any:
    return db.first("SELECT * FROM memory_trials WHERE id = :id", id=trial_id)


def trials_in_order(db: Connection, namespace: str, owner: str | None = None) -> Iterator[Any]:
    """Yields the rows of the namespace's trials, or of one owner's, without holding all at once."""
    sql = f"""SELECT * FROM memory_trials WHERE namespace = :id {"AND owner = :owner" if owner else ""}
        AND number > :last ORDER BY number LIMIT {_MOST_IN_A_LIST}"""
    last = 0
    while rows := db.all(sql, id=namespace, owner=owner, last=last):
        yield from rows
        last = rows[-1].number


def next_place(db: Connection, namespace: Namespace) -> int:
    """Returns a number that no entry of the locked namespace has."""
    return locked(db, namespace.id).counter


def encodable(given_id: object) -> str:
    """Returns an id that a caller gave in a form that can be looked up, though it may then match nothing."""
    if not isinstance(given_id, str):
        raise ConfigError(f"An id must be a str, not {type(given_id).__name__}.")
    return given_id.encode(errors="replace").decode().replace("\0", "?")


def body_of(trial: Trial) -> str:
    """Returns the trial as JSON. Of its memory that has only what follows the recalls, which are stored apart."""
    fields = {name: value for name, value in trial_to_json(trial).items() if name not in _STORED_APART}
    fields["memory"] = trial.memory.removeprefix(_joined(trial.recalls))
    return json.dumps(fields, default=json_stand_in)


def recalls_as_json(recalls: Iterable[Recall]) -> str:
    return json.dumps([[each.strategy, each.memory, each.items, each.note, each.keep_steps] for each in recalls])


def recalls_in(stored: str) -> tuple[Recall, ...]:
    return tuple(_recall_of(*each) for each in json.loads(stored))


def _recall_of(strategy: str, memory: str, items: list[Any], note: str = "", keep_steps: int = 0) -> Recall:
    """Format 1 kept only the first three."""
    return Recall(strategy, note, memory, tuple(MemoryItem(text, tuple(ids)) for text, ids in items), keep_steps)


def trial_in(row: Any) -> Trial:
    fields: JsonObject = trial_fields(json.loads(row.body) | {"verdict": row.verdict and json.loads(row.verdict)})
    recalls = recalls_in(row.recalls)
    fields |= {"recalls": recalls, "memory": _joined(recalls) + fields.get("memory", "")}
    return Trial(**fields)


def _joined(recalls: Iterable[Recall]) -> str:
    return "".join(f"{each.memory}\n\n" for each in recalls if each.memory)


def in_batches(values: Iterable[Any]) -> Sequence[list[Any]]:
    listed = list(values)
    return [listed[start : start + _MOST_IN_A_LIST] for start in range(0, len(listed), _MOST_IN_A_LIST)]
