"""The one place that knows what a run has done and spent. Workers, local or remote, report here."""

from __future__ import annotations

import functools
import threading
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from reflexion_gym.core.call_context import Pacer
from reflexion_gym.core.errors import OTHER_OPENING, ConfigError, ReflexionWarning
from reflexion_gym.core.naming import time_now
from reflexion_gym.core.secrets import redact
from reflexion_gym.core.usage import FREE, Usage
from reflexion_gym.evaluation.records.error_records import BrokenAttempt, ErrorKind, ErrorRecord
from reflexion_gym.evaluation.records.folder import RunFolder
from reflexion_gym.evaluation.records.index import Chain, opens_differently
from reflexion_gym.evaluation.records.records import Job, RunNote, RunTrial, note_to_json, to_json
from reflexion_gym.evaluation.records.reply_cache import Replies, StoredReply
from reflexion_gym.evaluation.records.spending import Payment, Spending, read_spending
from reflexion_gym.plumbing.event_loop import wait_for

T = TypeVar("T")


class Stopped(BaseException):
    """Unwinds a worker. No `Exception`, so that an agent's own `except Exception` lets it through."""


class BudgetSpent(Exception):
    """The reason for a stop that is no error."""


class Budget(NamedTuple):
    """The most that a run may spend."""

    dollars: float | None = None
    tokens: float | None = None

    def less(self, spent: Collection[Spending]) -> Budget:
        """Returns what is left after these."""
        return Budget(
            None if self.dollars is None else self.dollars - sum(each.dollars_for_budget for each in spent),
            None if self.tokens is None else self.tokens - sum(each.tokens_for_budget for each in spent),
        )

    def refusal_of(self, usage: Usage | None) -> ConfigError | None:
        """Returns the error for a reply that cannot be counted against this budget, if it is one."""
        if (self.tokens and usage is None) or (self.dollars and (usage is None or usage.cost is None)):
            lacking = "usage" if usage is None else "a price"
            return ConfigError(f"A reply came without {lacking}, so the budget cannot be kept. Resume without one.")
        return None


@dataclass
class Tally:
    """One arm so far, for the progress display."""

    over: int = 0
    solved: int = 0
    errors: int = 0
    tokens: int = 0
    cost: float | None = 0.0
    # Already in the totals, from trials that are not recorded yet.
    under_way: dict[Job, list[Usage | None]] = field(default_factory=dict)

    def charge(self, usage: Usage | None, sign: int = 1) -> None:
        if usage is not None:
            self.tokens += sign * usage.total_tokens
        if usage is None or usage.cost is None or self.cost is None:
            self.cost = None
        else:
            self.cost += sign * usage.cost

    def take_back(self, job: Job) -> None:
        for usage in self.under_way.pop(job, ()):
            self.charge(usage, -1)


class Ledger(Pacer):
    """The owner of a run's folder and budget."""

    def __init__(self, folder: RunFolder, budget: Budget, on_trial: Callable[[RunTrial], object] | None = None) -> None:
        self._folder = folder
        self._budget = budget
        self._index = folder.index
        self._manifest = folder.manifest
        self._lock = threading.RLock()
        self._on_trial = on_trial
        self._telling = threading.Lock()
        self._stopping = threading.Event()
        self._closed = False
        self._watches_openings = not self._manifest.wording_varies
        self.stop_reason: BaseException | None = None
        self.tallies = {arm: Tally() for arm in self._manifest.arms}
        self._spending = read_spending(folder.path)
        self._dearest_call = FREE
        self._order = functools.cache(self._manifest.order)
        self._failed: set[tuple[str, Job]] = set()
        self._noted: dict[tuple[str, int], int] = {}  # by stream: the tasks whose closing notes have had their turn
        for arm in self.tallies:
            for chain in self._index.chains[arm].values():
                self._tally(arm, chain, chain)
        if budget.dollars and self._spending.has_unpriced_tokens:
            raise ConfigError(
                "This run has spent tokens at no known price, so max_cost cannot be kept. Use max_tokens_total."
            )

    def open_jobs(self, arms: Sequence[str]) -> list[Job]:
        jobs = (Job(task_id, repeat) for repeat in range(self._manifest.repeats) for task_id in self._manifest.tasks)
        return [job for job in jobs if not all(self._is_over(arm, job) for arm in arms)]

    def stop(self, reason: BaseException) -> None:
        with self._lock:
            if isinstance(self.stop_reason, BudgetSpent | None):  # A spent budget must not hide a graver reason.
                self.stop_reason = reason
            self._stopping.set()

    def close(self) -> None:
        """Turns away workers that are still busy."""
        self._closed = True
        self._stopping.set()

    # What workers call. Arguments and results must survive pickling.

    def history(self, arm: str, job: Job) -> list[RunTrial]:
        return list(map(self._index.read, self._index.chain(arm, job)))

    def stream(self, arm: str, repeat: int, start: int, end: int) -> list[tuple[Job, list[RunTrial]]]:
        """Returns the jobs at these positions of a stream, each with its trials."""
        jobs = (Job(task_id, repeat) for task_id in self._order(repeat)[start:end])
        return [(job, self.history(arm, job)) for job in jobs]

    def is_open(self, arm: str, job: Job) -> bool:
        """Returns whether the arm has work left on the job. One that ended in an error waits for a resume."""
        return not self._is_over(arm, job) and (arm, job) not in self._failed

    def noted_until(self, arm: str, repeat: int, tasks: int = 0) -> int:
        """Returns for how many tasks of the stream the closing notes have had their turn. `tasks` moves that on."""
        self._noted[arm, repeat] = max(tasks, self._noted.get((arm, repeat), 0))
        return self._noted[arm, repeat]

    def unjudged(self, arm: str, job: Job, number: int) -> RunTrial | None:
        return self._folder.attempts.get((arm, job, number))

    def notes_for_retry(self, arm: str, job: Job) -> dict[str, RunNote]:
        """Returns, by strategy, the notes that were written for a next trial of the job which has not ended."""
        chain = self._index.chain(arm, job)
        return self._index.notes_on(chain[-1].offset, closing=False) if chain else {}

    def replies(self, job: Job) -> Replies:
        return self._folder.write(lambda: self._folder.cache.load(job), self.stop)

    def may_go_on(self) -> None:
        """Raises once the run has stopped or its budget is spent. It is asked before anything that costs money."""
        budget, spent = self._budget, self._spending
        if budget.tokens is not None and spent.tokens_for_budget >= budget.tokens:
            amount = _with_assumed(f"{spent.tokens:,} tokens are spent", spent.assumed_tokens, "{:,}")
            self.stop(BudgetSpent(f"{amount}, and max_tokens_total is {budget.tokens:,.0f}"))
        if budget.dollars is not None and spent.dollars_for_budget >= budget.dollars:
            amount = _with_assumed(f"${spent.dollars:.4g} is spent", spent.assumed_dollars, "${:.4g}")
            self.stop(BudgetSpent(f"{amount}, and max_cost is ${budget.dollars:.4g}"))
        self.sleep(0)

    def sleep(self, seconds: float) -> None:
        if self._stopping.wait(seconds):
            raise Stopped

    def paid(
        self, usage: Usage | None, arm: str = "", job: Job | None = None, reply: StoredReply | None = None
    ) -> None:
        with self._lock:
            self._spending.add(Payment(usage))
            if usage is not None and usage.total_tokens > self._dearest_call.total_tokens:
                self._dearest_call = usage
            if job is not None and arm:
                self.tallies[arm].charge(usage)
                self.tallies[arm].under_way.setdefault(job, []).append(usage)
        self._write(lambda: self._folder.spending.append(Payment(usage).as_json()))
        if job is not None and reply is not None:
            self._write(lambda: self._folder.cache.store(job, reply))
        if refusal := self._budget.refusal_of(usage):
            self.stop(refusal)

    def paid_unanswered(self, assumed: Usage | None) -> None:
        """Records a request whose reply never came. The budget takes it for no cheaper than any call so far."""
        with self._lock:
            payment = Payment(None, max(assumed or FREE, self._dearest_call, key=lambda usage: usage.total_tokens))
            self._spending.add(payment)
        self._write(lambda: self._folder.spending.append(payment.as_json()))

    def record(self, trial: RunTrial) -> None:
        offset = self._write(lambda: self._folder.trials.append(to_json(trial)))
        with self._lock:
            self.tallies[trial.arm].take_back(trial.job)
            chain = self._index.add(offset, trial)
            self._tally(trial.arm, chain, chain[-1:])
            is_news = self._watches_openings and opens_differently(chain)
            if is_news:
                self._watches_openings = False
        if is_news:
            warnings.warn(OTHER_OPENING, ReflexionWarning, stacklevel=1)
        if self._on_trial is not None:
            try:
                with self._telling:  # One at a time, since few trackers are safe in threads.
                    wait_for(self._on_trial(self._index.with_notes(chain[-1], trial)))
            except SystemExit as leaving:
                self.stop(leaving)
            except Exception as error:  # noqa: BLE001
                message = f"on_trial raised {error!r:.200}. The trial is saved, and the run goes on."
                warnings.warn(redact(message), ReflexionWarning, stacklevel=1)

    def record_note(self, record: RunNote) -> None:
        offset = self._write(lambda: self._folder.notes.append(note_to_json(record)))
        with self._lock:
            self._index.add_note(offset, record)
            if record.note.is_closing:
                self.tallies[record.arm].take_back(record.job)
                self.tallies[record.arm].charge(record.usage)

    def keep_unjudged(self, trial: RunTrial) -> None:
        self._write(lambda: self._folder.unjudged.append(to_json(trial)))
        self._folder.attempts[trial.arm, trial.job, trial.number] = trial

    def record_error(
        self,
        arm: str,
        job: Job,
        message: str,
        details: str,
        kind: ErrorKind = "outage",
        attempt: BrokenAttempt | None = None,
    ) -> None:
        """Records that the arm's next trial of the job did not come about. `attempt` is what had begun of it."""
        if not self.is_open(arm, job):
            return
        number, sitting = len(self._index.chain(arm, job)) + 1, len(self._manifest.sittings) - 1
        error = ErrorRecord(arm, job, number, time_now(), message, details, kind, attempt or BrokenAttempt(), sitting)
        self._write(lambda: self._folder.errors.append(error.as_json()))
        with self._lock:
            self.tallies[arm].errors += 1
            self._failed.add((arm, job))

    def _write(self, writing: Callable[[], T]) -> T:
        if self._closed:
            raise Stopped
        return self._folder.write(writing, self.stop)

    def _is_over(self, arm: str, job: Job) -> bool:
        return self._manifest.rules(arm).is_over(self._index.chain(arm, job))

    def _tally(self, arm: str, chain: Chain, new: Chain) -> None:
        tally, rules = self.tallies[arm], self._manifest.rules(arm)
        for entry in new:
            tally.charge(entry.usage or Usage(entry.known_tokens + entry.closing_tokens, 0))
        tally.over += rules.is_over(chain)
        tally.solved += rules.is_over(chain) and rules.is_solved(chain)


def _with_assumed(spent: str, assumed: float, form: str) -> str:
    return f"{spent}, calls that got no reply may have cost {form.format(assumed)} more" if assumed else spent
