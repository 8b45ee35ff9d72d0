"""The one place that knows what a run has done and spent. Workers, local or remote, report here."""

from __future__ import annotations

import datetime
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import TypeVar

from reflexion_gym.core.errors import ConfigError
from reflexion_gym.core.trial import ends_task
from reflexion_gym.core.usage import Usage
from reflexion_gym.evaluation.folder import SPENDING, TRIALS, UNJUDGED, RunFolder
from reflexion_gym.evaluation.journal import Row, read_journal, read_row
from reflexion_gym.evaluation.plan import Job
from reflexion_gym.evaluation.records import RunTrial, from_json, to_json, usage_in
from reflexion_gym.evaluation.results import require_next_trial

Result = TypeVar("Result")


class Stopped(BaseException):
    """Unwinds a worker. No `Exception`, so that an agent's own `except Exception` lets it through."""


class BudgetSpent(Exception):
    pass


@dataclass(frozen=True)
class Budget:
    dollars: float | None = None
    tokens: int | None = None

    def __post_init__(self) -> None:
        for name, limit in (("max_cost", self.dollars), ("max_tokens_total", self.tokens)):
            if limit is not None and not (isinstance(limit, int | float) and limit > 0):
                raise ConfigError(f"{name} must be a number above 0, not {limit!r}.")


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
        self.tokens += sign * usage.total_tokens if usage else 0
        priced = usage is not None and usage.cost is not None and self.cost is not None
        self.cost = (self.cost or 0) + sign * (usage.cost or 0) if usage and priced else None


class Ledger:
    def __init__(self, folder: RunFolder, budget: Budget) -> None:
        self._folder, self._budget = folder, budget
        self._max_trials: int = folder.manifest["max_trials"]
        self._lock = threading.RLock()
        self._stopping = threading.Event()
        self._closed = False
        self.stop_reason: BaseException | None = None
        self.tallies = {arm: Tally() for arm in folder.manifest["arms"]}
        self._tokens, self._dollars = 0, 0.0
        self._offsets: dict[tuple[str, Job], list[int]] = defaultdict(list)
        self._over: set[tuple[str, Job]] = set()
        for offset, trial in read_journal(folder.path / TRIALS, from_json):
            earlier = len(self._offsets[trial.arm, _job_of(trial)])
            require_next_trial(folder.path, trial, earlier if trial.arm in self.tallies else -1)
            self._note_trial(offset, trial)
        for _, usage in read_journal(folder.path / SPENDING, usage_in):
            self._note_spending(usage)
            if budget.dollars and usage and usage.cost is None:
                raise ConfigError(
                    "This run has spent tokens at no known price, so max_cost cannot be kept. Use max_tokens_total."
                )
        self._unjudged = {
            (trial.arm, _job_of(trial), trial.number): offset
            for offset, trial in read_journal(folder.path / UNJUDGED, from_json)
        }

    def open_jobs(self) -> list[Job]:
        manifest = self._folder.manifest
        jobs = (Job(task_id, repeat) for repeat in range(manifest["repeats"]) for task_id in manifest["tasks"])
        return [job for job in jobs if not all((arm, job) in self._over for arm in self.tallies)]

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
        return [from_json(read_row(self._folder.path / TRIALS, offset)) for offset in self._offsets.get((arm, job), ())]

    def unjudged(self, arm: str, job: Job, number: int) -> RunTrial | None:
        offset = self._unjudged.get((arm, job, number))
        return None if offset is None else from_json(read_row(self._folder.path / UNJUDGED, offset))

    def replies(self, job: Job) -> dict[str, Row]:
        return self._folder.cache.load(job)

    def may_go_on(self) -> None:
        """Asked before anything that costs money."""
        budget = self._budget
        if budget.tokens is not None and self._tokens >= budget.tokens:
            self.stop(BudgetSpent(f"{self._tokens:,} tokens are spent, and max_tokens_total is {budget.tokens:,}"))
        if budget.dollars is not None and self._dollars >= budget.dollars:
            self.stop(BudgetSpent(f"${self._dollars:.4g} is spent, and max_cost is ${budget.dollars:.4g}"))
        self.sleep(0)

    def sleep(self, seconds: float) -> None:
        if self._stopping.wait(seconds):
            raise Stopped

    def paid(self, arm: str, job: Job, usage: Usage | None, reply: Row | None) -> None:
        with self._lock:
            self._note_spending(usage)
            self.tallies[arm].charge(usage)
            self.tallies[arm].under_way.setdefault(job, []).append(usage)
        self._write(lambda: self._folder.spending.append({"usage": usage and asdict(usage)}))
        if reply is not None:
            self._write(lambda: self._folder.cache.store(job, reply))
        budget = self._budget
        if (budget.tokens and usage is None) or (budget.dollars and (usage is None or usage.cost is None)):
            lacking = "usage" if usage is None else "a price"
            self.stop(ConfigError(f"A reply came without {lacking}, so the budget cannot be kept. Resume without one."))

    def record(self, trial: RunTrial) -> None:
        self._note_trial(self._write(lambda: self._folder.trials.append(to_json(trial))), trial)

    def keep_unjudged(self, trial: RunTrial) -> None:
        offset = self._write(lambda: self._folder.unjudged.append(to_json(trial)))
        self._unjudged[trial.arm, _job_of(trial), trial.number] = offset

    def record_error(self, arm: str, job: Job, message: str, details: str) -> None:
        if (arm, job) in self._over:
            return
        row = {
            "arm": arm,
            "repeat": job.repeat,
            "task_id": job.task_id,
            "number": len(self._offsets.get((arm, job), ())) + 1,
            "time": datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
            "message": message,
            "traceback": details,
        }
        self._write(lambda: self._folder.errors.append(row))
        with self._lock:
            self.tallies[arm].errors += 1

    def _write(self, writing: Callable[[], Result]) -> Result:
        if self._closed:
            raise Stopped
        return self._folder.write(writing, self.stop)

    def _note_spending(self, usage: Usage | None) -> None:
        with self._lock:
            self._tokens += usage.total_tokens if usage else 0
            self._dollars += (usage.cost or 0) if usage else 0

    def _note_trial(self, offset: int, trial: RunTrial) -> None:
        with self._lock:
            chain, tally = (trial.arm, _job_of(trial)), self.tallies[trial.arm]
            self._offsets[chain].append(offset)
            for usage in tally.under_way.pop(_job_of(trial), ()):
                tally.charge(usage, -1)
            for usage in trial.usage.values():
                tally.charge(usage)
            if ends_task(trial.passed, trial.number, self._max_trials):
                self._over.add(chain)
                tally.over += 1
                tally.solved += bool(trial.success)


def _job_of(trial: RunTrial) -> Job:
    return Job(trial.task_id, trial.repeat)
