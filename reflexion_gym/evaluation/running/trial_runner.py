"""`TrialRunner`: one env and one set of roles, on which trial after trial is played with every role under a meter."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import gymnasium as gym

from reflexion_gym.core.call_context import CallContext, in_context
from reflexion_gym.core.errors import ConfigError
from reflexion_gym.core.log import LogPrefix
from reflexion_gym.core.metering import UsageCollector
from reflexion_gym.core.naming import text_hash
from reflexion_gym.core.roles import Info
from reflexion_gym.core.trial import Trial, changed
from reflexion_gym.core.usage import FREE, Usage, total_usage
from reflexion_gym.envs.endings import discard_trial, end_trial, take_step
from reflexion_gym.envs.task_sources import context_of, task_source, tools_of, workplace_of
from reflexion_gym.evaluation.records.error_records import BrokenAttempt
from reflexion_gym.evaluation.records.manifest import stream_id
from reflexion_gym.evaluation.records.records import Job, RunNote, RunTrial, run_trial_id, without_calls
from reflexion_gym.evaluation.running.arms import ArmPlan
from reflexion_gym.evaluation.running.ledger import Ledger
from reflexion_gym.evaluation.running.plan import Plan
from reflexion_gym.evaluation.running.role_meter import CallsInFlight, CallSite, JobAccount, RoleMeter
from reflexion_gym.loop.attempt import Attempt, play_out
from reflexion_gym.loop.building import build_loop
from reflexion_gym.loop.episode import Episode, SuccessTest
from reflexion_gym.loop.trial_loop import DueNote, TrialLoop
from reflexion_gym.models.model import private_copy
from reflexion_gym.wrappers.stop_on_loop import StopOnLoop

_PLAYING_ROLES = ("agent", "env")


class AttemptUnderWay(NamedTuple):
    """An attempt that its agent has begun and not finished."""

    opening: Trial
    agent: RoleMeter

    def broken_off(self) -> BrokenAttempt:
        return BrokenAttempt.after(list(self.agent.calls), self.agent.usage_in_mid_turn)


class TrialRunner:
    """Plays the trials and writes the notes of one worker. After an error, `under_way` is the attempt that it ended."""

    def __init__(self, plan: Plan, ledger: Ledger) -> None:
        self._plan = plan
        self._env: gym.Env[str, str] | None = None
        self.in_flight = CallsInFlight()
        self.under_way: AttemptUnderWay | None = None
        role_plans = {(arm.name, kind): role for arm in plan.arms for kind, role in arm.roles.items()}
        self._models = {key: private_copy(role.model) for key, role in role_plans.items() if role.model}
        building = UsageCollector()
        with in_context(CallContext(building)):
            self._roles = {key: replace(role, model=self._models.get(key)).build() for key, role in role_plans.items()}
        for usage in building.spent:
            ledger.paid(usage)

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

    def next_trial(self, loop: TrialLoop, arm: ArmPlan, account: JobAccount, firsts: Sequence[RunTrial]) -> RunTrial:
        """Returns the job's next trial, judged. `firsts` are other arms' first attempts, one of which it may share."""
        number = len(loop.history.chain(account.job.task_id)) + 1
        attempt = account.ledger.unjudged(arm.name, account.job, number)
        if attempt is None and firsts:
            attempt = self._shared_first(loop, account, firsts)
        if attempt is None:
            attempt = self._play(loop, arm, account, number)
        return self._judge(loop, account, attempt)

    def write_closing_note(self, due: DueNote, account: JobAccount) -> None:
        """Records a note for the later tasks of a stream. One that a retry was about to read serves as well."""
        account.may_go_on()
        number, name = due.trial.number, due.strategy.name
        written = account.ledger.notes_for_retry(account.arm, account.job).get(name)
        if written is None:
            written = _write_note(due, account, self._meter(account, number + 1, "reflector", f"{account.arm}/{name}"))
        self.require_known_usage(account.arm, "strategy", written.usage)
        account.ledger.record_note(written._replace(note=written.note._replace(is_closing=True)))

    def require_known_usage(self, arm: str, role: str, usage: Usage | None) -> None:
        if usage is None and self._plan.tokens_per_task:
            raise ConfigError(
                f"tokens_per_task cannot be kept, as the usage of the {role} in the arm {arm!r} is unknown. "
                "Have it call a Model that reports usage or return Reply(usage=...). If it calls no model, give it "
                "the attribute uses_model = False."
            )

    def own_opening(self, loop: TrialLoop, account: JobAccount, other: Trial) -> tuple[Trial, RoleMeter]:
        """Returns how this arm's first trial opens, given another arm's, and the meter of its strategies' calls."""
        meter = self._meter(account, 1, "reflector")
        with meter.counting():
            info = {"instructions": other.instructions}
            return loop.begin(other.task_id, other.observation, info, other.context).opening, meter

    def _shared_first(self, loop: TrialLoop, account: JobAccount, firsts: Sequence[RunTrial]) -> RunTrial | None:
        """Returns another arm's first attempt as this arm's, if it was told just what this arm would tell it."""
        opening, meter = self.own_opening(loop, account, firsts[0])
        first = next((each for each in firsts if each.memory == opening.memory), None)
        if first is None:
            return None
        usage = {role: each for role, each in first.usage.items() if role != "notes"}
        calls = first.calls
        if calls is not None:
            calls = (*meter.calls, *(call for call in calls if call.role in _PLAYING_ROLES))
        return replace(
            first,
            id=opening.id,
            arm=account.arm,
            shared=True,
            verdict=None,
            recalls=opening.recalls,
            closing_notes={},
            usage={**usage, "reflector": meter.usage},
            calls=calls,
        )

    def _play(self, loop: TrialLoop, arm: ArmPlan, account: JobAccount, number: int) -> RunTrial:
        account.may_go_on()
        job, start = account.job, time.monotonic()
        meters = {kind: self._meter(account, number, kind) for kind in ("reflector", *_PLAYING_ROLES)}
        with meters["env"].counting():
            env = self._open_env()
            observation, info = task_source(env).open(job.task_id, seed_of(self._plan.seed, job, 0), {})
        seconds = time.monotonic() - start
        notes = self._notes_for(loop, account, number, meters["reflector"].used_keys)
        start = time.monotonic()
        with meters["reflector"].counting():
            episode = loop.begin(job.task_id, observation, info, context_of(env))

        agent = self._roles[arm.name, "agent"]
        hints = {"seed": seed_of(self._plan.seed, job, number), "temperature": arm.temperature(number)}
        steps = _MeteredSteps(env, episode, hints, self._plan.success, meters, account, agent.owns_loop)
        attempt = Attempt(episode.prompt, episode.info(info) | hints, tools_of(env), steps.take, **workplace_of(env))
        self.under_way = AttemptUnderWay(episode.opening, meters["agent"])
        with meters["agent"].counting():
            play_out(agent, attempt, meters["agent"].end_turn)
        trial = steps.trial or steps.stop()
        if not self.in_flight.given_up:  # An attempt that ended too late has still ended in an error.
            self.under_way = None

        usage = {"agent": meters["agent"].usage, "evaluator": FREE}
        usage["reflector"] = total_usage([*(note.usage for note in notes), meters["reflector"].usage])
        if meters["env"].spent:
            usage["env"] = meters["env"].usage
        seconds += time.monotonic() - start
        seconds += sum(note.seconds for note in notes) + sum(meter.cached_seconds for meter in meters.values())
        return RunTrial(
            **vars(trial),
            arm=arm.name,
            repeat=job.repeat,
            usage=usage,
            seconds=seconds,
            calls=tuple(call for meter in meters.values() for call in meter.calls),
        )

    def _notes_for(self, loop: TrialLoop, account: JobAccount, number: int, used_keys: set[str]) -> list[RunNote]:
        """Returns the notes that this trial is about to read. They are recorded before it is played."""
        due_notes = loop.notes_due(account.job.task_id)
        stored = account.ledger.notes_for_retry(account.arm, account.job) if due_notes else {}
        notes = []
        for due in due_notes:
            meter = self._meter(account, number, "reflector", used_keys=used_keys)
            notes.append(stored.get(due.strategy.name) or _write_note(due, account, meter))
            self.require_known_usage(account.arm, "reflector", notes[-1].usage)
            loop.keep_note(due, notes[-1].note)
        for written in notes:
            if written.note.strategy not in stored:
                account.ledger.record_note(written)
        return notes

    def _judge(self, loop: TrialLoop, account: JobAccount, attempt: RunTrial) -> RunTrial:
        meter, start = self._meter(account, attempt.number, "evaluator"), time.monotonic()
        try:
            with meter.counting():
                verdict = meter.end_turn(loop.judge(without_calls(attempt))).verdict
        except BaseException:
            account.ledger.keep_unjudged(attempt)
            raise
        return changed(
            attempt,
            verdict=verdict,
            usage={**attempt.usage, "evaluator": meter.usage},
            seconds=round(attempt.seconds + time.monotonic() - start + meter.cached_seconds, 4),
            calls=None if attempt.calls is None else (*attempt.calls, *meter.calls),
        )

    def _meter(
        self, account: JobAccount, number: int, kind: str, owner: str | None = None, used_keys: set[str] | None = None
    ) -> RoleMeter:
        """Returns a new meter. Arms that can share a first attempt share its cached replies too."""
        if owner is None:
            is_shared = number == 1 and kind != "evaluator"
            owner = self._plan.arms_that_open_alike[account.arm][0] if is_shared else account.arm
        site = CallSite(self._plan.seed, owner, number, kind)
        key = account.arm, kind
        return RoleMeter(account, site, self._roles.get(key), self._models.get(key), used_keys)

    def _open_env(self) -> gym.Env[str, str]:
        if self._env is None:
            env = self._plan.env.make()
            self._env = StopOnLoop(env, max_steps=None) if self._plan.stop_on_loop else env
        return self._env


class _MeteredSteps:
    """Takes an agent's actions to the env. After the last one, `trial` is the finished trial."""

    def __init__(
        self,
        env: gym.Env[str, str],
        episode: Episode,
        hints: Info,
        success: SuccessTest | None,
        meters: dict[str, RoleMeter],
        account: JobAccount,
        agent_owns_loop: bool,
    ) -> None:
        self.trial: Trial | None = None
        self._env = env
        self._episode = episode
        self._hints = hints
        self._success = success
        self._meters = meters
        self._account = account
        self._agent_owns_loop = agent_owns_loop

    def take(self, action: str) -> tuple[str, Info, bool]:
        action = self._meters["agent"].account_for(action)
        if self._agent_owns_loop or self._account.in_flight.given_up:  # It may pay for a model that we do not see.
            self._account.may_go_on()
        with self._meters["env"].counting():
            observation, _, _, _, info = result = take_step(self._env, action)
            self.trial = self._episode.stepped(action, result, self._success)
        return observation, self._episode.info(info) | self._hints, self.trial is not None

    def stop(self) -> Trial:
        """Returns the trial of an agent that stopped before the end."""
        with self._meters["env"].counting():
            return self._episode.stopped(end_trial(self._env), self._success)


def seed_of(seed: int, job: Job, number: int) -> int:
    """Returns a seed that is the same in every arm and on every worker, so that a resume changes nothing."""
    return int(text_hash(f"{seed}/{job.task_id}/{job.repeat}/{number}")[:7], 16)


def _write_note(due: DueNote, account: JobAccount, meter: RoleMeter) -> RunNote:
    start = time.monotonic()
    with meter.counting():
        note = due.write()
        note = note._replace(text=str(meter.end_turn(note.text)))
    if note.text and due.strategy.may_hide_usage and not meter.spent:
        meter.lose_count()
    seconds = round(time.monotonic() - start + meter.cached_seconds, 4)
    return RunNote(note, account.arm, account.job, due.trial.number, meter.usage, seconds, tuple(meter.calls))
