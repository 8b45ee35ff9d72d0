"""The driver of the loop in a run: it takes each arm through the trials of a job."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from reflexion_gym.core.errors import ConfigError, FatalModelError, MissingExtraError, ReflexionError, RunFolderError
from reflexion_gym.core.secrets import redact
from reflexion_gym.experiment.arms import ArmPlan
from reflexion_gym.experiment.ledger import Ledger
from reflexion_gym.experiment.plan import Plan
from reflexion_gym.experiment.role_meter import Books
from reflexion_gym.experiment.stage import Stage, without_calls
from reflexion_gym.experiment.timed_thread import Overdue, TimedThread
from reflexion_gym.loop.rules import Rules
from reflexion_gym.loop.trial_loop import TrialLoop
from reflexion_gym.models.faults import is_fatal_sdk_error
from reflexion_gym.store.records import Job, RunTrial

T = TypeVar("T")
Histories = dict[str, list[RunTrial]]  # by arm

# Every other task would meet these too.
_FATAL = (FatalModelError, ConfigError, MissingExtraError, RunFolderError)
_PATIENCE_SECONDS = 600  # for what is no part of a trial


class Worker:
    def __init__(self, plan: Plan, ledger: Ledger) -> None:
        self._plan, self._ledger = plan, ledger
        self._set_stage()

    def run(self, job: Job) -> None:
        replies = self._ledger.replies(job)
        histories = {arm.name: self._ledger.history(arm.name, job) for arm in self._plan.arms}
        for arm in self._plan.arms:
            books = Books(self._ledger, arm.name, job, replies, self._plan.fingerprints, self._stage.given_up)
            try:
                self._finish_task(arm, books, histories)
            except _FATAL:
                raise
            except Overdue:
                message = (
                    f"The trial took more than {self._plan.trial_timeout:g} s. Raise trial_timeout if it needs to."
                )
                self._ledger.record_error(arm.name, job, message, "")
                self.close(wait=0)
                self._set_stage()
            except (Exception, SystemExit) as error:  # noqa: BLE001
                message = str(error) if isinstance(error, ReflexionError) else f"{type(error).__name__}: {error}"
                if is_fatal_sdk_error(error):
                    raise FatalModelError(redact(f"{message} Fix the key, quota or model name, then resume.")) from None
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

    def _finish_task(self, arm: ArmPlan, books: Books, histories: Histories) -> None:
        history, stage, rules = histories[arm.name], self._stage, self._plan.rules(arm)
        loop = TrialLoop(
            arm.parts,
            rules,
            evaluator=stage.roles[arm.name, "evaluator"],
            reflector=stage.roles.get((arm.name, "reflector")),
            window=arm.window,
            lessons=arm.lessons,
            history=map(without_calls, history),
        )

        def next_trial(stored: RunTrial | None) -> RunTrial:
            return stage.judge(loop, books, stored or stage.play(loop, arm, books, len(history) + 1))

        while not loop.is_over(books.job.task_id):
            _require_progress(history, rules)
            stored = self._stored_attempt(books, histories)
            trial = self._on_stage(functools.partial(next_trial, stored), self._plan.trial_timeout)
            _require_known_usage(trial, rules)
            self._ledger.record(trial)
            loop.record(without_calls(trial))
            history.append(trial)

    def _stored_attempt(self, books: Books, histories: Histories) -> RunTrial | None:
        """One that awaits its verdict, or another arm's first."""
        number = len(histories[books.arm]) + 1
        if kept := self._ledger.unjudged(books.arm, books.job, number):
            return kept
        for other in self._plan.alike[books.arm] if number == 1 else ():
            if first := next(iter(histories[other]), None) or self._ledger.unjudged(other, books.job, 1):
                calls = first.calls and tuple(call for call in first.calls if call.role != "evaluator")
                return replace(first, arm=books.arm, shared=True, verdict=None, calls=calls)
        return None


def _require_progress(history: list[RunTrial], rules: Rules) -> None:
    if rules.max_trials is None and history and not history[-1].known_tokens:
        raise ConfigError(
            f"A trial of the arm {history[-1].arm!r} cost no tokens, so tokens_per_task may never end its task. "
            "Set max_trials too, and resume."
        )


def _require_known_usage(trial: RunTrial, rules: Rules) -> None:
    for role, usage in trial.usage.items() if rules.tokens else ():
        if usage is None:
            raise ConfigError(
                f"tokens_per_task cannot be kept, as the usage of the {role} in the arm {trial.arm!r} is unknown. "
                "Have it call a Model that reports usage or return Reply(usage=...). If it calls no model, give it "
                "the attribute uses_model = False."
            )
