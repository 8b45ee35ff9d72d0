"""Adding a trial to a store, and giving it its feedback."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from reflexion_gym.core.log import Note
from reflexion_gym.core.naming import text_hash
from reflexion_gym.core.trial import Recall, Trial, Verdict
from reflexion_gym.core.trial_json import as_object
from reflexion_gym.memory import holdout, sharing, terms, users, votes
from reflexion_gym.memory.copies import MARK, Passages, said_by_others, said_by_the_agent
from reflexion_gym.memory.database import Connection
from reflexion_gym.memory.deleting import never_show, still_held, withdraw_entries
from reflexion_gym.memory.rows import (
    Namespace,
    body_of,
    in_batches,
    locked,
    locked_trial,
    namespace_id,
    recalls_as_json,
    trial_row,
)
from reflexion_gym.memory.schema import ASKED_FOR, DUE
from reflexion_gym.memory.scrubbing import what_was_copied


class Circumstances(NamedTuple):
    """`noted_by` has the scope of each strategy that is to write a note. Without a `holdout`, no summary counts it."""

    namespace: str
    owner: str
    noted_by: Mapping[str, str]
    holdout: float | None = None
    held_out: bool = False
    deletions: int | None = None  # in the namespace, when its memory was recalled
    store_deletions: int | None = None  # in the whole store, at that time
    created: float | None = None
    task_key: str | None = None  # by which a new wrapper finds it
    votes: bool = True  # whether a verdict that comes with it can retire anything


def add_trial(db: Connection, trial: Trial, recalls: Sequence[Recall], given: Circumstances) -> bool:
    """Stores the trial, and its verdict if it has one. Returns false if it is there already, or was forgotten."""
    namespace = locked(db, namespace_id(given.namespace))
    if trial_row(db, trial.id) or _was_forgotten_meanwhile(db, namespace, trial.id, given):
        return False
    body = whole = body_of(trial)
    scrubbed = 0
    if given.deletions not in (None, namespace.deletions):  # Its memory may hold what was deleted meanwhile.
        body = _without_what_is_gone(db, namespace.id, body, recalls, given.deletions or 0)
        recalls, scrubbed = [what_was_copied(recalls, body)], namespace.deletions
    parent = trial.parent and trial_row(db, trial.parent)
    db.run(
        "UPDATE memory_namespaces SET name = :name WHERE id = :id", name=json.dumps(given.namespace), id=namespace.id
    )
    columns = {
        "id": trial.id,
        "namespace": namespace.id,
        "number": namespace.counter,
        "chain": parent.chain if parent else trial.id,
        "owner": parent.owner if parent else given.owner,
        "task": text_hash(trial.observation),
        "twin": terms.twin_of(body),
        "created": given.created or time.time(),
        "needs_review": int(namespace.review == ASKED_FOR),
        "holdout": given.holdout,
        "held_out": int(given.held_out),
        "unit": holdout.unit_of(given.owner, given.holdout),
        "scrubbed": scrubbed,
        "noted_by": json.dumps(given.noted_by),
        "task_key": given.task_key,
        "recalls": recalls_as_json(recalls),
        "body": body,
    }
    db.run(f"INSERT INTO memory_trials ({', '.join(columns)}) VALUES (:{', :'.join(columns)})", **columns)
    if body != whole:
        never_show(db, trial_row(db, trial.id))
    if given.holdout == 0:  # With a holdout it was counted when it was recalled. Without one, a recall writes nothing.
        holdout.count(db, namespace.id, holdout.STRANGERS, 0.0, False, requests=1)
    if trial.verdict and (found := locked_trial(db, trial.id)):
        give_verdict(db, *found, trial.verdict, is_a_vote=given.votes)
    return True


def add_note(db: Connection, note: Note) -> bool:
    """Stores a note that a loop wrote itself. Returns false if its trial is gone, or has one of that strategy."""
    if (found := locked_trial(db, note.trial_id)) is None:
        return False
    namespace, row = found
    text = note.text if note.text.strip() else ""
    is_new = db.run(
        """INSERT INTO memory_entries (trial, strategy, namespace, number, state, note, is_reflection)
        VALUES (:trial, :strategy, :namespace, :number, :due, :note, :reflection)
        ON CONFLICT (trial, strategy) DO UPDATE SET note = :note, is_reflection = :reflection, claim = NULL
        WHERE memory_entries.state = :due""",
        trial=row.id,
        strategy=note.strategy,
        namespace=namespace.id,
        number=row.number,
        note=json.dumps(text),
        reflection=int(note.is_reflection),
        due=DUE,
    )
    if is_new:
        sharing.admit_note(db, namespace, row, note.strategy, text)
    return bool(is_new)


def give_verdict(db: Connection, namespace: Namespace, row: Any, verdict: Verdict, *, is_a_vote: bool = True) -> None:
    """Sets the verdict of a locked trial. What was learnt from an earlier one is withdrawn, and learnt anew."""
    written = json.dumps(as_object(_without_what_was_struck_out(verdict, row)))
    if written == row.verdict:
        return
    earlier = json.loads(row.earlier_feedback)
    if replaces := row.verdict is not None:
        withdraw_entries(db, row)
        # Nobody is shown it again, but a deletion must know it to find its copies.
        earlier = list(dict.fromkeys([*earlier, json.loads(row.verdict)["feedback"]]))
    passed = int(verdict.passed)
    sql = "UPDATE memory_trials SET verdict = :verdict, passed = :passed, earlier_feedback = :earlier WHERE id = :id"
    db.run(sql, verdict=written, passed=passed, earlier=json.dumps(earlier), id=row.id)
    if row.holdout is not None:
        more = {"judged": int(not replaces), "passed": passed - (row.passed or 0)}
        holdout.count(db, namespace.id, row.unit, row.holdout, row.held_out, **more)
    common = {"trial": row.id, "namespace": namespace.id, "number": row.number, "due": DUE}
    db.run_for_each(
        """INSERT INTO memory_entries (trial, strategy, namespace, number, state)
        VALUES (:trial, :strategy, :namespace, :number, :due) ON CONFLICT DO NOTHING""",
        [
            common | {"strategy": name}
            for name, scope in json.loads(row.noted_by).items()
            if needs_a_note(scope, verdict.passed)
        ],
    )
    judged = trial_row(db, row.id)
    sharing.admit_trial(db, namespace, judged)
    if is_a_vote:
        votes.count(db, namespace, judged, replaces_a_verdict=replaces)


def needs_a_note(scope: str, passed: bool) -> bool:
    """A strategy for one task writes a note only for a retry."""
    return scope == "run" or not passed


def _was_forgotten_meanwhile(db: Connection, namespace: Namespace, trial_id: str, given: Circumstances) -> bool:
    if given.store_deletions in (None, namespace.store_deletions):
        return False
    scopes = ((namespace.id, None), (None, given.owner), (namespace.id, given.owner))
    keys = [trial_id, *(users.key_to_forget(*scope) for scope in scopes)]
    return users.was_forgotten(db, keys, since=given.store_deletions or 0)


def _without_what_was_struck_out(verdict: Verdict, row: Any) -> Verdict:
    """Late feedback may quote what a deletion struck out of the answer. That is no longer known, so we are strict."""
    if not row.scrubbed or MARK not in row.body:
        return verdict
    own = Passages.of([*said_by_others(row.body, row.verdict), *said_by_the_agent(row.body)])
    return replace(verdict, feedback=(Passages.of([verdict.feedback]).identifiers() - own).out_of(verdict.feedback))


def _without_what_is_gone(db: Connection, namespace: str, body: str, recalls: Sequence[Recall], deletions: int) -> str:
    items = [item for recall in recalls for item in recall.items or [(recall.memory, ())]]
    untouched = {
        row.id
        for batch in in_batches({origin for _, origins in items for origin in origins})
        for row in db.all(
            "SELECT id FROM memory_trials WHERE id IN :ids AND withdrawn <= :then", ids=batch, then=deletions
        )
    }
    doubtful = Passages.of(text for text, origins in items if not origins or not untouched.issuperset(origins))
    copied = doubtful.found_in("\n".join(said_by_the_agent(body)))
    return (doubtful - still_held(db, namespace, copied)).out_of_trial(body)
