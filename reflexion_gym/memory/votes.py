"""Retiring what keeps failing. Each verdict is a vote on the trial's own answer, and on all that it was shown."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from reflexion_gym.core.naming import text_hash
from reflexion_gym.core.trial import MemoryItem
from reflexion_gym.memory import folds
from reflexion_gym.memory.database import Connection
from reflexion_gym.memory.items import digest_of
from reflexion_gym.memory.rows import Namespace, in_batches, recalls_in
from reflexion_gym.memory.schema import EVERYONE, WITHOUT_NOTES
from reflexion_gym.memory.terms import words_to_ask
from reflexion_gym.memory.users import is_a_stranger

_LATEST_VOTES = 30  # So what was right for a year can still be retired when it becomes wrong.
_TWINS = """strategy = '' AND audience = :audience
    AND trial IN (SELECT id FROM memory_trials WHERE namespace = :namespace AND twin = :twin AND passed = 1)"""
_NOTES = "strategy = :strategy AND audience = :audience AND trial IN :origins"


class _Rule(NamedTuple):
    """It takes so many failures to retire something, and so many more for each pass."""

    failures: int
    for_each_pass: int


_SAME_ANSWER = _Rule(1, 1)  # Most of those who got this very answer to this very task say that it is wrong.
_SHOWN = _Rule(8, 4)  # Requests fail for many reasons. If half of them do, chance rarely gets this far.


class _Subject(NamedTuple):
    """What is voted on: the entries that meet the `condition` with these `values`."""

    key: str
    rule: _Rule
    condition: str
    values: Mapping[str, Any]


def count(db: Connection, namespace: Namespace, row: Any, *, replaces_a_verdict: bool) -> None:
    """Counts a judged trial's votes, and retires or brings back what they decide."""
    if replaces_a_verdict:
        db.run("DELETE FROM memory_votes WHERE trial = :id", id=row.id)
    count_own_answer(db, namespace, row)
    votes = list(_votes_on_what_was_shown(db, row))
    _cast(db, namespace, row, votes)
    if replaces_a_verdict or not row.passed:
        for subject, _ in votes:
            _decide(db, namespace.id, subject)


def count_own_answer(db: Connection, namespace: Namespace, row: Any) -> None:
    """Counts a judged trial's vote on its twins. Those that only their owner reads get no vote from anyone else."""
    audiences = (EVERYONE,) if is_a_stranger(row.owner) else (EVERYONE, row.owner)
    subjects = [_twins(_SAME_ANSWER, row, audience) for audience in audiences]
    _cast(db, namespace, row, [(subject, row.owner) for subject in subjects])
    for subject in subjects:
        _decide(db, namespace.id, subject)


def apply_to_a_shared_trial(db: Connection, row: Any) -> None:
    """Retires a trial that has just reached everyone, if its answer is known to be wrong."""
    if row.passed:
        _decide(db, row.namespace, _twins(_SAME_ANSWER, row, EVERYONE))


def overrule(db: Connection, namespace: str, subject: str) -> None:
    """Brings back what these votes retired, and begins to count anew."""
    db.run("DELETE FROM memory_votes WHERE subject = :subject", subject=subject)
    _set_retired_by(db, namespace, None, "retired_by = :subject", {"subject": subject})


def _cast(db: Connection, namespace: Namespace, row: Any, votes: list[tuple[_Subject, str]]) -> None:
    """A voter's vote replaces that voter's earlier one."""
    common = {"namespace": namespace.id, "trial": row.id, "number": namespace.counter, "passed": row.passed}
    db.run_for_each(
        """INSERT INTO memory_votes VALUES (:subject, :voter, :namespace, :trial, :number, :passed)
        ON CONFLICT (subject, voter) DO UPDATE SET trial = :trial, number = :number, passed = :passed""",
        [common | {"subject": subject.key, "voter": voter} for subject, voter in votes],
    )


def _decide(db: Connection, namespace: str, subject: _Subject) -> None:
    sql = f"SELECT passed FROM memory_votes WHERE subject = :key ORDER BY number DESC LIMIT {_LATEST_VOTES}"
    votes = [vote.passed for vote in db.all(sql, key=subject.key)]
    if votes.count(0) >= subject.rule.failures + subject.rule.for_each_pass * votes.count(1):
        _set_retired_by(db, namespace, subject.key, f"retired_by IS NULL AND {subject.condition}", subject.values)
    else:
        _set_retired_by(db, namespace, None, "retired_by = :subject", {"subject": subject.key})


def _set_retired_by(db: Connection, namespace: str, key: str | None, condition: str, values: Mapping[str, Any]) -> None:
    if entries := db.all(f"SELECT place, audience FROM memory_entries WHERE {condition}", **values):
        db.run(f"UPDATE memory_entries SET retired_by = :key WHERE {condition}", key=key, **values)
        folds.drop_readers_of(db, namespace, entries)


def _twins(rule: _Rule, trial: Any, audience: str) -> _Subject:
    values = {"namespace": trial.namespace, "twin": trial.twin, "audience": audience}
    return _Subject(text_hash(json.dumps([rule is _SHOWN, values])), rule, _TWINS, values)


def _votes_on_what_was_shown(db: Connection, row: Any) -> Iterator[tuple[_Subject, str]]:
    shown = [(recall.strategy, item) for recall in recalls_in(row.recalls) for item in recall.items]
    entries = {
        (entry.trial, entry.strategy): entry
        for batch in in_batches({origin for _, item in shown for origin in item.origins})
        for entry in db.all(
            """SELECT e.trial, e.strategy, e.audience, t.namespace, t.owner, t.twin, t.passed
            FROM memory_entries e JOIN memory_trials t ON t.id = e.trial WHERE e.trial IN :ids AND e.place > 0""",
            ids=batch,
        )
    }
    for strategy, item in shown:
        for origin in item.origins[:1]:
            if entry := entries.get((origin, strategy)):
                yield _lesson(entry, item), _voter(row, entry)
            elif (entry := entries.get((origin, WITHOUT_NOTES))) and entry.passed and _bears_on(row, entry, item):
                yield _twins(_SHOWN, entry, entry.audience), _voter(row, entry)


def _lesson(entry: Any, item: MemoryItem) -> _Subject:
    key = text_hash(json.dumps([entry.namespace, entry.audience, digest_of(item.text)]))
    values = {"strategy": entry.strategy, "audience": entry.audience, "origins": in_batches(item.origins)[0]}
    return _Subject(key, _SHOWN, _NOTES, values)


def _voter(row: Any, entry: Any) -> str:
    """A user has one vote. But each request counts against the user's own item, and for it while it is private."""
    counts_alone = row.owner == entry.owner and (not row.passed or entry.audience != EVERYONE)
    return str(row.id if counts_alone else row.owner)


def _bears_on(row: Any, example: Any, item: MemoryItem) -> bool:
    """An example is not to blame for a request on another matter, unless the agent gave that its answer."""
    words = set(words_to_ask(json.loads(row.body)["observation"]))
    has_the_same_answer = row.twin.partition("/")[2] == example.twin.partition("/")[2]
    return has_the_same_answer or 2 * len(words.intersection(words_to_ask(item.text))) >= len(words)
