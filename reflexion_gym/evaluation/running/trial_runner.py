"""`TrialRunner`: plays trial after trial with one env and one set of roles, and counts the calls of each role."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import gymnasium as gym

from reflexion_gym.core.call_context import CallContext, in_context
from reflexion_gym.core.errors import ConfigError
from reflexion_gym.core.log import LogPrefix
from reflexion_gym.core.metering import Meter
from reflexion_gym.core.naming import text_hash
from reflexion_gym.core.reply_cache import ReplyCache
from reflexion_gym.core.roles import Info
from reflexion_gym.core.trial import Trial, changed
from reflexion_gym.core.usage import FREE, Usage, total_usage
from reflexion_gym.envs.endings import discard_trial, end_trial, take_step
from reflexion_gym.envs.task_sources import attachments_of, attempt_settings_of, context_of, task_source, tools_of
from reflexion_gym.evaluation.records.error_records import BrokenAttempt
from reflexion_gym.evaluation.records.manifest import stream_id
from reflexion_gym.evaluation.records.trials import Job, RunNote, RunTrial, run_trial_id, without_calls
from reflexion_gym.evaluation.running.arms import ArmPlan
from reflexion_gym.evaluation.running.no_repeat import play_without_repeating
from reflexion_gym.evaluation.running.plan import Plan
from reflexion_gym.evaluation.running.role_calls import ArmJob, CallsInFlight, CallSite, RoleCalls
from reflexion_gym.evaluation.running.shared_state import SharedState
from reflexion_gym.loop.attempt import Attempt, Line, StepFunction, play_out
from reflexion_gym.loop.building import build_loop
from reflexion_gym.loop.episode import Episode, SuccessTest
from reflexion_gym.loop.trial_loop import DueNote, TrialLoop
from reflexion_gym.models.model import private_copy
from reflexion_gym.wrappers.branching import Branches
from reflexion_gym.wrappers.opening import open_episode
from reflexion_gym.wrappers.stop_on_loop import StopOnLoop

_PLAYING_ROLES = ("agent", "env")


class OpenAttempt(NamedTuple):
    """An attempt that its agent has begun and not finished."""

    opening: Trial
    agent: RoleCalls

    def broken_off(self) -> BrokenAttempt:
        return BrokenAttempt.after(list(self.agent.calls), self.agent.usage_in_mid_turn)


class TrialRunner:
    """Plays the trials and writes the notes of one worker. After an error, `open_attempt` is the one that broke off."""

    def __init__(self, plan: Plan, shared: SharedState) -> None:
        self._plan = plan
        self._env: gym.Env[str, str] | None = None
        self.in_flight = CallsInFlight()
        self.open_attempt: OpenAttempt | None = None
        role_plans = {(arm.name, kind): role for arm in plan.arms for kind, role in arm.roles.items()}
        self._models = {key: private_copy(role.model) for key, role in role_plans.items() if role.model}
        with in_context(CallContext(Meter(pay=shared.ledger.pay))):
            self._roles = {key: replace(role, model=self._models.get(key)).build() for key, role in role_plans.items()}

    def close_env(self) -> None:
        env, self._env = self._env, None
        if env is not None:
            with contextlib.suppress(Exception), contextlib.closing(env):
                discard_trial(env)

    def loop(self, arm: ArmPlan, job: Job, history: Iterable[RunTrial], earlier: LogPrefix | None) -> TrialLoop:
        """Returns the loop for one arm on one job, which goes on from its stored trials."""
        return build_loop(
            arm.strategies_in(job.repeat),
            self._plan.rules(arm),
            evaluator=self._roles[arm.name, "evaluator"],
            reflector=self._roles.get((arm.name, "reflector")),
            window=arm.window,
            model=arm.strategy_model,
            history=map(without_calls, history),
            earlier=earlier,
            name_trial=lambda task_id, number: run_trial_id(arm.name, job, number),
            stream=self._plan.training.stream or stream_id(self._plan.run_id, arm.name, job.repeat),
        )

    def next_trial(self, loop: TrialLoop, arm: ArmPlan, arm_job: ArmJob, firsts: Sequence[RunTrial]) -> RunTrial:
        """Returns the job's next trial, judged. `firsts` are other arms' first attempts, one of which it may share."""
        number = len(loop.history.chain(arm_job.job.task_id)) + 1
        attempt = arm_job.shared.journal.unjudged(arm.name, arm_job.job, number)
        if attempt is None and firsts:
            attempt = self._shared_first(loop, arm_job, firsts)
        if attempt is None:
            attempt = self._play(loop, arm, arm_job, number)
        return self._judge(loop, arm_job, attempt)

    def write_closing_note(self, due: DueNote, arm_job: ArmJob) -> None:
        """Records a note for the later tasks of a stream. If one was already written for a retry, it is reused."""
        arm_job.may_go_on()
        number, name = due.trial.number, due.strategy.name
        written = arm_job.shared.journal.notes_for_retry(arm_job.arm, arm_job.job).get(name)
        if written is None:
            counted = self._calls_of(arm_job, number + 1, "reflector", f"{arm_job.arm}/{name}")
            written = _write_note(due, arm_job, counted)
        self.require_known_usage(arm_job.arm, "strategy", written.usage)
        arm_job.shared.journal.record_note(written._replace(note=written.note._replace(is_closing=True)))

    def require_known_usage(self, arm: str, role: str, usage: Usage | None) -> None:
        if usage is None and self._plan.tokens_per_task:
            raise ConfigError(
                f"tokens_per_task cannot be kept, as the usage of the {role} in the arm {arm!r} is unknown. "
                "Have it call a Model that reports usage or return Reply(usage=...). If it calls no model, give it "
                "the attribute uses_model = False."
            )

    def own_opening(self, loop: TrialLoop, arm_job: ArmJob, other: Trial) -> tuple[Trial, RoleCalls]:
        """Returns how this arm's first trial opens, given another arm's, and its strategies' calls."""
        counted = self._calls_of(arm_job, 1, "reflector")
        with counted.counting():
            info = {"instructions": other.instructions}
            return loop.begin(other.task_id, other.observation, info, other.context).opening, counted

    def _shared_first(self, loop: TrialLoop, arm_job: ArmJob, firsts: Sequence[RunTrial]) -> RunTrial | None:
        """Returns another arm's first attempt as this arm's, if it was told just what this arm would tell it."""
        opening, counted = self.own_opening(loop, arm_job, firsts[0])
        first = next((each for each in firsts if each.memory == opening.memory), None)
        if first is None:
            return None
        usage = {role: each for role, each in first.usage.items() if role != "notes"}
        calls = first.calls
        if calls is not None:
            calls = (*counted.calls, *(call for call in calls if call.role in _PLAYING_ROLES))
        return replace(
            first,
            id=opening.id,
            arm=arm_job.arm,
            shared=True,
            verdict=None,
            recalls=opening.recalls,
            closing_notes={},
            usage={**usage, "reflector": counted.usage},
            calls=calls,
        )

    def _play(self, loop: TrialLoop, arm: ArmPlan, arm_job: ArmJob, number: int) -> RunTrial:
        arm_job.may_go_on()
        job, start = arm_job.job, time.monotonic()
        by_role = {kind: self._calls_of(arm_job, number, kind) for kind in ("reflector", *_PLAYING_ROLES)}
        with by_role["env"].counting():
            env = self._open_env()
            observation, info = self._open_task(env, job)
        seconds = time.monotonic() - start
        notes = self._notes_for(loop, arm_job, number, by_role["reflector"].cache)
        start = time.monotonic()
        with by_role["reflector"].counting():
            episode = loop.begin(job.task_id, observation, info, context_of(env))
        with by_role["env"].counting():
            info = open_episode(env, episode, info, lambda: self._open_task(env, job))

        agent = self._roles[arm.name, "agent"]
        hints = {"seed": seed_of(self._plan.seed, job, number), "temperature": arm.temperature(number)}
        steps = _MeteredSteps(env, episode, hints, self._plan.success, by_role, arm_job, agent.owns_loop)
        branches = Branches(env, episode, lambda: self._another_env(job))
        attempt = Attempt(
            episode.prompt,
            episode.info(info) | hints,
            tools_of(env),
            steps.take,
            branch=lambda: _MeteredBranch(branches.begin, steps),
            **attempt_settings_of(env, episode.opening.kept_steps),
        )
        self.open_attempt = OpenAttempt(episode.opening, by_role["agent"])
        with contextlib.closing(branches), by_role["agent"].counting():
            if arm.avoids_repeats and number > 1:
                failed = (entry.trial for entry in loop.history.chain(job.task_id))
                play_without_repeating(agent, attempt, episode, failed, env, by_role["agent"])
            else:
                play_out(agent, attempt, by_role["agent"].end_turn)
        trial = steps.trial or steps.stop()
        if not self.in_flight.abandoned:  # If it ended after its time limit, the worker records it as an error.
            self.open_attempt = None

        usage = {"agent": by_role["agent"].usage, "evaluator": FREE}
        usage["reflector"] = total_usage([*(note.usage for note in notes), by_role["reflector"].usage])
        if by_role["env"].meter.used:
            usage["env"] = by_role["env"].usage
        seconds += time.monotonic() - start
        seconds += sum(note.seconds for note in notes)
        seconds += sum(counted.meter.cached_seconds for counted in by_role.values())
        return RunTrial(
            **vars(trial),
            arm=arm.name,
            repeat=job.repeat,
            usage=usage,
            seconds=seconds,
            calls=tuple(call for counted in by_role.values() for call in counted.calls),
            attachments=attachments_of(env, attempt.attachments),
        )

    def _notes_for(self, loop: TrialLoop, arm_job: ArmJob, number: int, cache: ReplyCache) -> list[RunNote]:
        """Returns the notes that this trial is about to read. They are recorded before it is played."""
        due_notes = loop.notes_due(arm_job.job.task_id)
        stored = arm_job.shared.journal.notes_for_retry(arm_job.arm, arm_job.job) if due_notes else {}
        notes = []
        for due in due_notes:
            counted = self._calls_of(arm_job, number, "reflector", cache=cache)
            notes.append(stored.get(due.strategy.name) or _write_note(due, arm_job, counted))
            self.require_known_usage(arm_job.arm, "reflector", notes[-1].usage)
            loop.keep_note(due, notes[-1].note)
        for written in notes:
            if written.note.strategy not in stored:
                arm_job.shared.journal.record_note(written)
        return notes

    def _judge(self, loop: TrialLoop, arm_job: ArmJob, attempt: RunTrial) -> RunTrial:
        counted, start = self._calls_of(arm_job, attempt.number, "evaluator"), time.monotonic()
        try:
            with counted.counting():
                verdict = counted.end_turn(loop.judge(without_calls(attempt))).verdict
        except BaseException:
            arm_job.shared.journal.record_unjudged(attempt)
            raise
        return changed(
            attempt,
            verdict=verdict,
            usage={**attempt.usage, "evaluator": counted.usage},
            seconds=round(attempt.seconds + time.monotonic() - start + counted.meter.cached_seconds, 4),
            calls=None if attempt.calls is None else (*attempt.calls, *counted.calls),
        )

    def _calls_of(
        self, arm_job: ArmJob, number: int, kind: str, owner: str | None = None, cache: ReplyCache | None = None
    ) -> RoleCalls:
        """Returns a new record of a role's calls. Arms that can share a first attempt share its cached replies too."""
        if owner is None:
            is_shared = number == 1 and kind != "evaluator"
            owner = self._plan.arms_that_open_alike[arm_job.arm][0] if is_shared else arm_job.arm
        site = CallSite(self._plan.seed, owner, number, kind)
        key = arm_job.arm, kind
        return RoleCalls(arm_job, site, self._roles.get(key), self._models.get(key), cache)

    def _open_env(self) -> gym.Env[str, str]:
        if self._env is None:
            self._env = self._new_env()
        return self._env

    def _new_env(self) -> gym.Env[str, str]:
        env = self._plan.env.make()
        return StopOnLoop(env, max_steps=None) if self._plan.stop_on_loop else env

    def _open_task(self, env: gym.Env[str, str], job: Job) -> tuple[str, Info]:
        return task_source(env).open(job.task_id, seed_of(self._plan.seed, job, 0), {})

    def _another_env(self, job: Job) -> gym.Env[str, str]:
        self._open_task(env := self._new_env(), job)
        return env


class _MeteredSteps:
    """Takes an agent's actions to the env. After the last one, `trial` is the finished trial."""

    def __init__(
        self,
        env: gym.Env[str, str],
        episode: Episode,
        hints: Info,
        success: SuccessTest | None,
        by_role: dict[str, RoleCalls],
        arm_job: ArmJob,
        agent_owns_loop: bool,
    ) -> None:
        self.trial: Trial | None = None
        self._env = env
        self._episode = episode
        self._hints = hints
        self._success = success
        self._by_role = by_role
        self._arm_job = arm_job
        self._agent_owns_loop = agent_owns_loop

    def take(self, action: str) -> tuple[str, Info, bool]:
        return self.counted(self._step, action)

    def counted(self, step: StepFunction, action: str) -> tuple[str, Info, bool]:
        """Takes a step of the trial or of a branch, and counts what the action and the env have cost."""
        action = self._by_role["agent"].count_action(action)
        if self._agent_owns_loop or self._arm_job.in_flight.abandoned:  # It may pay for a model that we do not see.
            self._arm_job.may_go_on()
        with self.counting_the_env():
            observation, info, done = step(action)
        return observation, info | self._hints, done

    def counting_the_env(self) -> contextlib.AbstractContextManager[object]:
        return self._by_role["env"].counting()

    def _step(self, action: str) -> tuple[str, Info, bool]:
        observation, _, _, _, info = result = take_step(self._env, action)
        self.trial = self._episode.stepped(action, result, self._success)
        return observation, self._episode.info(info), self.trial is not None

    def stop(self) -> Trial:
        """Returns the trial of an agent that stopped before the end."""
        with self.counting_the_env():
            return self._episode.stopped(end_trial(self._env), self._success)


class _MeteredBranch:
    """A branch whose costs are counted with those of its trial."""

    def __init__(self, begin: Callable[[], Line], steps: _MeteredSteps) -> None:
        self._steps = steps
        with steps.counting_the_env():
            self._line = begin()

    def step(self, action: str) -> tuple[str, Info, bool]:
        return self._steps.counted(self._line.step, action)

    def branch(self) -> Line:
        return _MeteredBranch(self._line.branch, self._steps)


def seed_of(seed: int, job: Job, number: int) -> int:
    """Returns a seed that is the same in every arm and on every worker, so that a resume changes nothing."""
    return int(text_hash(f"{seed}/{job.task_id}/{job.repeat}/{number}")[:7], 16)


def _write_note(due: DueNote, arm_job: ArmJob, counted: RoleCalls) -> RunNote:
    start = time.monotonic()
    with counted.counting():
        note = due.write()
        note = note._replace(text=str(counted.end_turn(note.text)))
    if note.text and due.strategy.may_hide_usage and not counted.meter.used:
        counted.meter.lose_count()
    seconds = round(time.monotonic() - start + counted.meter.cached_seconds, 4)
    return RunNote(note, arm_job.arm, arm_job.job, due.trial.number, counted.usage, seconds, tuple(counted.calls))
