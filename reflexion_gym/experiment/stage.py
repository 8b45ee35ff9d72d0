"""`Stage`: one env and one set of roles, on which trial after trial is played with every role under a meter."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterable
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
from reflexion_gym.loop.trial_loop import DueNote, TrialLoop
from reflexion_gym.models.model import private_copy
from reflexion_gym.store.records import ClosingNote, Job, RunTrial
from reflexion_gym.strategies.past import Stretch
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

    def loop(self, arm: ArmPlan, history: Iterable[RunTrial], earlier: Stretch | None) -> TrialLoop:
        return TrialLoop(
            arm.parts,
            self._plan.rules(arm),
            evaluator=self.roles[arm.name, "evaluator"],
            reflector=self.roles.get((arm.name, "reflector")),
            window=arm.window,
            model=arm.strategy_model,
            lessons=arm.lessons,
            history=map(without_calls, history),
            earlier=earlier,
        )

    def shared_first(self, loop: TrialLoop, books: Books, firsts: list[RunTrial]) -> RunTrial | None:
        """Of other arms' first attempts, one that was told just what this arm would tell it."""
        meter, given = self._meter(books, 1, "reflector"), firsts[0]
        opening = Trial(given.task_id, 1, given.instructions, given.observation, given.context, lessons=given.lessons)
        with meter.counting():
            opening = loop.with_memory(opening)
        if (first := next((each for each in firsts if each.memory == opening.memory), None)) is None:
            return None
        played = first.calls and (*meter.calls, *(call for call in first.calls if call.role in ("agent", "env")))
        usage = {role: each for role, each in first.usage.items() if role != "notes"} | {"reflector": meter.usage}
        ours = {"arm": books.arm, "recalls": opening.recalls, "closing_notes": {}, "usage": usage, "calls": played}
        return replace(first, shared=True, verdict=None, **ours)  # type: ignore[arg-type]

    def closing_note(self, due: DueNote, books: Books) -> ClosingNote:
        books.may_go_on()
        number, name, start = due.subject.trial.number, due.part.name, time.monotonic()
        meter = self._meter(books, number + 1, "reflector", f"{books.arm}/{name}")
        note = _written(due, meter)
        seconds = round(time.monotonic() - start + meter.cached_seconds, 4)
        return ClosingNote(books.arm, books.job, number, name, str(note), meter.usage, seconds, tuple(meter.calls))

    def play(self, loop: TrialLoop, arm: ArmPlan, books: Books, number: int) -> RunTrial:
        books.may_go_on()
        job, start = books.job, time.monotonic()
        meters = {kind: self._meter(books, number, kind) for kind in ("reflector", "agent", "env")}
        with meters["env"].counting():
            env = self._open_env()
            observation, info = task_source(env).open(job.task_id, self._seed(job, 0), {})
        for due in loop.notes_due(job.task_id):
            loop.keep_note(due, _written(due, meters["reflector"]))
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

    def _meter(self, books: Books, number: int, kind: str, owner: str | None = None) -> RoleMeter:
        leader = self._plan.alike[books.arm][0] if number == 1 and kind != "evaluator" else books.arm
        key = books.arm, kind
        return RoleMeter(
            books, Place(self._plan.seed, owner or leader, number, kind), self.roles.get(key), self._models.get(key)
        )

    def _seed(self, job: Job, number: int) -> int:
        """The same in every arm and on every worker, so that luck is shared and a resume changes nothing."""
        return int(text_hash(f"{self._plan.seed}/{job.task_id}/{job.repeat}/{number}")[:7], 16)

    def _open_env(self) -> gym.Env[str, str]:
        if self._env is None:
            env = self._plan.env.make()
            self._env = StopOnLoop(env, max_steps=None) if self._plan.stop_on_loop else env
        return self._env


def _written(due: DueNote, meter: RoleMeter) -> str:
    before = len(meter.spent)
    note = meter.run(due.write)
    if note and due.part.may_hide_usage and len(meter.spent) == before:
        meter.lose_count()
    return note


def without_calls(trial: RunTrial) -> RunTrial:
    """For roles, since the prompt of an env's own grader may hold the answer."""
    return replace(trial, calls=()) if trial.calls else trial
