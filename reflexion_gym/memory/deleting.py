"""Taking trials and items out of a store, with all that was derived from them. The caller has locked the namespace."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from reflexion_gym.core.errors import ConfigError
from reflexion_gym.memory import folds, scrubbing, terms, users
from reflexion_gym.memory.copies import Answer, Passages, said_by_others, said_by_the_agent
from reflexion_gym.memory.database import Connection
from reflexion_gym.memory.items import Item, digest_of, digests_in
from reflexion_gym.memory.rows import Namespace, in_batches, trial_row, trials_in_order
from reflexion_gym.memory.schema import DUE, EVERYONE, NOBODY_READS, REJECTED, WITHOUT_NOTES
from reflexion_gym.memory.scrubbing import Deleted

ALL_TRIALS = "*"  # in the place of the trials that a note was written from, if they are too many to list
_ONE_ENTRY = "trial = :trial AND strategy = :strategy"


def delete_chains(db: Connection, namespace: Namespace, chains: Collection[str], *, for_good: bool) -> int:
    """Deletes these chains of trials, and returns how many trials. With `for_good`, their lessons are banned too."""
    sql = "SELECT * FROM memory_trials WHERE namespace = :id AND chain IN :chains"
    trials = [row for batch in in_batches(chains) for row in db.all(sql, id=namespace.id, chains=batch)]
    sharers = _who_has_shared(db, namespace.id, {row.owner for row in trials})
    for was_shared in (False, True):
        if some := [row for row in trials if (row.owner in sharers) == was_shared]:
            _delete_trials(db, namespace, some, was_shared=was_shared, for_good=for_good)
    return len(trials)


def _delete_trials(
    db: Connection, namespace: Namespace, trials: list[Any], *, was_shared: bool, for_good: bool
) -> None:
    ids, owners = {row.id for row in trials}, {row.owner for row in trials}
    notes = [note for note in _notes(db, namespace.id) if was_shared or note.owner in owners]
    own = [note for note in notes if note.trial in ids]
    for batch in in_batches(ids):
        _drop_entries(db, namespace.id, "trial IN :ids", ids=batch)
        db.run("DELETE FROM memory_votes WHERE trial IN :ids", ids=batch)
        db.run("DELETE FROM memory_trials WHERE id IN :ids", ids=batch)
    for row in trials:
        terms.remove(db, row)
    if for_good:
        _ban(db, namespace.id, _first_said_by(notes, own))
    if not was_shared and not any(next(trials_in_order(db, namespace.id, owner), None) for owner in owners):
        _count_a_deletion(db, namespace)  # Nothing is left that could hold a copy.
        return
    heard, said = map(Passages.union, zip(*map(_own_passages, trials), strict=True))
    first_said = _first_said_by(notes, own)
    lines = (line for note in own for line in json.loads(note.note).splitlines())
    noted = Passages.of(line for line in lines if digest_of(line) in first_said) - heard - said
    answers = _answers(db, namespace.id, owners)
    passages = (heard | said | noted).without_stock_phrases(answers, from_outside=heard | noted, quoted=noted)
    quotes = passages - noted
    derived = [note for note in notes if _has_read(note, ids) or _quotes(db, note, quotes)]
    gone = _with_later_repeats(notes, [*own, *derived])
    _write_again(db, namespace.id, gone)
    addresses = passages.addresses() - (passages - heard)
    _scrub(db, namespace, Deleted(passages, addresses, ids | {note.trial for note in gone}, owners, was_shared))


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
        delete_chains(db, namespace, chains, for_good=True)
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
    rows = [trial_row(db, entry.trial) for entry in entries]
    for entry, row in zip(entries, rows, strict=True):
        if entry.strategy == WITHOUT_NOTES:
            never_show(db, row)
    texts = [json.loads(entry.note) for entry in entries]
    _ban(db, namespace.id, {digest_of(text) for text in texts if text})
    noted, owners = Passages.of(texts), {row.owner for row in rows}
    passages = noted.without_stock_phrases(_answers(db, namespace.id, owners), from_outside=noted, quoted=Passages(()))
    was_shared = bool(_who_has_shared(db, namespace.id, owners))
    ids = {row.id for row in rows}
    _scrub(db, namespace, Deleted(passages, Passages(()), ids, owners, was_shared, teachers=ids))


def forget_namespace(db: Connection, namespace: Namespace) -> int:
    """Deletes all that the namespace holds, and its name. Its counters stay, by which running processes notice."""
    db.run("DELETE FROM memory_entries WHERE namespace = :id", id=namespace.id)
    count = 0
    for row in trials_in_order(db, namespace.id):
        terms.remove(db, row, passes_its_place_on=False)
        count += 1
    for table in ("trials", "folds", "bans", "votes", "counts"):
        db.run(f"DELETE FROM memory_{table} WHERE namespace = :id", id=namespace.id)
    db.run("UPDATE memory_namespaces SET name = NULL, stream = NULL, tokens = 0 WHERE id = :id", id=namespace.id)
    _count_a_deletion(db, namespace)
    return count


def withdraw_entries(db: Connection, row: Any) -> None:
    """Undoes what was learnt from a trial whose feedback has changed. What a person rejected stays so."""
    if db.first("""SELECT 1 FROM memory_entries WHERE trial = :trial AND note <> '""'""", trial=row.id):
        notes = [note for note in _notes(db, row.namespace) if row.was_shared or note.owner == row.owner]
        _write_again(db, row.namespace, _with_later_repeats(notes, [note for note in notes if note.trial == row.id]))
    _drop_entries(db, row.namespace, "trial = :trial AND state <> :rejected", trial=row.id, rejected=REJECTED)
    terms.remove(db, row)


def rule_out(db: Connection, row: Any, strategy: str) -> None:
    """Keeps a trial out of a strategy's past for good."""
    db.run(
        """INSERT INTO memory_entries (trial, strategy, namespace, number, state)
        VALUES (:trial, :strategy, :namespace, :number, :state)
        ON CONFLICT (trial, strategy) DO UPDATE SET state = :state, place = NULL""",
        trial=row.id,
        strategy=strategy,
        namespace=row.namespace,
        number=row.number,
        state=REJECTED,
    )


def never_show(db: Connection, row: Any) -> None:
    """Keeps a trial's text from every strategy for good. One that has a note on it still reads that."""
    folds.drop_readers_of(db, row.namespace, db.all("SELECT * FROM memory_entries WHERE trial = :id", id=row.id))
    rule_out(db, row, WITHOUT_NOTES)
    db.run("UPDATE memory_trials SET readers = :nobody WHERE id = :id", nobody=NOBODY_READS, id=row.id)
    terms.remove(db, row)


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


def _own_passages(row: Any) -> tuple[Passages, Passages]:
    """Returns what a trial's user and tools wrote, and what its agent did. What it copied is its source's."""
    said = Passages.of(said_by_the_agent(row.body))
    copied = said.found_in(scrubbing.text_shown_to(row) or "")
    comments = Passages.of(_comments_on(row))
    return Passages.of(said_by_others(row.body, None)) | (comments - copied), said - copied


def _comments_on(row: Any) -> list[str]:
    return [*json.loads(row.earlier_feedback), json.loads(row.verdict)["feedback"] if row.verdict else ""]


def _who_has_shared(db: Connection, namespace: str, owners: Collection[str]) -> set[str]:
    """Returns the owners of whom any text has ever reached everyone. It may have repeated their other trials."""
    sql = "SELECT DISTINCT owner FROM memory_trials WHERE owner IN :owners AND namespace = :id AND was_shared = 1"
    return {row.owner for batch in in_batches(owners) for row in db.all(sql, owners=batch, id=namespace)}


def _answers(db: Connection, namespace: str, owners: Collection[str] = ()) -> Iterator[Answer]:
    """Another named user counts once. The `owners` of what is deleted, and all others, count once for each task."""
    for row in trials_in_order(db, namespace):
        task = "\n".join(said_by_others(row.body, None))
        asker = row.owner if users.is_named(row.owner) and row.owner not in owners else task
        said = "\n".join(said_by_the_agent(row.body))
        yield Answer(task, asker, said, "\n".join(_comments_on(row)), scrubbing.text_shown_to(row), bool(row.passed))


def _notes(db: Connection, namespace: str) -> list[Any]:
    """Returns the entries that have a note, in the order in which strategies read them."""
    rows = db.all(
        """SELECT e.trial, e.strategy, e.place, e.audience, e.note, e.trials_read, t.owner
        FROM memory_entries e JOIN memory_trials t ON t.id = e.trial
        WHERE e.namespace = :id AND e.strategy <> :none AND e.note <> '""'""",
        id=namespace,
        none=WITHOUT_NOTES,
    )
    return sorted(rows, key=lambda row: (row.place is None, row.audience != EVERYONE, row.place or 0))


def _has_read(note: Any, trials: Collection[str]) -> bool:
    return any(each == ALL_TRIALS or each in trials for each in json.loads(note.trials_read))


def _quotes(db: Connection, note: Any, passages: Passages) -> bool:
    """Returns whether the note has one of the passages, and not from the task of its own trial."""
    found = passages.found_in(json.loads(note.note))
    row = found and trial_row(db, note.trial)
    return bool(row and found - found.found_in(json.loads(row.body)["observation"]))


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
        f"""UPDATE memory_entries SET state = :state, place = NULL, audience = NULL, retired_by = NULL, note = '""',
        trials_read = '[]', failures = 0, error = NULL, claim = NULL, claimed_until = 0 WHERE {_ONE_ENTRY}""",
        [{"state": state, "trial": entry.trial, "strategy": entry.strategy} for entry in entries],
    )
    folds.drop_readers_of(db, namespace, entries)


def _drop_entries(db: Connection, namespace: str, condition: str, **values: Any) -> None:
    entries = db.all(f"SELECT place, audience FROM memory_entries WHERE {condition}", **values)
    db.run(f"DELETE FROM memory_entries WHERE {condition}", **values)
    folds.drop_readers_of(db, namespace, entries)


def _ban(db: Connection, namespace: str, digests: Collection[str]) -> None:
    rows = [{"id": namespace, "digest": digest} for digest in digests]
    db.run_for_each("INSERT INTO memory_bans VALUES (:id, :digest) ON CONFLICT DO NOTHING", rows)


def _scrub(db: Connection, namespace: Namespace, deleted: Deleted) -> None:
    """Strikes the copies out of the trials that stay, and takes back what was learnt from those copies."""
    deletion = namespace.deletions + 1
    changed = scrubbing.scrub(db, namespace.id, deleted, deletion)
    for row in changed.answers:
        never_show(db, row)  # With text struck out, its answer is no longer right.
    if changed.ids:
        notes = _notes(db, namespace.id)
        _write_again(db, namespace.id, [note for note in notes if note.trial in changed.ids])
    for batch in in_batches({*deleted.sources, *changed.ids}):
        db.run("UPDATE memory_trials SET withdrawn = :when WHERE id IN :ids", when=deletion, ids=batch)
        entries = db.all("SELECT place, audience FROM memory_entries WHERE trial IN :ids", ids=batch)
        folds.drop_readers_of(db, namespace.id, entries)
    _count_a_deletion(db, namespace)


def _count_a_deletion(db: Connection, namespace: Namespace) -> None:
    """It also erases the errors of notes, which may quote anything that was in a prompt."""
    sql = """UPDATE memory_entries SET error = '""' WHERE namespace = :id AND error IS NOT NULL"""
    db.run(sql, id=namespace.id)
    db.run(
        "UPDATE memory_namespaces SET deletions = deletions + 1, changes = changes + 1 WHERE id = :id", id=namespace.id
    )
