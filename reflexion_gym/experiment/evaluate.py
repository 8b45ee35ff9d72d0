"""`evaluate`: run arms side by side on the same tasks."""

from __future__ import annotations

import contextlib
import datetime
import functools
import inspect
import re
import secrets
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, ParamSpec

from reflexion_gym.analysis.findings import cautions
from reflexion_gym.analysis.run import Run, run_with_index
from reflexion_gym.core.call_context import CallContext, in_context
from reflexion_gym.core.errors import ReflexionWarning
from reflexion_gym.core.metering import UsageCollector
from reflexion_gym.core.prompt_versions import NEWEST_PROMPT_VERSION, using_prompt_version
from reflexion_gym.experiment import checks
from reflexion_gym.experiment.describing import describe_run
from reflexion_gym.experiment.execution import run_jobs
from reflexion_gym.experiment.ledger import Budget, BudgetSpent, Ledger
from reflexion_gym.experiment.plan import BuiltRoles, Plan, choose_tasks, plan_env, plan_run
from reflexion_gym.experiment.progress import progress_display
from reflexion_gym.experiment.ray_executor import RayRunner, ray_cluster
from reflexion_gym.experiment.schedule import Schedule
from reflexion_gym.experiment.spec import RunSpec
from reflexion_gym.experiment.validation import validated
from reflexion_gym.experiment.worker import Worker
from reflexion_gym.registry.envs import recipe_for, short_name
from reflexion_gym.store.folder import RunFolder, open_folder, stored_manifest
from reflexion_gym.store.manifest import Manifest

P = ParamSpec("P")


def _taking_fields_of(kind: Callable[P, RunSpec]) -> Callable[[Callable[[RunSpec], Run]], Callable[P, Run]]:
    def decorate(function: Callable[[RunSpec], Run]) -> Callable[..., Run]:
        @functools.wraps(function)
        def with_fields(env: Any, **settings: Any) -> Run:
            return function(validated(RunSpec, {"env": env, **settings}))

        with_fields.__signature__ = inspect.signature(kind).replace(return_annotation=Run)  # type: ignore[attr-defined]
        return with_fields

    return decorate


@_taking_fields_of(RunSpec)
def evaluate(spec: RunSpec) -> Run:
    """Runs every arm on every task, writes each trial to `out` as it ends, and returns the `Run`.

    Call it as `evaluate(env, **settings)`. docs/evaluation.md describes every setting.

    The same call with the same `out` resumes. A task that fails with an error is recorded apart and the others
    go on. A spent budget ends the run early, with a warning. Ctrl-C, SIGTERM and fatal model errors are raised
    once the calls in flight are saved.
    """
    setting_up = UsageCollector()
    with in_context(CallContext(setting_up)):
        path, plan, roles, manifest = prepare(spec)
    cache_dir = None if spec.cache_dir is None else Path(spec.cache_dir)
    with (
        using_prompt_version(plan.prompt_version),
        open_folder(path, manifest, cache_dir, spec.assume_same) as folder,
        contextlib.closing(plan.fingerprints),
    ):
        ledger = Ledger(folder, Budget(spec.max_cost, spec.max_tokens_total), spec.on_trial)
        for usage in setting_up.spent:
            ledger.paid(usage)
        _execute(spec, plan, roles, folder, ledger)
        if isinstance(ledger.stop_reason, BudgetSpent):
            folder.mark_stopped_by_budget()
    run = run_with_index(path, folder.index)
    if isinstance(ledger.stop_reason, BudgetSpent):
        _warn(f"Stopped early: {ledger.stop_reason}. Raise the budget and resume {path} to go on.")
    elif ledger.stop_reason is not None:
        raise ledger.stop_reason
    if errors := sum(tally.errors for tally in ledger.tallies.values()):
        _warn(f"{errors} trials ended in an error, such as: {run.errors[-1]['message']} Resume {path} to retry them.")
    return run


def prepare(spec: RunSpec) -> tuple[Path, Plan, BuiltRoles, Manifest]:
    """Returns the run's folder, plan, roles and manifest. It refuses all that it can, and writes nothing."""
    env_plan = plan_env(spec.env, spec.env_args, measuring=True)
    path = new_run_path(env_plan.name) if spec.out is None else Path(spec.out).expanduser()
    old = stored_manifest(path)
    prompt_version = spec.prompt_version or (old.prompt_version if old else NEWEST_PROMPT_VERSION)
    with using_prompt_version(prompt_version), env_plan.make() as env:
        plan = plan_run(spec, env_plan, recipe_for(env), path, prompt_version)
        roles = {arm.name: {kind: each.build() for kind, each in arm.roles.items()} for arm in plan.arms}
        checks.check_strategies(plan, roles)
        checks.check_sampling(plan, roles)
        checks.check_budget(roles, Budget(spec.max_cost, spec.max_tokens_total))
        manifest = describe_run(plan, env, roles, choose_tasks(env, spec), old)
        checks.check_counting(manifest, roles, getattr(env.unwrapped, "max_steps", None))
    return path, plan, roles, manifest


def new_run_path(env_name: str) -> Path:
    name = re.sub(r"\W+", "-", short_name(env_name).rpartition(":")[2]).strip("-")
    return Path("runs", f"{name}-{datetime.datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}")


def _execute(spec: RunSpec, plan: Plan, roles: BuiltRoles, folder: RunFolder, ledger: Ledger) -> None:
    manifest, on_ray = folder.manifest, spec.executor == "ray"
    has_closing_notes = any(arm.closing_note_writers for arm in plan.arms)
    schedule = Schedule(manifest, ledger, has_closing_notes=has_closing_notes)
    for message in cautions(manifest, len(folder.index.entries) + schedule.jobs):
        _warn(message, stacklevel=5)
    # In the stored order, so that the same arm leads a shared first trial after a resume.
    plan = replace(plan, arms=tuple(sorted(plan.arms, key=lambda arm: list(manifest.arms).index(arm.name))))
    shown = spec.progress and not checks.is_interactive(roles)
    display = progress_display(ledger.tallies, len(manifest.tasks) * manifest.repeats, schedule.jobs)
    with ray_cluster() if on_ray else contextlib.nullcontext() as cluster_cpus:
        workers = min(checks.count_workers(plan, roles, spec.workers, cluster_cpus), schedule.width)
        folder.reserve_space(workers)
        with display if shown else contextlib.nullcontext(lambda finished: None) as on_tick:
            run_jobs(schedule, lambda: (RayRunner if on_ray else Worker)(plan, ledger), workers, ledger, on_tick)


def _warn(message: str, stacklevel: int = 4) -> None:
    warnings.warn(message, ReflexionWarning, stacklevel=stacklevel)
