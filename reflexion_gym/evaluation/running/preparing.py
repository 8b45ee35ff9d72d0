"""`prepare`: turns a run's settings into its plan and its manifest, and refuses all mistakes before it begins."""

from __future__ import annotations

import datetime
import os
import re
import secrets
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from reflexion_gym.core.budget import Budget, Payment
from reflexion_gym.core.call_context import CallContext, in_context
from reflexion_gym.core.fingerprints import Fingerprints
from reflexion_gym.core.metering import Meter, Pay, Request, refuse_to_spend
from reflexion_gym.core.reply_cache import ReplyCache, StoredReply
from reflexion_gym.evaluation.records.folder import stored_manifest
from reflexion_gym.evaluation.records.manifest import Manifest
from reflexion_gym.evaluation.records.reply_files import reply_files_of
from reflexion_gym.evaluation.running import preflight
from reflexion_gym.evaluation.running.describing import describe_run
from reflexion_gym.evaluation.running.ledger import SET_UP
from reflexion_gym.evaluation.running.plan import BuiltRoles, Plan, choose_tasks, plan_env, plan_run, with_env_model
from reflexion_gym.evaluation.running.streams import Training
from reflexion_gym.evaluation.running.task_checks import left_out_of_run, note_on
from reflexion_gym.evaluation.settings import RunSpec
from reflexion_gym.plumbing.processes.visibility import keep_private
from reflexion_gym.registry.envs import recipe_for, short_name
from reflexion_gym.strategies.strategy import Strategy
from reflexion_gym.wrappers.branching import require_env_for

StrategiesByRepeat = tuple[tuple[Strategy, ...], ...]


class SetUpPayments:
    """Holds what building an env and its roles costs, until there is a folder to record it in."""

    def __init__(self) -> None:
        self._held: list[tuple[Payment, StoredReply | None]] = []

    def meter(self, *, may_spend: bool, cache: ReplyCache | None = None) -> Meter:
        """Returns a meter whose payments are held here. Without `may_spend`, it refuses every new call."""
        if not may_spend:
            return Meter(cache=cache, pay=self._hold, may_spend=refuse_to_spend)
        return Meter(cache=cache, pay=self._hold)

    def hand_over(self, pay: Pay) -> None:
        """Gives each payment to `pay`, once."""
        while self._held:
            pay(*self._held.pop(0))

    def _hold(self, payment: Payment, reply: StoredReply | None) -> None:
        self._held.append((payment, reply))


class PreparedRun(NamedTuple):
    """A run that has passed every check, and has written nothing yet."""

    spec: RunSpec
    path: Path
    plan: Plan
    roles: BuiltRoles
    manifest: Manifest
    set_up: SetUpPayments


class Stage(NamedTuple):
    """What sets a run of `learn` apart from any other run.

    Args:
        learn_folder: The folder of the whole `learn`, which confined programs may not read.
        first_code: The fingerprints of the user's code when `learn` began, by part. The manifest gets these, since
            earlier runs may have changed an object merely by using it.
        training: The trials that its stream goes on from, and the solutions that learners are shown.
        strategies_by_repeat: For an arm whose repeats each test another skill, the strategies of each repeat.
        uncompared_arms: Arms that are shown, but are part of no comparison.
        has_all_tasks: Whether its tasks are a whole set, and not a sample of the env's tasks.
    """

    learn_folder: Path
    first_code: Mapping[str, list[str]]
    training: Training = Training()
    strategies_by_repeat: Mapping[str, StrategiesByRepeat] = {}
    uncompared_arms: Collection[str] = ()
    has_all_tasks: bool = False


def prepare(
    spec: RunSpec, *, may_spend: bool = True, fingerprints: Fingerprints | None = None, stage: Stage | None = None
) -> PreparedRun:
    """Returns the run with its folder, plan, roles and manifest. It writes nothing.

    Args:
        spec: The run's settings.
        may_spend: Whether building the env or a role may pay for a reply from a `Model`.
        fingerprints: Those of the user's code and models, if several runs share them.
        stage: Given if the run is a part of `learn`.

    Raises:
        WouldSpend: A new reply is needed, and `may_spend` is false.
    """
    env_plan = with_env_model(plan_env(spec.env, spec.env_args, measuring=True), spec)
    path = new_run_path(env_plan.name) if spec.out is None else Path(spec.out).expanduser()
    old = stored_manifest(path)
    fingerprints = fingerprints or Fingerprints(path)
    private_paths = _kept_private(path, spec.cache_dir, env_plan.arguments.get("data"), stage and stage.learn_folder)
    set_up = SetUpPayments()
    cache = ReplyCache(reply_files_of(path, old).load(SET_UP) if old else {}, Request.digest, fingerprints)
    with in_context(CallContext(set_up.meter(may_spend=may_spend, cache=cache))), env_plan.make() as env:
        run_id = old.id if old else secrets.token_hex(8)
        plan = plan_run(spec, env_plan, recipe_for(env), fingerprints, run_id, old.twins if old else {})
        plan = replace(_plan_of_stage(plan, stage) if stage else plan, private_paths=private_paths)
        if old and old.quirks.retries_are_silent:
            arms = tuple(replace(arm, numbers_attempts=False, sets_temperature=False) for arm in plan.arms)
            plan = replace(plan, arms=arms)
        roles = {arm.name: {kind: each.build() for kind, each in arm.roles.items()} for arm in plan.arms}
        preflight.check_strategies(plan, roles)
        require_env_for((strategy for arm in plan.arms for strategy in arm.strategies), env)
        preflight.check_sampling(plan, roles)
        preflight.check_skill_files(plan, roles, env)
        preflight.check_budget(roles, env_plan.model, Budget(spec.max_cost, spec.max_tokens_total))
        # Code that earlier stages have used must not replace, in the shared fingerprints, the code as it first was.
        described = replace(plan, fingerprints=Fingerprints(path)) if stage else plan
        task_ids = choose_tasks(env, spec, old)
        # `learn` has checked its tasks before it prepares any stage.
        left_out = {} if stage else left_out_of_run(env, task_ids, old, progress=spec.progress)
        manifest = describe_run(described, env, roles, [each for each in task_ids if each not in left_out], old)
        if left_out:
            caveat = f"{manifest.caveat} {note_on(left_out)}".strip()
            manifest = manifest.model_copy(update={"left_out": left_out, "caveat": caveat})
        preflight.check_counting(manifest, roles, getattr(env.unwrapped, "max_steps", None))
    return PreparedRun(spec, path, plan, roles, _manifest_of_stage(manifest, stage) if stage else manifest, set_up)


def new_run_path(env_name: str) -> Path:
    name = re.sub(r"\W+", "-", short_name(env_name).rpartition(":")[2]).strip("-")
    return Path("runs", f"{name}-{datetime.datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}")


def _plan_of_stage(plan: Plan, stage: Stage) -> Plan:
    arms = tuple(
        replace(
            arm,
            strategies_by_repeat=stage.strategies_by_repeat.get(arm.name, ()),
            # Training too goes without a repository's own instructions, or it would not meet the test's failures.
            compared_skills=arm.compared_skills or (),
        )
        for arm in plan.arms
    )
    return replace(plan, arms=arms, training=stage.training)


def _manifest_of_stage(manifest: Manifest, stage: Stage) -> Manifest:
    arms = dict(manifest.arms)
    for name in stage.strategies_by_repeat:
        arms[name] = arms[name].model_copy(update={"trained_per_repeat": True})
    for name in stage.uncompared_arms:
        arms[name] = arms[name].model_copy(update={"is_compared": False})
    versions = [
        each.model_copy(update={"fingerprints": stage.first_code.get(each.part, each.fingerprints)})
        for each in manifest.code_versions
    ]
    fields: dict[str, Any] = {"arms": arms, "code_versions": versions}
    if stage.training.stream is not None:
        fields["earlier_trials"] = len(stage.training.earlier)
    if stage.has_all_tasks:
        fields["task_count"] = len(manifest.tasks)
    return manifest.model_copy(update=fields)


def _kept_private(*places: object) -> tuple[str, ...]:
    """Hides those that are paths from confined programs, and returns them for workers in other processes."""
    paths = tuple(os.path.abspath(os.path.expanduser(each)) for each in places if isinstance(each, str | Path))
    for path in paths:
        keep_private(path)
    return paths
