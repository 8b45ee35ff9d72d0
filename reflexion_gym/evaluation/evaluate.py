"""`evaluate`: run arms side by side on the same tasks."""

from __future__ import annotations

import contextlib
import datetime
import functools
import os
import re
import secrets
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from reflexion_gym.core.errors import ConfigError, ReflexionWarning, require_count, unknown_name
from reflexion_gym.core.roles import Evaluator, Reflector
from reflexion_gym.evaluation import checks
from reflexion_gym.evaluation.arms import AgentFactory, Arm, plan_arms, with_and_without
from reflexion_gym.evaluation.execution import JobRunner, run_jobs
from reflexion_gym.evaluation.findings import doubts
from reflexion_gym.evaluation.folder import RunFolder, open_folder, stored_manifest
from reflexion_gym.evaluation.ledger import Budget, BudgetSpent, Ledger
from reflexion_gym.evaluation.manifest import describe_run, instructions_hash
from reflexion_gym.evaluation.plan import EnvFactory, Plan, choose_tasks, plan_env
from reflexion_gym.evaluation.progress import progress_display
from reflexion_gym.evaluation.ray_executor import RayRunner, ray_cluster
from reflexion_gym.evaluation.run import Run
from reflexion_gym.evaluation.worker import Worker
from reflexion_gym.models.model import ModelLike
from reflexion_gym.registry.envs import recipe_for, short_name
from reflexion_gym.strategies.lessons.lessons import LessonsLike, as_lessons
from reflexion_gym.wrappers.episode import SuccessTest

_RUNNERS: dict[str, Callable[[Plan, Ledger], JobRunner]] = {"threads": Worker, "ray": RayRunner}


def evaluate(
    env: str | EnvFactory,
    *,
    agent: str | Callable[..., Any] | None = None,
    agent_factory: Callable[..., Any] | None = None,
    model: ModelLike | None = None,
    models: Mapping[str, ModelLike] | None = None,
    arms: Sequence[str] | Mapping[str, Arm | str] | None = None,
    max_trials: int | None = None,
    repeats: int = 1,
    seed: int = 0,
    limit: int | None = None,
    task_ids: Sequence[str] | None = None,
    env_args: Mapping[str, Any] | None = None,
    agent_args: Mapping[str, Any] | None = None,
    evaluator: str | Evaluator | None = None,
    reflector: str | Reflector | None = None,
    window: int | None = None,
    lessons: LessonsLike | None = None,
    stop_on_loop: bool | None = None,
    success: SuccessTest | None = None,
    workers: int | None = None,
    executor: str = "threads",
    out: str | os.PathLike[str] | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    max_cost: float | None = None,
    max_tokens_total: int | None = None,
    progress: bool = True,
) -> Run:
    """Runs every arm on every task, writes each trial to `out` as it ends, and returns the `Run`.

    The same call with the same `out` resumes. A task that fails with an error is recorded apart and the others
    go on. A spent budget ends the run early, with a warning. Ctrl-C, SIGTERM and fatal model errors are raised
    once the calls in flight are saved. docs/evaluation.md describes every argument.
    """
    if executor not in _RUNNERS:
        raise unknown_name("executor", executor, _RUNNERS)
    if agent is not None and agent_factory is not None:
        raise ConfigError("Pass agent= or agent_factory=, not both.")
    if workers is not None:
        require_count("workers", workers)
    budget = Budget(max_cost, max_tokens_total)
    env_plan = plan_env(env, env_args, measuring=True)
    path = new_run_path(env_plan.name) if out is None else Path(out).expanduser()

    with env_plan.make() as first_env:
        recipe = recipe_for(first_env)
        defaults = Arm(
            strategy=recipe.strategy,
            window=recipe.window if window is None else window,
            agent=AgentFactory(agent_factory) if agent_factory else recipe.agent if agent is None else agent,
            agent_args=agent_args,
            evaluator=recipe.evaluator if evaluator is None else evaluator,
            reflector=recipe.reflector if reflector is None else reflector,
            model=model,
            models=models,
        )
        plan = Plan(
            env_plan,
            tuple(with_and_without(plan_arms(arms, defaults), as_lessons(lessons))),
            require_count("max_trials", recipe.max_trials if max_trials is None else max_trials),
            require_count("seed", seed, 0),
            recipe.stop_on_loop if stop_on_loop is None else bool(stop_on_loop),
            success,
        )
        roles = {arm.name: {role: each.build() for role, each in arm.roles.items()} for arm in plan.arms}
        checks.check_sampling(plan, roles)
        checks.check_budget(plan, roles, budget)
        tasks = choose_tasks(first_env, task_ids, limit, seed)
        manifest = describe_run(plan, first_env, roles, tasks, require_count("repeats", repeats))
        first_task = next(iter((stored_manifest(path) or manifest)["tasks"]))
        manifest["instructions_hash"] = instructions_hash(first_env, first_task)

    with (
        open_folder(path, manifest, None if cache_dir is None else Path(cache_dir)) as folder,
        ray_cluster() if executor == "ray" else contextlib.nullcontext() as cluster_cpus,
    ):
        for message in doubts(folder.manifest):
            warnings.warn(message, ReflexionWarning, stacklevel=2)
        workers = checks.count_workers(plan, roles, workers, cluster_cpus)
        ledger = Ledger(folder, budget)
        _execute(plan, folder, ledger, executor, workers, progress and not checks.is_interactive(roles))
    return _conclude(Run(path), ledger)


def new_run_path(env_name: str) -> Path:
    name = re.sub(r"\W+", "-", short_name(env_name).rpartition(":")[2]).strip("-")
    return Path("runs", f"{name}-{datetime.datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}")


def _execute(plan: Plan, folder: RunFolder, ledger: Ledger, executor: str, workers: int, progress: bool) -> None:
    # In the stored order, so that the same arm leads a shared first trial after a resume.
    order = list(folder.manifest["arms"])
    plan = replace(plan, arms=tuple(sorted(plan.arms, key=lambda arm: order.index(arm.name))))
    jobs = ledger.open_jobs()
    workers = min(workers, len(jobs))
    folder.reserve_space(workers)
    total = len(folder.manifest["tasks"]) * folder.manifest["repeats"]
    display = progress_display(ledger.tallies, total, len(jobs)) if progress else contextlib.nullcontext(lambda _: None)
    with display as on_tick:
        run_jobs(jobs, functools.partial(_RUNNERS[executor], plan, ledger), workers, ledger, on_tick)


def _conclude(run: Run, ledger: Ledger) -> Run:
    if isinstance(ledger.stop_reason, BudgetSpent):
        message = f"Stopped early: {ledger.stop_reason}. Raise the budget and resume {run.path} to go on."
        warnings.warn(message, ReflexionWarning, stacklevel=3)
    elif ledger.stop_reason is not None:
        raise ledger.stop_reason
    if errors := sum(tally.errors for tally in ledger.tallies.values()):
        message = (
            f"{errors} trials ended in an error, such as: {run.errors[-1]['message']} Resume {run.path} to retry them."
        )
        warnings.warn(message, ReflexionWarning, stacklevel=3)
    return run
