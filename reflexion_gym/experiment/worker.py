"""The driver of the loop in a run: it takes each arm through the trials of a job."""

from __future__ import annotations

import contextlib
import functools
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from reflexion_gym.core.errors import ConfigError, FatalModelError, MissingExtraError, ReflexionError, RunFolderError
from reflexion_gym.core.secrets import redact
from reflexion_gym.core.timed_thread import Overdue, TimedThread
from reflexion_gym.core.usage import Usage
from reflexion_gym.experiment.arms import ArmPlan
from reflexion_gym.experiment.ledger import Ledger
from reflexion_gym.experiment.plan import Plan
from reflexion_gym.experiment.role_meter import Books
from reflexion_gym.experiment.schedule import Work
from reflexion_gym.experiment.stage import Stage, without_calls
from reflexion_gym.loop.rules import Rules
from reflexion_gym.loop.trial_loop import TrialLoop
from reflexion_gym.models.faults import is_fatal_sdk_error
from reflexion_gym.store.records import Job, RunTrial
from reflexion_gym.store.reply_cache import Replies
from reflexion_gym.strategies.strategy import spans_tasks, writes_notes

T = TypeVar("T")
Histories = dict[str, list[RunTrial]]  # by arm

# Every other task would meet these too.
_FATAL = (FatalModelError, ConfigError, MissingExtraError, RunFolderError)
_PATIENCE_SECONDS = 600  # for what is no part of a trial


class Worker:
    def __init__(self, plan: Plan, ledger: Ledger) -> None:
        self._plan, self._ledger = plan, ledger
        self._set_stage()

    def run(self, work: Work) -> None:
        self._plan.streams.forget_before(work.oldest)
        if work.is_notes:
            for arm in self._plan.arms:
                self._write_closing_notes(arm, work)
            return
        (job,) = work.jobs
        replies = self._ledger.replies(job)
        histories = {arm.name: self._ledger.history(arm.name, job) for arm in self._plan.arms}
        for arm in self._plan.arms:
            if not arm.is_stream or self._ledger.is_open(arm.name, job):
                with self._errors_of(arm, work.jobs):
                    self._finish_task(arm, self._books(arm, job, replies), histories, work.seen)

    @contextlib.contextmanager
    def _errors_of(self, arm: ArmPlan, jobs: Sequence[Job]) -> Iterator[None]:
        try:
            yield
        except _FATAL:
            raise
        except Overdue:
            message = f"The trial took more than {self._plan.trial_timeout:g} s. Raise trial_timeout if it needs to."
            for job in jobs:
                self._ledger.record_error(arm.name, job, message, "")
            self.close(wait=0)
            self._set_stage()
        except (Exception, SystemExit) as error:  # noqa: BLE001
            message = str(error) if isinstance(error, ReflexionError) else f"{type(error).__name__}: {error}"
            if is_fatal_sdk_error(error):
                raise FatalModelError(redact(f"{message} Fix the key, quota or model name, then resume.")) from None
            for job in jobs:
                self._ledger.record_error(arm.name, job, redact(message), redact(traceback.format_exc()))
            self._on_stage(self._stage.close_env, _PATIENCE_SECONDS)  # The env may be in any state now.

    def close(self, wait: float = _PATIENCE_SECONDS) -> None:
        self._stage.given_up.set()
        if self._thread is None:
            self._stage.close_env()
        else:
            self._thread.end_with(self._stage.close_env, wait)

    def _set_stage(self) -> None:
        self._thread = None if self._plan.trial_timeout is None else TimedThread()
        self._stage = self._on_stage(lambda: Stage(self._plan, self._ledger), float("inf"))

    def _on_stage(self, work: Callable[[], T], seconds: float | None) -> T:
        return work() if self._thread is None or seconds is None else self._thread.run(work, seconds)

    def _books(self, arm: ArmPlan, job: Job, replies: Replies) -> Books:
        return Books(self._ledger, arm.name, job, replies, self._plan.fingerprints, self._stage.given_up)

    def _loop(self, arm: ArmPlan, job: Job, history: list[RunTrial], seen: int) -> TrialLoop:
        streams = self._plan.streams
        earlier = streams.first(seen, arm.name, arm.parts, job.repeat, self._ledger) if arm.is_stream else None
        return self._stage.loop(arm, history, earlier)

    def _finish_task(self, arm: ArmPlan, books: Books, histories: Histories, seen: int) -> None:
        history, stage, rules, job = histories[arm.name], self._stage, self._plan.rules(arm), books.job
        loop = self._loop(arm, job, history, seen)

        def next_trial(attempt: RunTrial | None, firsts: list[RunTrial]) -> RunTrial:
            attempt = attempt or (stage.shared_first(loop, books, firsts) if firsts else None)
            return stage.judge(loop, books, attempt or stage.play(loop, arm, books, len(history) + 1))

        while not loop.is_over(job.task_id):
            _require_progress(history, rules)
            unjudged = self._ledger.unjudged(arm.name, job, len(history) + 1)
            firsts = [] if history else list(self._first_attempts(books, histories))
            trial = self._on_stage(functools.partial(next_trial, unjudged, firsts), self._plan.trial_timeout)
            _require_known_usage(trial.usage, arm.name, rules)
            self._ledger.record(trial)
            loop.record(without_calls(trial))
            history.append(trial)

    def _first_attempts(self, books: Books, histories: Histories) -> Iterator[RunTrial]:
        for other in self._plan.alike[books.arm]:
            if first := next(iter(histories[other]), None) or self._ledger.unjudged(other, books.job, 1):
                yield first

    def _write_closing_notes(self, arm: ArmPlan, work: Work) -> None:
        """A note that fails is the error of the tasks that were about to read it. Later ones go on without it."""
        ledger, repeat = self._ledger, work.jobs[0].repeat
        writers = {part.name for part in arm.parts if spans_tasks(part) and writes_notes(part)}
        if not writers or not any(ledger.is_open(arm.name, job) for job in work.jobs):
            return
        for position in range(ledger.noted_until(arm.name, repeat), work.seen):
            ((job, history),) = ledger.stream(arm.name, repeat, position, position + 1)
            if history and writers - history[-1].closing_notes.keys():
                loop, books = self._loop(arm, job, history, position), self._books(arm, job, ledger.replies(job))
                with self._errors_of(arm, work.jobs):
                    for due in loop.notes_due(None):
                        write = functools.partial(self._stage.closing_note, due, books)
                        note = self._on_stage(write, self._plan.trial_timeout)
                        _require_known_usage({"strategy": note.usage}, arm.name, self._plan.rules(arm))
                        ledger.record_note(note)
            ledger.noted_until(arm.name, repeat, position + 1)


def _require_progress(history: list[RunTrial], rules: Rules) -> None:
    if rules.max_trials is None and history and not history[-1].known_tokens:
        raise ConfigError(
            f"A trial of the arm {history[-1].arm!r} cost no tokens, so tokens_per_task may never end its task. "
            "Set max_trials too, and resume."
        )


def _require_known_usage(usages: Mapping[str, Usage | None], arm: str, rules: Rules) -> None:
    for role, usage in usages.items() if rules.tokens else ():
        if usage is None:
            raise ConfigError(
                f"tokens_per_task cannot be kept, as the usage of the {role} in the arm {arm!r} is unknown. "
                "Have it call a Model that reports usage or return Reply(usage=...). If it calls no model, give it "
                "the attribute uses_model = False."
            )
