"""What an operator does to a store: review, deletion, the backlog and the summary."""

from __future__ import annotations

import datetime
import json
from collections.abc import Callable, Iterable
from typing import Any

from reflexion_gym.core.errors import ConfigError
from reflexion_gym.loop.bound_strategy import BoundStrategy
from reflexion_gym.memory import deleting
from reflexion_gym.memory.database import Connection, Database
from reflexion_gym.memory.evidence import Group, MemorySummary, compared
from reflexion_gym.memory.items import Item, digest_of, entry_id, item_of, parts_of_entry_id, parts_of_item_id
from reflexion_gym.memory.rows import Namespace, encodable, locked, locked_trial, recalls_in, trial_in
from reflexion_gym.memory.schema import DUE, PENDING, READY, SET_ASIDE, WITHOUT_NOTES

_ERROR_ERASED = "(A later deletion erased the error's text.)"


def unknown_id(given: str) -> ConfigError:
    return ConfigError(f"The store has nothing with the id {given!r:.100}. It may have been deleted.")


def waiting(db: Connection, namespace: str, strategies: list[str], state: str) -> list[Item]:
    """Returns the entries that wait for review, or that were set aside."""
    rows = db.all(
        """SELECT e.trial, e.strategy, e.note, e.error, t.body, t.verdict, t.recalls
        FROM memory_entries e JOIN memory_trials t ON t.id = e.trial
        WHERE e.state = :state AND e.strategy IN :strategies AND e.namespace = :namespace ORDER BY e.number""",
        state=state,
        strategies=strategies,
        namespace=namespace,
    )

    def text_of(row: Any) -> str:
        if state == SET_ASIDE:
            return str(json.loads(row.error) or _ERROR_ERASED)
        return str(json.loads(row.note) or trial_in(row).transcript)

    return [Item(entry_id(row.trial, row.strategy), text_of(row), (row.trial,)) for row in rows]


def notes_as_items(db: Connection, namespace: str, strategy: str) -> list[Item]:
    sql = (
        "SELECT trial, note FROM memory_entries WHERE namespace = :id AND strategy = :name AND place > 0 ORDER BY place"
    )
    return [item_of(namespace, json.loads(row.note), [row.trial]) for row in db.all(sql, id=namespace, name=strategy)]


def approve(db: Connection, given: str) -> None:
    namespace, entry = _locked_entry(db, given)
    if entry.state not in (PENDING, READY):
        raise ConfigError(f"{given} does not wait for review: it is {entry.state}.")
    db.run(
        """UPDATE memory_entries SET state = :ready, place = :place
        WHERE trial = :trial AND strategy = :name AND state = :pending""",
        ready=READY,
        pending=PENDING,
        place=namespace.counter,
        trial=entry.trial,
        name=entry.strategy,
    )


def delete(database: Database, given: str, items_in: Callable[[str], list[Item]]) -> None:
    if parts := parts_of_item_id(encodable(given)):
        _delete_item(database, given, *parts, items_in)
    else:
        with database.writing() as db:
            if parts_of_entry_id(given):
                namespace, entry = _locked_entry(db, given)
                deleting.reject(db, namespace, [entry])
            elif found := locked_trial(db, given):
                deleting.delete_trials(db, found[0], [found[1].chain], for_good=True)
            else:
                raise unknown_id(given)
    database.erase_what_was_deleted()


def _delete_item(database: Database, given: str, key: str, digest: str, items_in: Callable[[str], list[Item]]) -> None:
    def listed() -> Item | None:
        return next((each for each in items_in(key) if each.id == given), None)

    item, deleted = listed() or _once_shown(database, key, digest), set[Item]()
    if item is None:
        raise unknown_id(given)
    while item is not None and item not in deleted:  # Another trial may have left the same text.
        with database.writing() as db:
            deleting.delete_item(db, locked(db, key), item)
        deleted.add(item)
        item = listed()


def forget(database: Database, key: str | None, before: datetime.date | str | None) -> int:
    limit, count = None if before is None else _seconds_of(before), 0
    with database.reading() as db:
        sql = "SELECT DISTINCT namespace FROM memory_trials WHERE created < :limit"
        keys = [key] if key else [row.namespace for row in db.all(sql, limit=limit)]
    for each in keys:
        with database.writing() as db:
            namespace = locked(db, each)
            if limit is None:
                count += deleting.forget_namespace(db, namespace)
                continue
            sql = "SELECT DISTINCT chain FROM memory_trials WHERE namespace = :id AND created < :limit"
            if chains := [row.chain for row in db.all(sql, id=each, limit=limit)]:
                count += deleting.delete_trials(db, namespace, chains, for_good=False)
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
    strata: dict[float, list[Group]] = {}
    sums = "SUM(trials), SUM(judged), SUM(passed)"
    for share, held_out, *counts in db.all(
        f"SELECT holdout, held_out, {sums} FROM memory_tallies WHERE {here} GROUP BY holdout, held_out", key=key
    ):
        strata.setdefault(share, [Group(), Group()])[held_out] = Group(*map(int, counts))
    sql = f"SELECT state, COUNT(*) FROM memory_entries WHERE {here} AND strategy <> :none GROUP BY state"
    states = dict(map(tuple, db.all(sql, key=key, none=WITHOUT_NOTES)))
    tokens = db.first(f"SELECT SUM(tokens) FROM memory_namespaces WHERE {'id = :key' if key else here}", key=key)[0]
    notes = {state: states.get(state, 0) for state in (READY, DUE, PENDING, SET_ASIDE)} | {"tokens": int(tokens or 0)}
    return MemorySummary(compared({share: (a, b) for share, (a, b) in strata.items()}), notes=notes)


def _locked_entry(db: Connection, given: str) -> tuple[Namespace, Any]:
    trial, strategy = parts_of_entry_id(encodable(given)) or ("", "")
    found = locked_trial(db, trial)
    entry = db.first(
        "SELECT * FROM memory_entries WHERE trial = :trial AND strategy = :name", trial=trial, name=strategy
    )
    if not found or not entry:
        raise unknown_id(given)
    return found[0], entry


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
