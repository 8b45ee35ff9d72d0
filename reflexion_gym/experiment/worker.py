"""The driver of the loop in a run: it plays the trials of a job, with every role under a meter."""

from __future__ import annotations

import contextlib
import time
import traceback
from dataclasses import replace

import gymnasium as gym

from reflexion_gym.core.errors import ConfigError, FatalModelError, MissingExtraError, ReflexionError, RunFolderError
from reflexion_gym.core.metering import Meter, Tab, metered_by
from reflexion_gym.core.naming import text_hash
from reflexion_gym.core.roles import Info
from reflexion_gym.core.secrets import redact
from reflexion_gym.core.trial import Trial
from reflexion_gym.core.usage import FREE
from reflexion_gym.experiment.arms import ArmPlan
from reflexion_gym.experiment.ledger import Ledger
from reflexion_gym.experiment.plan import Plan
from reflexion_gym.experiment.role_meter import Books, Place, RoleMeter
from reflexion_gym.loop.attempt import Attempt, play_out
from reflexion_gym.loop.episode import Episode
from reflexion_gym.loop.role import Role
from reflexion_gym.loop.trial_loop import TrialLoop
from reflexion_gym.models.faults import is_fatal_sdk_error
from reflexion_gym.models.model import private_copy
from reflexion_gym.store.records import Job, RunTrial
from reflexion_gym.tasks.task_sources import context_of, task_source, tools_of
from reflexion_gym.wrappers.stop_on_loop import StopOnLoop

# Every other task would meet these too.
_FATAL = (FatalModelError, ConfigError, MissingExtraError, RunFolderError)
Meters = dict[str, RoleMeter]  # by role


class Worker:
    """One env and one set of roles, used for job after job."""

    def __init__(self, plan: Plan, ledger: Ledger) -> None:
        self._plan, self._ledger = plan, ledger
        self._env: gym.Env[str, str] | None = None
        self._alike = {arm.name: [other.name for other in plan.arms if other.opens_like(arm)] for arm in plan.arms}
        plans = {(arm.name, kind): each for arm in plan.arms for kind, each in arm.roles.items()}
        self._models = {key: private_copy(each.model) for key, each in plans.items() if each.model}
        with metered_by(building := Tab(Meter())):
            self._roles = {key: replace(each, model=self._models.get(key)).build() for key, each in plans.items()}
        for usage in building.spent:
            ledger.paid(usage)

    def run(self, job: Job) -> None:
        replies = self._ledger.replies(job)
        histories = {arm.name: self._ledger.history(arm.name, job) for arm in self._plan.arms}
        for arm in self._plan.arms:
            books = Books(self._ledger, arm.name, job, replies, self._plan.fingerprints)
            try:
                self._finish_task(arm, books, histories)
            except _FATAL:
                raise
            except (Exception, SystemExit) as error:  # noqa: BLE001
                message = str(error) if isinstance(error, ReflexionError) else f"{type(error).__name__}: {error}"
                if is_fatal_sdk_error(error):
                    raise FatalModelError(redact(f"{message} Fix the key, quota or model name, then resume.")) from None
                self._ledger.record_error(arm.name, job, redact(message), redact(traceback.format_exc()))
                self.close()  # The env may be in any state now.

    def close(self) -> None:
        env, self._env = self._env, None
        if env is not None:
            with contextlib.suppress(Exception):
                env.close()

    def _finish_task(self, arm: ArmPlan, books: Books, histories: dict[str, list[RunTrial]]) -> None:
        history = histories[arm.name]
        loop = TrialLoop(
            arm.parts,
            self._plan.rules,
            evaluator=self._roles[arm.name, "evaluator"],
            reflector=self._roles.get((arm.name, "reflector")),
            window=arm.window,
            lessons=arm.lessons,
            history=map(_without_calls, history),
        )
        while not loop.is_over(books.job.task_id):
            attempt = self._stored_attempt(books, histories) or self._play(loop, arm, books, len(history) + 1)
            trial = self._judge(loop, books, attempt)
            self._ledger.record(trial)
            loop.record(_without_calls(trial))
            history.append(trial)

    def _stored_attempt(self, books: Books, histories: dict[str, list[RunTrial]]) -> RunTrial | None:
        """One that awaits its verdict, or another arm's first."""
        number = len(histories[books.arm]) + 1
        if kept := self._ledger.unjudged(books.arm, books.job, number):
            return kept
        for other in self._alike[books.arm] if number == 1 else ():
            if first := next(iter(histories[other]), None) or self._ledger.unjudged(other, books.job, 1):
                calls = first.calls and tuple(call for call in first.calls if call.role != "evaluator")
                return replace(first, arm=books.arm, shared=True, verdict=None, calls=calls)
        return None

    def _play(self, loop: TrialLoop, arm: ArmPlan, books: Books, number: int) -> RunTrial:
        self._ledger.may_go_on()
        job, start = books.job, time.monotonic()
        meters = {kind: self._meter(books, number, kind) for kind in ("reflector", "agent", "env")}
        with meters["env"].counting():
            env = self._open_env()
            observation, info = task_source(env).open(job.task_id, self._seed(job, 0), {})
        for due in loop.notes_due(job.task_id):
            loop.keep_note(due, meters["reflector"].run(due.write))
        with meters["reflector"].counting():
            episode = loop.begin(job.task_id, observation, info, context_of(env))
        hints = {"seed": self._seed(job, number), "temperature": arm.temperature(number)}
        trial = self._act(env, episode, info, hints, self._roles[arm.name, "agent"], meters)
        usage = {"agent": meters["agent"].usage, "evaluator": FREE, "reflector": meters["reflector"].usage}
        return RunTrial(
            **vars(trial),
            arm=arm.name,
            repeat=job.repeat,
            usage=usage | ({"env": meters["env"].usage} if meters["env"].spent else {}),
            seconds=time.monotonic() - start + sum(meter.cached_seconds for meter in meters.values()),
            calls=tuple(call for meter in meters.values() for call in meter.calls),
        )

    def _act(
        self, env: gym.Env[str, str], episode: Episode, info: Info, hints: Info, agent: Role, meters: Meters
    ) -> Trial:
        ended: list[Trial] = []

        def step(action: str) -> tuple[str, Info, bool]:
            action = meters["agent"].account_for(action)
            if agent.owns_loop:  # It may pay for a model that we do not see.
                self._ledger.may_go_on()
            with meters["env"].counting():
                observation, reward, terminated, truncated, info = env.step(action)
                episode.record(action, observation, float(reward), info)
                if terminated or truncated or episode.is_cut_off:
                    ended.append(episode.finished(terminated, info, self._plan.success))
            return observation, episode.info(info) | hints, bool(ended)

        play_out(agent, Attempt(episode.prompt, episode.info(info) | hints, tools_of(env), step), meters["agent"].run)
        return ended[0] if ended else episode.given_up()

    def _judge(self, loop: TrialLoop, books: Books, attempt: RunTrial) -> RunTrial:
        meter, start = self._meter(books, attempt.number, "evaluator"), time.monotonic()
        try:
            verdict = meter.run(loop.judge, _without_calls(attempt)).verdict
        except BaseException:
            self._ledger.keep_unjudged(attempt)
            raise
        return replace(
            attempt,
            verdict=verdict,
            usage={**attempt.usage, "evaluator": meter.usage},
            seconds=round(attempt.seconds + time.monotonic() - start + meter.cached_seconds, 4),
            calls=None if attempt.calls is None else (*attempt.calls, *meter.calls),
        )

    def _meter(self, books: Books, number: int, kind: str) -> RoleMeter:
        leader = self._alike[books.arm][0] if number == 1 and kind != "evaluator" else books.arm
        key = books.arm, kind
        return RoleMeter(
            books, Place(self._plan.seed, leader, number, kind), self._roles.get(key), self._models.get(key)
        )

    def _seed(self, job: Job, number: int) -> int:
        """The same in every arm and on every worker, so that luck is shared and a resume changes nothing."""
        return int(text_hash(f"{self._plan.seed}/{job.task_id}/{job.repeat}/{number}")[:7], 16)

    def _open_env(self) -> gym.Env[str, str]:
        if self._env is None:
            env = self._plan.env.make()
            self._env = StopOnLoop(env, max_steps=None) if self._plan.stop_on_loop else env
        return self._env


def _without_calls(trial: RunTrial) -> RunTrial:
    """For roles, since the prompt of an env's own grader may hold the answer."""
    return replace(trial, calls=()) if trial.calls else trial
