"""`NoteWriter`: the paid work of a store. Any number may run at once, and each note is claimed by one."""

from __future__ import annotations

import contextlib
import json
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from reflexion_gym.core.budget import Budget, Payment, Spending
from reflexion_gym.core.call_context import CallContext, current_context, in_context_with_threads
from reflexion_gym.core.errors import ServiceError
from reflexion_gym.core.log import LoggedTrial, Note, new_trial_id
from reflexion_gym.core.metering import Meter
from reflexion_gym.core.secrets import redact
from reflexion_gym.core.usage import Reply, Usage, total_usage, whole_usage
from reflexion_gym.loop.bound_strategy import BoundStrategy
from reflexion_gym.memory import sharing
from reflexion_gym.memory.database import Connection, Database
from reflexion_gym.memory.deleting import ALL_TRIALS, banned
from reflexion_gym.memory.items import digests_in
from reflexion_gym.memory.past import StoredPast
from reflexion_gym.memory.rows import Namespace, locked, namespace_now, trial_in, trial_row
from reflexion_gym.memory.schema import DUE, NOBODY_READS, SET_ASIDE
from reflexion_gym.models.faults import would_stop_every_call

CLAIM_SECONDS = 60.0  # A writer renews its claim while it lives, so this is how long a dead one's note waits.
MOST_FAILURES = 3
_MOST_FAILURES_RUNNING = 5  # Then the model's server is more likely at fault than the notes are.
_MOST_READS_KEPT = 100
_OURS = "trial = :trial AND strategy = :strategy AND claim = :claim"


@dataclass(frozen=True)
class NotesWritten:
    """What one `write_notes` did. `failed` notes are tried again by later calls, and `due` ones are still to write."""

    written: int
    failed: int
    due: int
    usage: Usage | None
    stopped_by_budget: bool


class NoteWriter:
    def __init__(
        self,
        database: Database,
        strategies: Mapping[str, BoundStrategy],
        namespace: str | None,
        *,
        blind: bool = True,
    ) -> None:
        self._database = database
        self._strategies = strategies
        self._blind = blind
        self.last_error: BaseException | None = None  # of a note that failed
        self._claim = new_trial_id()
        self._held: dict[str, str] | None = None  # the entry that it is writing
        self._spent: list[Usage | None] = []
        self._due = "state = :due AND strategy = :strategy" + (" AND namespace = :namespace" if namespace else "")
        self._values = {"due": DUE, "namespace": namespace}

    def write(
        self, most_notes: int | None, budget: Budget, most_failures: int = _MOST_FAILURES_RUNNING
    ) -> NotesWritten:
        """Writes notes until a limit is reached, or so many have failed in a row."""
        written = failed = running = 0
        with self._renewing_claims():
            while running < most_failures and written != most_notes and not self._has_spent(budget):
                if (entry := self._claimed()) is None:
                    break
                outcome = self._write_one(entry)
                written, failed = written + (outcome is True), failed + (outcome is False)
                running = running + 1 if outcome is False else 0
        due = self.count_due()
        return NotesWritten(written, failed, due, total_usage(self._spent), bool(due) and self._has_spent(budget))

    def count_due(self) -> int:
        with self._database.reading() as db:
            sql = f"SELECT COUNT(*) FROM memory_entries WHERE {self._due}"
            return sum(db.first(sql, **self._values, strategy=name)[0] for name in self._strategies)

    def _has_spent(self, budget: Budget) -> bool:
        payment, spending = Payment(total_usage(self._spent)), Spending()
        budget.require_countable(payment)
        spending.add(payment)
        return budget.why_spent(spending) is not None

    def _claimed(self) -> Any:
        """Returns the next entry that is due and free, once it is ours. One that failed comes last, and once."""
        for name in self._strategies:
            while True:
                free = {**self._values, "strategy": name, "now": time.time(), "claim": self._claim}
                is_free = f"{self._due} AND claimed_until < :now AND COALESCE(claim, '') <> :claim"
                with self._database.writing() as db:
                    entry = db.first(
                        f"SELECT * FROM memory_entries WHERE {is_free} ORDER BY failures, number LIMIT 1", **free
                    )
                    if entry is None:
                        break
                    claiming = f"UPDATE memory_entries SET claim = :claim, claimed_until = :until WHERE {is_free}"
                    if db.run(
                        f"{claiming} AND trial = :trial", **free, trial=entry.trial, until=time.time() + CLAIM_SECONDS
                    ):
                        self._held = self._key_of(entry)
                        return entry
        return None

    def _write_one(self, entry: Any) -> bool | None:
        """Returns whether the note could be written, or `None` if it is no longer wanted as it is."""
        with self._database.reading() as db:
            namespace = namespace_now(db, entry.namespace)
            row = trial_row(db, entry.trial)
        if row is None:
            return None
        strategy, trial = self._strategies[entry.strategy], trial_in(row)
        if trial.passed and row.readers == NOBODY_READS:  # No model may take it for a right answer either.
            self._spent.append(Usage(0, 0))
            return self._keep(entry, namespace, Note(trial.id, strategy.name, ""), set())
        past = StoredPast(self._database, namespace, strategy, trial.observation, row.owner, blind=self._blind)
        context = current_context()
        meter, note = Meter(context.meter), None
        try:
            with in_context_with_threads(CallContext(meter, context.pacer)):
                note = strategy.note(LoggedTrial(trial).seen_by(strategy.name, self._blind), past)
        except BaseException as error:
            if not _is_this_notes_fault(error):
                with contextlib.suppress(ServiceError), self._database.writing() as db:
                    self._release(db, entry)
                raise
            self._keep_failure(entry, namespace, error)
            self.last_error = error
            return False
        finally:
            reported = note.text.usage if note and isinstance(note.text, Reply) else None
            self._spent.append(whole_usage(reported, meter.spent) if reported else total_usage(meter.spent))
        return self._keep(entry, namespace, note, past.read)

    def _keep(self, entry: Any, before: Namespace, note: Note, read: set[str]) -> bool | None:
        with self._database.writing() as db:
            namespace = locked(db, entry.namespace)
            tokens = self._spent[-1].total_tokens if self._spent[-1] else 0
            db.run(
                "UPDATE memory_namespaces SET tokens = tokens + :tokens WHERE id = :id", tokens=tokens, id=namespace.id
            )
            if namespace.deletions != before.deletions:  # Its prompt may have held what was deleted meanwhile.
                self._release(db, entry)
                return None
            text = str(note.text) if note.text.strip() and not banned(db, namespace.id, digests_in(note.text)) else ""
            trials_read = sorted(read) if len(read) <= _MOST_READS_KEPT else [ALL_TRIALS]
            if not db.run(
                f"""UPDATE memory_entries SET note = :note, is_reflection = :reflection, trials_read = :read,
                error = NULL, claim = NULL, claimed_until = 0 WHERE {_OURS}""",
                **self._key_of(entry),
                note=json.dumps(text),
                reflection=int(note.is_reflection),
                read=json.dumps(trials_read if text else []),
            ):
                return None
            sharing.admit_note(db, namespace, trial_row(db, entry.trial), entry.strategy, text)
            return True

    def _keep_failure(self, entry: Any, before: Namespace, error: BaseException) -> None:
        """Frees the entry for other writers. It keeps our claim's name, so that this one does not take it again."""
        with self._database.writing() as db:
            self._held = None
            may_quote = locked(db, entry.namespace).deletions == before.deletions
            db.run(
                f"""UPDATE memory_entries SET state = :state, failures = :failures, error = :error, claimed_until = 0
                WHERE {_OURS}""",
                **self._key_of(entry),
                state=SET_ASIDE if entry.failures + 1 >= MOST_FAILURES else DUE,
                failures=entry.failures + 1,
                error=json.dumps(redact(str(error))[:500] if may_quote else ""),
            )

    def _release(self, db: Connection, entry: Any) -> None:
        db.run(f"UPDATE memory_entries SET claim = NULL, claimed_until = 0 WHERE {_OURS}", **self._key_of(entry))

    def _key_of(self, entry: Any) -> dict[str, str]:
        return {"trial": entry.trial, "strategy": entry.strategy, "claim": self._claim}

    @contextlib.contextmanager
    def _renewing_claims(self) -> Iterator[None]:
        is_done = threading.Event()

        def renew() -> None:
            while not is_done.wait(CLAIM_SECONDS / 4):
                with contextlib.suppress(ServiceError), self._database.writing() as db:
                    if held := self._held:
                        sql = f"UPDATE memory_entries SET claimed_until = :until WHERE {_OURS} AND claimed_until > 0"
                        db.run(sql, **held, until=time.time() + CLAIM_SECONDS)

        threading.Thread(target=renew, daemon=True).start()
        try:
            yield
        finally:
            is_done.set()


def _is_this_notes_fault(error: BaseException) -> bool:
    """Returns false for what every note would meet, such as a wrong key, and for Ctrl-C."""
    return isinstance(error, Exception) and not isinstance(error, ServiceError) and not would_stop_every_call(error)
