"""`RunJournal`: what a run has done so far. It alone writes to the run's folder while workers are busy."""

from __future__ import annotations

import functools
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import TypeVar

from reflexion_gym.core.budget import Payment
from reflexion_gym.core.errors import OTHER_OPENING, ReflexionWarning
from reflexion_gym.core.naming import time_now
from reflexion_gym.core.reply_cache import Replies, StoredReply
from reflexion_gym.evaluation.records.error_records import BrokenAttempt, ErrorKind, ErrorRecord, Refusal
from reflexion_gym.evaluation.records.folder import RunFolder
from reflexion_gym.evaluation.records.index import opens_differently
from reflexion_gym.evaluation.records.trials import Job, RunNote, RunTrial, note_to_json, to_json
from reflexion_gym.evaluation.running.progress import Progress
from reflexion_gym.evaluation.running.stopping import Stopped, StopSignal

T = TypeVar("T")


class RunJournal:
    """Reads and records the trials, notes, errors and payments of a run, for any number of threads.

    Args:
        folder: The run's open folder.
        signal: Is told to stop the run if a write fails.
        progress: Is told of each trial, note and error.
        on_trial: Is given each trial once it is saved.
    """

    def __init__(
        self, folder: RunFolder, signal: StopSignal, progress: Progress, on_trial: Callable[[RunTrial], None] | None
    ) -> None:
        self._folder = folder
        self._index = folder.index
        self._manifest = folder.manifest
        self._signal = signal
        self._progress = progress
        self._on_trial = on_trial
        self._lock = threading.Lock()
        self._may_warn_of_openings = not self._manifest.wording_varies
        self._order = functools.cache(self._manifest.order)
        self._failed: set[tuple[str, Job]] = set()  # since this start of the run
        self.refused_tasks: set[str] = set()  # of those, the tasks whose error was a refused prompt
        self._noted: dict[tuple[str, int], int] = {}  # by arm and repeat

    def open_jobs(self, arms: Sequence[str]) -> list[Job]:
        """Returns the jobs that one of these arms has not finished."""
        jobs = (Job(task_id, repeat) for repeat in range(self._manifest.repeats) for task_id in self._manifest.tasks)
        return [job for job in jobs if not all(self._is_over(arm, job) for arm in arms)]

    def is_open(self, arm: str, job: Job) -> bool:
        """Returns whether the arm has work left on the job. One that ended in an error waits for a resume."""
        return not self._is_over(arm, job) and (arm, job) not in self._failed

    def history(self, arm: str, job: Job) -> list[RunTrial]:
        return list(map(self._index.read, self._index.chain(arm, job)))

    def stream(self, arm: str, repeat: int, start: int, end: int) -> list[tuple[Job, list[RunTrial]]]:
        """Returns the jobs at these positions of a stream, each with its trials."""
        jobs = (Job(task_id, repeat) for task_id in self._order(repeat)[start:end])
        return [(job, self.history(arm, job)) for job in jobs]

    def tasks_noted(self, arm: str, repeat: int) -> int:
        """Returns for how many tasks of the stream the closing notes have been written, or have failed."""
        return self._noted.get((arm, repeat), 0)

    def set_tasks_noted(self, arm: str, repeat: int, tasks: int) -> None:
        self._noted[arm, repeat] = tasks

    def unjudged(self, arm: str, job: Job, number: int) -> RunTrial | None:
        """Returns the trial of that number, if it was played and its evaluator then failed."""
        return self._folder.attempts.get((arm, job, number))

    def notes_for_retry(self, arm: str, job: Job) -> dict[str, RunNote]:
        """Returns, by strategy, the notes that were written for a next trial of the job which has not ended."""
        chain = self._index.chain(arm, job)
        return self._index.notes_on(chain[-1].offset, closing=False) if chain else {}

    def replies(self, job: Job) -> Replies:
        return self._folder.write(lambda: self._folder.cache.load(job), self._signal.stop)

    def record_payment(self, payment: Payment, job: Job, reply: StoredReply | None) -> None:
        self._write(lambda: self._folder.spending.append(payment.as_json()))
        if reply is not None:
            self._write(lambda: self._folder.cache.store(job, reply))

    def record_trial(self, trial: RunTrial) -> None:
        offset = self._write(lambda: self._folder.trials.append(to_json(trial)))
        with self._lock:
            chain = self._index.add(offset, trial)
            must_warn = self._may_warn_of_openings and opens_differently(chain)
            if must_warn:
                self._may_warn_of_openings = False
        self._progress.add_trial(trial.arm, trial.job, chain)
        if must_warn:
            warnings.warn(OTHER_OPENING, ReflexionWarning, stacklevel=1)
        if self._on_trial is not None:
            self._on_trial(self._index.with_notes(chain[-1], trial))

    def record_note(self, record: RunNote) -> None:
        offset = self._write(lambda: self._folder.notes.append(note_to_json(record)))
        with self._lock:
            self._index.add_note(offset, record)
        if record.note.is_closing:
            self._progress.add_closing_note(record)

    def record_unjudged(self, trial: RunTrial) -> None:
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
        refusal: Refusal | None = None,
    ) -> None:
        """Records that an error kept the arm from its next trial of the job. `attempt` is the part that was played."""
        if not self.is_open(arm, job):
            return
        number, start = len(self._index.chain(arm, job)) + 1, len(self._manifest.starts) - 1
        attempt = attempt or BrokenAttempt()
        error = ErrorRecord(arm, job, number, time_now(), message, details, kind, attempt, start, refusal)
        if refusal:
            self.refused_tasks.add(job.task_id)
        self._write(lambda: self._folder.errors.append(error.as_json()))
        self._failed.add((arm, job))
        self._progress.add_error(arm)

    def _write(self, writing: Callable[[], T]) -> T:
        if self._signal.is_closed:
            raise Stopped
        return self._folder.write(writing, self._signal.stop)

    def _is_over(self, arm: str, job: Job) -> bool:
        return self._manifest.rules(arm).is_over(self._index.chain(arm, job))
