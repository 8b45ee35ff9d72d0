"""What an operator does to a store: deletion, the backlog and the summary."""

from __future__ import annotations

import datetime
import json
from collections.abc import Callable, Iterable

from reflexion_gym.core.errors import ConfigError
from reflexion_gym.loop.bound_strategy import BoundStrategy
from reflexion_gym.memory import deleting, holdout, review, users
from reflexion_gym.memory.database import Connection, Database
from reflexion_gym.memory.evidence import MemorySummary, compared
from reflexion_gym.memory.items import Item, digest_of, item_of, parts_of_entry_id, parts_of_item_id
from reflexion_gym.memory.rows import encodable, locked, locked_trial, recalls_in
from reflexion_gym.memory.schema import DUE, PENDING, READY, SET_ASIDE, WITHOUT_NOTES

# Takes a namespace's id and a reader, and returns the items that the reader can be recalled.
ItemsIn = Callable[[str, str], list[Item]]


def notes_as_items(db: Connection, namespace: str, strategy: str, reader: str) -> list[Item]:
    rows = db.all(
        """SELECT trial, note, audience FROM memory_entries WHERE namespace = :id AND strategy = :name
        AND audience IN ('', :reader) AND retired_by IS NULL AND place > 0 ORDER BY place""",
        id=namespace,
        name=strategy,
        reader=reader,
    )
    return [item_of(namespace, json.loads(row.note), [row.trial], row.audience) for row in rows]


def delete(database: Database, given: str, items_in: ItemsIn) -> None:
    with database.reading() as db:
        was_deleted = users.was_forgotten(db, [encodable(given)])
    is_a_second_try = database.erase_what_was_deleted() and was_deleted
    try:
        if parts := parts_of_item_id(given):
            _delete_item(database, given, *parts, items_in)
        else:
            _delete_trial_or_entry(database, given)
    except review.UnknownId:
        if not is_a_second_try:
            raise
    database.erase_what_was_deleted()


def _delete_trial_or_entry(database: Database, given: str) -> None:
    with database.writing(alone=True) as db:
        if parts_of_entry_id(given):
            namespace, _, entry = review.locked_entry(db, given)
            deleting.reject(db, namespace, [entry])
        elif found := locked_trial(db, given):
            deleting.delete_chains(db, found[0], [found[1].chain], for_good=True)
        else:
            raise review.UnknownId(given)
        users.note_a_deletion(db, encodable(given))


def _delete_item(database: Database, given: str, key: str, digest: str, reader: str, items_in: ItemsIn) -> None:
    def listed() -> Item | None:
        return next((each for each in items_in(key, reader) if digest_of(each.text) == digest), None)

    item, deleted = listed() or _once_shown(database, key, digest), set[Item]()
    if item is None:
        raise review.UnknownId(given)
    while item is not None and item not in deleted:  # Another trial may have left the same text.
        with database.writing(alone=True) as db:
            deleting.delete_item(db, locked(db, key), item)
            users.note_a_deletion(db, given)
        deleted.add(item)
        item = listed()


def forget(database: Database, key: str | None, owner: str | None, before: datetime.date | str | None) -> int:
    """Deletes the trials that are in the namespace, of the owner and older than the time, as far as those are given."""
    values = {"key": key, "owner": owner, "limit": None if before is None else _seconds_of(before)}
    conditions = {"key": "namespace = :key", "owner": "owner = :owner", "limit": "created < :limit"}
    chosen = " AND ".join(conditions[name] for name, value in values.items() if value is not None)
    with database.writing(alone=True) as db:
        if key and owner is None and before is None:
            count = deleting.forget_namespace(db, locked(db, key))
        else:
            chains: dict[str, list[str]] = {}
            for row in db.all(f"SELECT DISTINCT namespace, chain FROM memory_trials WHERE {chosen}", **values):
                chains.setdefault(row.namespace, []).append(row.chain)
            count = sum(deleting.delete_chains(db, locked(db, each), chains[each], for_good=False) for each in chains)
        if owner and before is None:
            holdout.make_nameless(db, key, owner)
        if count or before is None:
            users.note_a_deletion(db, users.key_to_forget(key, owner) if before is None else None)
    database.erase_what_was_deleted()
    return count


def add_to_what_is_due(
    db: Connection, strategies: Iterable[BoundStrategy], key: str | None, backlog: int, retry: bool
) -> None:
    here = "AND namespace = :namespace" if key else ""
    for strategy in strategies:
        values = {"name": strategy.name, "due": DUE, "namespace": key}
        if retry:
            sql = "UPDATE memory_entries SET state = :due, failures = 0 WHERE state = :aside AND strategy = :name"
            db.run(f"{sql} {here}", **values, aside=SET_ASIDE)
        if backlog:
            db.run(
                f"""INSERT INTO memory_entries (trial, strategy, namespace, number, state)
                SELECT id, CAST(:name AS TEXT), namespace, number, CAST(:due AS TEXT) FROM memory_trials t
                WHERE passed <= :best {here}
                AND NOT EXISTS (SELECT 1 FROM memory_entries e WHERE e.trial = t.id AND e.strategy = :name)
                ORDER BY created DESC LIMIT :backlog ON CONFLICT DO NOTHING""",
                **values,
                best=int(strategy.spans_tasks),  # A strategy for one task writes notes only on failures.
                backlog=backlog,
            )


def note_the_latest(db: Connection, namespace: str, strategy: str, count: int) -> bool:
    """Makes the strategy's notes due on the latest trials. Returns whether it is new here, and there are older ones."""
    values = {"namespace": namespace, "name": strategy, "count": count}
    is_new = not db.first(
        "SELECT 1 FROM memory_entries WHERE namespace = :namespace AND strategy = :name LIMIT 1", **values
    )
    latest = "SELECT * FROM memory_trials WHERE namespace = :namespace ORDER BY number DESC LIMIT"
    db.run(
        f"""INSERT INTO memory_entries (trial, strategy, namespace, number, state)
        SELECT id, CAST(:name AS TEXT), namespace, number, CAST(:due AS TEXT) FROM ({latest} :count) AS latest
        WHERE passed IS NOT NULL ON CONFLICT DO NOTHING""",
        **values,
        due=DUE,
    )
    return is_new and bool(db.first(f"{latest} 1 OFFSET :count", **values))


def summary(db: Connection, key: str | None) -> MemorySummary:
    here = "namespace = :key" if key else "1 = 1"
    sql = f"SELECT state, COUNT(*) FROM memory_entries WHERE {here} AND strategy <> :none GROUP BY state"
    states = dict(map(tuple, db.all(sql, key=key, none=WITHOUT_NOTES)))
    tokens = db.first(f"SELECT SUM(tokens) FROM memory_namespaces WHERE {'id = :key' if key else here}", key=key)[0]
    notes = {state: states.get(state, 0) for state in (READY, DUE, PENDING, SET_ASIDE)} | {"tokens": int(tokens or 0)}
    return MemorySummary(compared(holdout.strata(db, key)), notes=notes)


def _once_shown(database: Database, namespace: str, digest: str) -> Item | None:
    """Finds an item that a trial was shown, though the strategy no longer lists it."""
    with database.reading() as db:
        for row in db.all("SELECT DISTINCT recalls FROM memory_trials WHERE namespace = :id", id=namespace):
            for recall in recalls_in(row.recalls):
                for text, origins in recall.items or [(recall.memory, ())]:
                    if digest_of(text) == digest:
                        return item_of(namespace, text, origins)
    return None


def _seconds_of(before: object) -> float:
    """A date or a time without a zone is taken as UTC."""
    written = before.isoformat() if isinstance(before, datetime.date) else str(before).replace("Z", "+00:00")
    try:
        moment = datetime.datetime.fromisoformat(written)
    except ValueError:
        raise ConfigError(f"before must be a date such as 2026-01-31, not {before!r:.40}.") from None
    return moment.replace(tzinfo=moment.tzinfo or datetime.timezone.utc).timestamp()
