"""`evaluate`: run arms side by side on the same tasks."""

from __future__ import annotations

import contextlib
import datetime
import os
import re
import secrets
import warnings
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from reflexion_gym.core.call_context import CallContext, in_context
from reflexion_gym.core.errors import ReflexionWarning
from reflexion_gym.core.fingerprints import Fingerprints
from reflexion_gym.evaluation.analysis.notes import cautions, leaks
from reflexion_gym.evaluation.analysis.run import Run, run_with_index
from reflexion_gym.evaluation.records.folder import RunFolder, open_folder, stored_manifest
from reflexion_gym.evaluation.records.manifest import Manifest
from reflexion_gym.evaluation.running import checks
from reflexion_gym.evaluation.running.describing import describe_run
from reflexion_gym.evaluation.running.execution import run_jobs
from reflexion_gym.evaluation.running.leaks import leaking_arms
from reflexion_gym.evaluation.running.ledger import Budget, BudgetSpent, Ledger
from reflexion_gym.evaluation.running.plan import BuiltRoles, Plan, choose_tasks, plan_env, plan_run, with_env_model
from reflexion_gym.evaluation.running.progress import progress_display
from reflexion_gym.evaluation.running.ray_executor import RayRunner, ray_cluster
from reflexion_gym.evaluation.running.schedule import Schedule
from reflexion_gym.evaluation.running.setting_up import SetUpMeter
from reflexion_gym.evaluation.running.validation import taking_fields_of
from reflexion_gym.evaluation.running.worker import Worker
from reflexion_gym.evaluation.settings import RunSpec
from reflexion_gym.plumbing.processes.visibility import keep_private
from reflexion_gym.registry.envs import recipe_for, short_name


@taking_fields_of(RunSpec)
def evaluate(spec: RunSpec) -> Run:
    """Runs every arm on every task, writes each trial to `out` as it ends, and returns the `Run`.

    Call it as `evaluate(env, **settings)`. docs/evaluation.md describes every setting.

    The same call with the same `out` resumes. A task that fails with an error is recorded apart and the others
    go on. A spent budget ends the run early, with a warning. Ctrl-C, SIGTERM and fatal model errors are raised
    once the calls in flight are saved.
    """
    return carry_out(prepare(spec), Budget(spec.max_cost, spec.max_tokens_total))


class PreparedRun(NamedTuple):
    """A run that has passed every check, and has written nothing yet."""

    spec: RunSpec
    path: Path
    plan: Plan
    roles: BuiltRoles
    manifest: Manifest
    set_up_meter: SetUpMeter


def carry_out(prepared: PreparedRun, budget: Budget) -> Run:
    """Plays what is left of the run, as far as the budget goes, and warns of what it could not finish."""
    with contextlib.closing(prepared.plan.fingerprints):
        run, ledger = play_run(prepared, budget)
    if isinstance(ledger.stop_reason, BudgetSpent):
        _warn(f"Stopped early: {ledger.stop_reason}. Raise the budget and resume {run.path} to go on.")
    if errors := sum(tally.errors for tally in ledger.tallies.values()):
        example = run.errors[-1]["message"]
        _warn(f"{errors} trials ended in an error, such as: {example} Resume {run.path} to retry them.")
    return run


def play_run(prepared: PreparedRun, budget: Budget, only: Collection[str] | None = None) -> tuple[Run, Ledger]:
    """Plays what is left of the run, or of `only` these tasks. It raises for any stop but that of the budget."""
    spec, path, plan, _, manifest, set_up_meter = prepared
    cache_dir = None if spec.cache_dir is None else Path(spec.cache_dir)
    with open_folder(path, manifest, cache_dir, spec.assume_same) as folder:
        ledger = Ledger(folder, budget, spec.on_trial)
        set_up_meter.hand_over_to(ledger)
        _execute(prepared, folder, ledger, only)
        if isinstance(ledger.stop_reason, BudgetSpent):
            folder.manifest.stopped_by_budget = True
            folder.save_manifest()
    if not isinstance(ledger.stop_reason, BudgetSpent | None):
        raise ledger.stop_reason
    return run_with_index(path, folder.index, {arm.name: arm.strategies for arm in plan.arms}), ledger


def prepare(spec: RunSpec, *, may_spend: bool = True, fingerprints: Fingerprints | None = None) -> PreparedRun:
    """Returns the run with its folder, plan, roles and manifest. It refuses all that it can, and writes nothing.

    Without `may_spend`, it raises `WouldSpend` if building the env or a role needs a new reply from a `Model`.
    """
    env_plan = with_env_model(plan_env(spec.env, spec.env_args, measuring=True), spec)
    path = new_run_path(env_plan.name) if spec.out is None else Path(spec.out).expanduser()
    old = stored_manifest(path)
    fingerprints = fingerprints or Fingerprints(path)
    private_paths = _kept_private(path, spec.cache_dir, env_plan.arguments.get("data"))
    meter = SetUpMeter(path, old, fingerprints, may_spend=may_spend)
    with in_context(CallContext(meter)), env_plan.make() as env:
        run_id = old.run_id if old else secrets.token_hex(8)
        plan = plan_run(spec, env_plan, recipe_for(env), fingerprints, run_id, old.twins if old else {})
        plan = replace(plan, private_paths=private_paths)
        roles = {arm.name: {kind: each.build() for kind, each in arm.roles.items()} for arm in plan.arms}
        checks.check_strategies(plan, roles)
        checks.check_sampling(plan, roles)
        checks.check_budget(roles, env_plan.model, Budget(spec.max_cost, spec.max_tokens_total))
        manifest = describe_run(plan, env, roles, choose_tasks(env, spec, old), old)
        checks.check_counting(manifest, roles, getattr(env.unwrapped, "max_steps", None))
    return PreparedRun(spec, path, plan, roles, manifest, meter)


def new_run_path(env_name: str) -> Path:
    name = re.sub(r"\W+", "-", short_name(env_name).rpartition(":")[2]).strip("-")
    return Path("runs", f"{name}-{datetime.datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}")


def _kept_private(*places: object) -> tuple[str, ...]:
    """Hides those that are paths from confined programs, and returns them for workers in other processes."""
    paths = tuple(os.path.abspath(os.path.expanduser(each)) for each in places if isinstance(each, str | Path))
    for path in paths:
        keep_private(path)
    return paths


def _execute(prepared: PreparedRun, folder: RunFolder, ledger: Ledger, only: Collection[str] | None) -> None:
    spec, plan, roles = prepared.spec, prepared.plan, prepared.roles
    manifest, on_ray = folder.manifest, spec.executor == "ray"
    has_closing_notes = any(arm.closing_note_writers for arm in plan.arms)
    schedule = Schedule(manifest, ledger, has_closing_notes=has_closing_notes, only=only)
    cautioned = list(cautions(manifest, len(folder.index.entries) + schedule.jobs))
    for message in cautioned:
        _warn(message, stacklevel=7)
    # In the stored order, so that the same arm leads a shared first trial after a resume.
    plan = replace(plan, arms=tuple(sorted(plan.arms, key=lambda arm: list(manifest.arms).index(arm.name))))
    shown = spec.progress and not checks.is_interactive(roles)
    display = progress_display(ledger.tallies, len(manifest.tasks) * manifest.repeats, schedule.jobs)
    with ray_cluster() if on_ray else contextlib.nullcontext() as cluster_cpus:
        workers = min(checks.count_workers(plan, roles, spec.workers, cluster_cpus), schedule.width)
        workers = checks.workers_within_open_files(workers)
        folder.reserve_space(workers)
        with display if shown else contextlib.nullcontext(lambda finished: None) as on_tick:
            run_jobs(schedule, lambda: (RayRunner if on_ray else Worker)(plan, ledger), workers, ledger, on_tick)
    if schedule.jobs and isinstance(ledger.stop_reason, BudgetSpent | None):
        manifest.leaking_arms = sorted({*manifest.leaking_arms, *leaking_arms(plan, roles, manifest, ledger)})
        if manifest.leaking_arms:
            folder.save_manifest()
            for message in leaks(manifest):
                if message not in cautioned:
                    _warn(message, stacklevel=7)


def _warn(message: str, stacklevel: int = 5) -> None:
    warnings.warn(message, ReflexionWarning, stacklevel=stacklevel)
