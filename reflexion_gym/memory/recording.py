"""Adding a trial to a store, and giving it its feedback."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from reflexion_gym.core.log import Note
from reflexion_gym.core.naming import text_hash
from reflexion_gym.core.trial import Recall, Trial, Verdict
from reflexion_gym.core.trial_json import as_object
from reflexion_gym.memory import terms
from reflexion_gym.memory.copies import Passages, said_by_the_agent
from reflexion_gym.memory.database import Connection
from reflexion_gym.memory.deleting import retire, still_held, withdraw_entries
from reflexion_gym.memory.rows import (
    Namespace,
    body_of,
    in_batches,
    locked,
    locked_trial,
    namespace_id,
    recalls_as_json,
)
from reflexion_gym.memory.schema import DUE, PENDING, READY, WITHOUT_NOTES


class Circumstances(NamedTuple):
    """`noted_by` has the scope of each strategy that is to write a note. Without a `holdout`, no summary counts it."""

    namespace: str
    noted_by: Mapping[str, str]
    needs_review: bool = False
    holdout: float | None = None
    held_out: bool = False
    deletions: int | None = None  # in the namespace, when its memory was recalled
    created: float | None = None
    task_key: str | None = None  # by which a new wrapper finds it


def add_trial(db: Connection, trial: Trial, recalls: Sequence[Recall], given: Circumstances) -> bool:
    """Stores the trial, and its verdict if it has one. Returns false if it is there already."""
    namespace = locked(db, namespace_id(given.namespace))
    if db.first("SELECT 1 FROM memory_trials WHERE id = :id", id=trial.id):
        return False
    body, scrubbed = body_of(trial), 0
    if given.deletions not in (None, namespace.deletions):  # Its memory may hold what was deleted meanwhile.
        whole, body = body, _without_what_is_gone(db, namespace.id, body, recalls, given.deletions or 0)
        recalls, scrubbed = (), namespace.deletions
        if body != whole:
            retire(db, namespace.id, trial.id, namespace.counter)
    parent = trial.parent and db.first("SELECT chain FROM memory_trials WHERE id = :id", id=trial.parent)
    db.run(
        "UPDATE memory_namespaces SET name = :name WHERE id = :id", name=json.dumps(given.namespace), id=namespace.id
    )
    db.run(
        """INSERT INTO memory_trials
        (id, namespace, number, chain, task, created, needs_review, holdout, held_out, scrubbed, noted_by,
        task_key, recalls, body)
        VALUES (:id, :namespace, :number, :chain, :task, :created, :review, :holdout, :held_out, :scrubbed, :noted_by,
        :task_key, :recalls, :body)""",
        id=trial.id,
        namespace=namespace.id,
        number=namespace.counter,
        chain=parent.chain if parent else trial.id,
        task=text_hash(trial.observation),
        created=given.created or time.time(),
        review=int(given.needs_review),
        holdout=given.holdout,
        held_out=int(given.held_out),
        scrubbed=scrubbed,
        noted_by=json.dumps(given.noted_by),
        task_key=given.task_key,
        recalls=recalls_as_json(recalls),
        body=body,
    )
    _tally(db, namespace.id, given.holdout, given.held_out, trials=1)
    if trial.verdict and (found := locked_trial(db, trial.id)):
        give_verdict(db, *found, trial.verdict)
    return True


def add_note(db: Connection, note: Note) -> bool:
    """Stores a note that a loop wrote itself. Returns false if its trial is gone, or has one of that strategy."""
    if (found := locked_trial(db, note.trial_id)) is None:
        return False
    namespace, row = found
    waits = bool(row.needs_review and note.text.strip())
    return bool(
        db.run(
            """INSERT INTO memory_entries (trial, strategy, namespace, number, state, place, note, is_reflection)
            VALUES (:trial, :strategy, :namespace, :number, :state, :place, :note, :reflection)
            ON CONFLICT (trial, strategy) DO UPDATE
            SET state = :state, place = :place, note = :note, is_reflection = :reflection, claim = NULL
            WHERE memory_entries.state = :due""",
            trial=row.id,
            strategy=note.strategy,
            namespace=namespace.id,
            number=row.number,
            state=PENDING if waits else READY,
            place=None if waits else namespace.counter,
            note=json.dumps(note.text),
            reflection=int(note.is_reflection),
            due=DUE,
        )
    )


def give_verdict(db: Connection, namespace: Namespace, row: Any, verdict: Verdict) -> None:
    """Sets the verdict of a locked trial. What was learnt from an earlier one is withdrawn, and learnt anew."""
    written = json.dumps(as_object(verdict))
    if written == row.verdict:
        return
    if row.verdict is None:
        terms.add_to_index(db, terms.index_rows(namespace.id, row.number, json.loads(row.body)["observation"]))
    else:
        withdraw_entries(db, namespace.id, row.id)
    passed = int(verdict.passed)
    db.run(
        "UPDATE memory_trials SET verdict = :verdict, passed = :passed WHERE id = :id",
        verdict=written,
        passed=passed,
        id=row.id,
    )
    _tally(db, namespace.id, row.holdout, row.held_out, judged=row.verdict is None, passed=passed - (row.passed or 0))
    states = {name: DUE for name, scope in json.loads(row.noted_by).items() if needs_a_note(scope, verdict.passed)}
    states[WITHOUT_NOTES] = PENDING if row.needs_review else READY
    common = {"trial": row.id, "namespace": namespace.id, "number": row.number}
    db.run_for_each(
        """INSERT INTO memory_entries (trial, strategy, namespace, number, state, place)
        VALUES (:trial, :strategy, :namespace, :number, :state, :place) ON CONFLICT DO NOTHING""",
        [
            common | {"strategy": name, "state": state, "place": namespace.counter if state == READY else None}
            for name, state in states.items()
        ],
    )


def needs_a_note(scope: str, passed: bool) -> bool:
    """A strategy for one task writes a note only for a retry."""
    return scope == "run" or not passed


def _tally(db: Connection, namespace: str, holdout: float | None, held_out: int, **more: int) -> None:
    if holdout is not None:
        db.run(
            """INSERT INTO memory_tallies VALUES (:namespace, :holdout, :held_out, :trials, :judged, :passed)
            ON CONFLICT (namespace, holdout, held_out) DO UPDATE SET trials = memory_tallies.trials + :trials,
            judged = memory_tallies.judged + :judged, passed = memory_tallies.passed + :passed""",
            namespace=namespace,
            holdout=holdout,
            held_out=int(held_out),
            **{name: int(more.get(name, 0)) for name in ("trials", "judged", "passed")},
        )


def _without_what_is_gone(db: Connection, namespace: str, body: str, recalls: Sequence[Recall], deletions: int) -> str:
    items = [item for recall in recalls for item in recall.items or [(recall.memory, ())]]
    untouched = {
        row.id
        for batch in in_batches({origin for _, origins in items for origin in origins})
        for row in db.all(
            "SELECT id FROM memory_trials WHERE id IN :ids AND scrubbed <= :then", ids=batch, then=deletions
        )
    }
    doubtful = Passages.of(text for text, origins in items if not origins or not untouched.issuperset(origins))
    copied = doubtful.found_in("\n".join(said_by_the_agent(body)))
    return (doubtful - still_held(db, namespace, copied)).out_of_trial(body)
