"""`Stage`: one env and one set of roles, on which trial after trial is played with every role under a meter."""

from __future__ import annotations

import contextlib
import threading
import time
from dataclasses import replace

import gymnasium as gym

from reflexion_gym.core.metering import Meter, Tab, metered_by
from reflexion_gym.core.naming import text_hash
from reflexion_gym.core.roles import Info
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
from reflexion_gym.models.model import private_copy
from reflexion_gym.store.records import Job, RunTrial
from reflexion_gym.tasks.task_sources import context_of, task_source, tools_of
from reflexion_gym.wrappers.stop_on_loop import StopOnLoop

Meters = dict[str, RoleMeter]  # by role


class Stage:
    def __init__(self, plan: Plan, ledger: Ledger) -> None:
        self._plan = plan
        self._env: gym.Env[str, str] | None = None
        self.given_up = threading.Event()  # once a trial here has run out of time
        plans = {(arm.name, kind): each for arm in plan.arms for kind, each in arm.roles.items()}
        self._models = {key: private_copy(each.model) for key, each in plans.items() if each.model}
        with metered_by(building := Tab(Meter())):
            self.roles = {key: replace(each, model=self._models.get(key)).build() for key, each in plans.items()}
        for usage in building.spent:
            ledger.paid(usage)

    def close_env(self) -> None:
        env, self._env = self._env, None
        if env is not None:
            with contextlib.suppress(Exception):
                env.close()

    def play(self, loop: TrialLoop, arm: ArmPlan, books: Books, number: int) -> RunTrial:
        books.may_go_on()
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
        trial = self._act(env, episode, info, hints, self.roles[arm.name, "agent"], meters)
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
            if agent.owns_loop or self.given_up.is_set():  # It may pay for a model that we do not see.
                meters["agent"].may_spend()
            with meters["env"].counting():
                observation, reward, terminated, truncated, info = env.step(action)
                episode.record(action, observation, float(reward), info)
                if terminated or truncated or episode.is_cut_off:
                    ended.append(episode.finished(terminated, info, self._plan.success))
            return observation, episode.info(info) | hints, bool(ended)

        play_out(agent, Attempt(episode.prompt, episode.info(info) | hints, tools_of(env), step), meters["agent"].run)
        return ended[0] if ended else episode.given_up()

    def judge(self, loop: TrialLoop, books: Books, attempt: RunTrial) -> RunTrial:
        meter, start = self._meter(books, attempt.number, "evaluator"), time.monotonic()
        try:
            verdict = meter.run(loop.judge, without_calls(attempt)).verdict
        except BaseException:
            books.ledger.keep_unjudged(attempt)
            raise
        return replace(
            attempt,
            verdict=verdict,
            usage={**attempt.usage, "evaluator": meter.usage},
            seconds=round(attempt.seconds + time.monotonic() - start + meter.cached_seconds, 4),
            calls=None if attempt.calls is None else (*attempt.calls, *meter.calls),
        )

    def _meter(self, books: Books, number: int, kind: str) -> RoleMeter:
        leader = self._plan.alike[books.arm][0] if number == 1 and kind != "evaluator" else books.arm
        key = books.arm, kind
        return RoleMeter(
            books, Place(self._plan.seed, leader, number, kind), self.roles.get(key), self._models.get(key)
        )

    def _seed(self, job: Job, number: int) -> int:
        """The same in every arm and on every worker, so that luck is shared and a resume changes nothing."""
        return int(text_hash(f"{self._plan.seed}/{job.task_id}/{job.repeat}/{number}")[:7], 16)

    def _open_env(self) -> gym.Env[str, str]:
        if self._env is None:
            env = self._plan.env.make()
            self._env = StopOnLoop(env, max_steps=None) if self._plan.stop_on_loop else env
        return self._env


def without_calls(trial: RunTrial) -> RunTrial:
    """For roles, since the prompt of an env's own grader may hold the answer."""
    return replace(trial, calls=()) if trial.calls else trial
