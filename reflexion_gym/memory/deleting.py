"""Taking trials and items out of a store, with all that was derived from them. The caller has locked the namespace."""

from __future__ import annotations

import functools
import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from reflexion_gym.core.errors import ConfigError
from reflexion_gym.core.trial import Recall
from reflexion_gym.memory import folds, terms
from reflexion_gym.memory.copies import Answer, Passages, said_by_others, said_by_the_agent
from reflexion_gym.memory.database import Connection
from reflexion_gym.memory.items import Item, digest_of, digests_in
from reflexion_gym.memory.rows import Namespace, in_batches, recalls_in
from reflexion_gym.memory.schema import DUE, REJECTED, WITHOUT_NOTES

_PAGE = 1000
_ONE_ENTRY = "trial = :trial AND strategy = :strategy"


def delete_trials(db: Connection, namespace: Namespace, chains: Collection[str], *, for_good: bool) -> int:
    """Deletes these chains of trials, and returns how many trials. With `for_good`, their lessons are banned too."""
    trials = [
        row
        for batch in in_batches(chains)
        for row in db.all(
            "SELECT * FROM memory_trials WHERE namespace = :id AND chain IN :chains", id=namespace.id, chains=batch
        )
    ]
    ids = {row.id for row in trials}
    notes = _notes(db, namespace.id)
    own = [note for note in notes if note.trial in ids]
    heard = Passages.of(text for row in trials for text in said_by_others(row.body, row.verdict))
    said = Passages.of(text for row in trials for text in said_by_the_agent(row.body))
    noted = Passages.of(json.loads(note.note) for note in own)
    answers = _answers(db, namespace.id, leaving_out=ids)
    passages = (heard | said | noted).without_stock_phrases(answers, from_outside=heard | (noted - said))
    quotes = passages - (noted - heard - said)
    derived = [
        note
        for note in notes
        if not ids.isdisjoint(json.loads(note.trials_read)) or quotes.found_in(json.loads(note.note))
    ]
    gone = _with_later_repeats(notes, [*own, *derived])
    _write_again(db, namespace.id, gone)
    if for_good:
        _ban(db, namespace.id, _first_said_by(notes, own))
    for batch in in_batches(ids):
        _drop_entries(db, namespace.id, "trial IN :ids", ids=batch)
        db.run("DELETE FROM memory_trials WHERE id IN :ids", ids=batch)
    index = [
        each
        for row in trials
        for each in terms.index_rows(namespace.id, row.number, json.loads(row.body)["observation"])
    ]
    terms.remove_from_index(db, index)
    first = min((row.number for row in trials), default=0)
    _scrub(db, namespace, ids | {note.trial for note in gone}, passages, first)
    return len(trials)


def delete_item(db: Connection, namespace: Namespace, item: Item) -> None:
    """Deletes the notes that hold the item. An item that no note holds, such as an example, goes with its trials."""
    notes = _notes(db, namespace.id)
    digests = digests_in(item.text)
    holding = [
        note
        for note in notes
        if digests & digests_in(text := json.loads(note.note)) or (note.trial in item.origins and item.text in text)
    ]
    _ban(db, namespace.id, {digest_of(item.text)})
    if not holding and not item.origins:
        raise ConfigError("This item's strategy does not say where it came from. Delete its trial, or its namespace.")
    if not holding:
        chains = [
            row.chain
            for batch in in_batches(item.origins)
            for row in db.all("SELECT chain FROM memory_trials WHERE id IN :ids", ids=batch)
        ]
        delete_trials(db, namespace, chains, for_good=True)
        return
    # Its earlier wordings go too, or undoing the edit would bring one back.
    while (wider := {each for note in holding for each in digests_in(json.loads(note.note))}) - digests:
        digests |= wider
        holding += [note for note in notes if note not in holding and digests & digests_in(json.loads(note.note))]
    _ban(db, namespace.id, digests)
    reject(db, namespace, holding)


def reject(db: Connection, namespace: Namespace, entries: Sequence[Any]) -> None:
    """Empties these entries for good. Their trials stay, and no note is written on them again."""
    _take_out(db, namespace.id, entries, REJECTED)
    texts = [json.loads(entry.note) for entry in entries]
    _ban(db, namespace.id, {digest_of(text) for text in texts if text})
    noted = Passages.of(texts)
    passages = noted.without_stock_phrases(_answers(db, namespace.id), from_outside=noted)
    _scrub(db, namespace, {entry.trial for entry in entries}, passages, min(entry.number for entry in entries))


def forget_namespace(db: Connection, namespace: Namespace) -> int:
    """Deletes all that the namespace holds, and its name. Its counters stay, by which running processes notice."""
    count = 0
    for row in _trials_after(db, namespace.id, 0, "number, body"):
        terms.remove_from_index(db, terms.index_rows(namespace.id, row.number, json.loads(row.body)["observation"]))
        count += 1
    for table in ("trials", "entries", "folds", "bans", "tallies"):
        db.run(f"DELETE FROM memory_{table} WHERE namespace = :id", id=namespace.id)
    db.run("UPDATE memory_namespaces SET name = NULL, stream = NULL, tokens = 0 WHERE id = :id", id=namespace.id)
    _count_a_deletion(db, namespace)
    return count


def withdraw_entries(db: Connection, namespace: str, trial_id: str) -> None:
    """Undoes what was learnt from a trial whose feedback has changed. What a person rejected stays so."""
    if db.first("""SELECT 1 FROM memory_entries WHERE trial = :trial AND note <> '""'""", trial=trial_id):
        notes = _notes(db, namespace)
        _write_again(db, namespace, _with_later_repeats(notes, [note for note in notes if note.trial == trial_id]))
    _drop_entries(db, namespace, "trial = :trial AND state <> :rejected", trial=trial_id, rejected=REJECTED)


def retire(db: Connection, namespace: str, trial_id: str, number: int, strategy: str = WITHOUT_NOTES) -> None:
    """Keeps a trial out of a strategy's past for good. By default it is no longer shown as an example."""
    db.run(
        """INSERT INTO memory_entries (trial, strategy, namespace, number, state)
        VALUES (:trial, :strategy, :namespace, :number, :state)
        ON CONFLICT (trial, strategy) DO UPDATE SET state = :state, place = NULL""",
        trial=trial_id,
        strategy=strategy,
        namespace=namespace,
        number=number,
        state=REJECTED,
    )


def still_held(db: Connection, namespace: str, passages: Passages) -> Passages:
    """Returns the passages that the store's answers still have. Every deletion so far has left them standing."""
    held = Passages(())
    for answer in _answers(db, namespace):
        held |= passages.found_in(answer.said)
        if not passages - held:
            break
    return held


def banned(db: Connection, namespace: str, digests: Collection[str]) -> set[str]:
    sql = "SELECT digest FROM memory_bans WHERE namespace = :id AND digest IN :digests"
    return {row.digest for batch in in_batches(digests) for row in db.all(sql, id=namespace, digests=batch)}


def _answers(db: Connection, namespace: str, leaving_out: Collection[str] = ()) -> Iterator[Answer]:
    for row in _trials_after(db, namespace, 0, "id, number, passed, scrubbed, recalls, body"):
        if row.id not in leaving_out:
            shown = None if row.scrubbed else "\n".join(each.memory for each in recalls_in(row.recalls))
            task = "\n".join(said_by_others(row.body, None))
            yield Answer(task, "\n".join(said_by_the_agent(row.body)), shown, bool(row.passed))


def _notes(db: Connection, namespace: str) -> list[Any]:
    """Returns the entries that have a note, in the order in which strategies read them."""
    rows = db.all(
        """SELECT trial, strategy, number, place, note, trials_read FROM memory_entries
        WHERE namespace = :id AND strategy <> :none AND note <> '""'""",
        id=namespace,
        none=WITHOUT_NOTES,
    )
    return sorted(rows, key=lambda row: (row.place is None, row.place or 0))


def _first_said_by(notes: Sequence[Any], chosen: Collection[Any]) -> set[str]:
    """Returns the digests of the lines that came into the store with the chosen notes."""
    chosen, said, first = set(chosen), set[str](), set[str]()
    for note in notes:
        new = digests_in(json.loads(note.note)) - said
        said |= new
        if note in chosen:
            first |= new
    return first


def _with_later_repeats(notes: Sequence[Any], chosen: Collection[Any]) -> list[Any]:
    """Returns the chosen notes, and those that repeat or edit a line which came with one of them."""
    chosen, said, tainted, gone = set(chosen), set[str](), set[str](), []
    for note in notes:
        lines = digests_in(json.loads(note.note))
        if note in chosen or lines & tainted:
            gone.append(note)
            tainted |= lines - said
        said |= lines
    return gone


def _write_again(db: Connection, namespace: str, notes: Sequence[Any]) -> None:
    _take_out(db, namespace, notes, DUE)


def _take_out(db: Connection, namespace: str, entries: Sequence[Any], state: str) -> None:
    db.run_for_each(
        f"""UPDATE memory_entries SET state = :state, place = NULL, note = '""', trials_read = '[]', failures = 0,
        error = NULL, claim = NULL, claimed_until = 0 WHERE {_ONE_ENTRY}""",
        [{"state": state, "trial": entry.trial, "strategy": entry.strategy} for entry in entries],
    )
    if places := [entry.place for entry in entries if entry.place is not None]:
        folds.drop_from(db, namespace, min(places))


def _drop_entries(db: Connection, namespace: str, condition: str, **values: Any) -> None:
    place = db.first(f"SELECT MIN(place) FROM memory_entries WHERE {condition}", **values)[0]
    db.run(f"DELETE FROM memory_entries WHERE {condition}", **values)
    if place is not None:
        folds.drop_from(db, namespace, place)


def _ban(db: Connection, namespace: str, digests: Collection[str]) -> None:
    rows = [{"id": namespace, "digest": digest} for digest in digests]
    db.run_for_each("INSERT INTO memory_bans VALUES (:id, :digest) ON CONFLICT DO NOTHING", rows)


def _scrub(db: Connection, namespace: Namespace, sources: set[str], passages: Passages, after: int) -> None:
    """Clears the memory of each later trial that was shown something of the `sources`, and its copies of the texts."""
    tainted, changed = set(sources), []
    found_in = functools.lru_cache(_PAGE)(passages.found_in)  # Many trials were shown the same.
    for row in _trials_after(db, namespace.id, after, "id, number, recalls, scrubbed, body"):
        recalls = recalls_in(row.recalls)
        if not (_may_have_seen(recalls, row.scrubbed, tainted) or any(found_in(each.memory) for each in recalls)):
            continue
        body = passages.out_of_trial(row.body)
        if body != row.body:
            tainted.add(row.id)
            retire(db, namespace.id, row.id, row.number)  # With text struck out, its answer is no longer right.
        if recalls or body != row.body:
            changed.append({"id": row.id, "body": body, "when": namespace.deletions + 1})
    db.run_for_each("UPDATE memory_trials SET body = :body, recalls = '[]', scrubbed = :when WHERE id = :id", changed)
    for batch in in_batches(sources):
        db.run("UPDATE memory_trials SET scrubbed = :when WHERE id IN :ids", when=namespace.deletions + 1, ids=batch)
    db.run(
        "UPDATE memory_entries SET error = :error WHERE namespace = :id AND error IS NOT NULL",
        error='""',
        id=namespace.id,
    )
    folds.drop_from(db, namespace.id, after)
    _count_a_deletion(db, namespace)


def _may_have_seen(recalls: Sequence[Recall], was_scrubbed: bool, trials: set[str]) -> bool:
    """A memory that does not name its origins, or that an earlier deletion has cleared, may have held anything."""
    items = [item for recall in recalls if recall.memory or recall.note for item in recall.items or [("", ())]]
    return bool(was_scrubbed) or any(not origins or not trials.isdisjoint(origins) for _, origins in items)


def _count_a_deletion(db: Connection, namespace: Namespace) -> None:
    db.run(
        "UPDATE memory_namespaces SET deletions = deletions + 1, changes = changes + 1 WHERE id = :id", id=namespace.id
    )


def _trials_after(db: Connection, namespace: str, number: int, columns: str) -> Iterator[Any]:
    sql = f"SELECT {columns} FROM memory_trials WHERE namespace = :id AND number > :last ORDER BY number LIMIT {_PAGE}"
    while rows := db.all(sql, id=namespace, last=number):
        yield from rows
        number = rows[-1].number
