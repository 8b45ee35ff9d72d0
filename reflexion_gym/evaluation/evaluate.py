"""`evaluate`: run arms side by side on the same tasks."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from reflexion_gym.core.budget import Budget
from reflexion_gym.core.errors import ReflexionWarning
from reflexion_gym.evaluation.analysis.cautions import cautions, leaks
from reflexion_gym.evaluation.analysis.run import Run, results_of, run_with_index
from reflexion_gym.evaluation.records.folder import RunFolder, open_folder
from reflexion_gym.evaluation.records.spending import read_spending
from reflexion_gym.evaluation.running import preflight
from reflexion_gym.evaluation.running.execution import run_jobs
from reflexion_gym.evaluation.running.journal import RunJournal
from reflexion_gym.evaluation.running.leaks import leaking_arms
from reflexion_gym.evaluation.running.ledger import Ledger
from reflexion_gym.evaluation.running.preparing import PreparedRun, prepare
from reflexion_gym.evaluation.running.progress import Progress, guarded_callback, progress_display
from reflexion_gym.evaluation.running.ray_executor import RayRunner, ray_cluster
from reflexion_gym.evaluation.running.schedule import Schedule
from reflexion_gym.evaluation.running.shared_state import SharedState
from reflexion_gym.evaluation.running.stopping import StopSignal
from reflexion_gym.evaluation.running.worker import Worker
from reflexion_gym.evaluation.setting_types import taking_fields_of
from reflexion_gym.evaluation.settings import RunSpec


@taking_fields_of(RunSpec)
def evaluate(spec: RunSpec) -> Run:
    """Runs every arm on every task, writes each trial to `out` as it ends, and returns the `Run`.

    Call it as `evaluate(env, **settings)`. A setting that you leave out comes from the env's recipe, if it has one.

    The same call with the same `out` resumes. If a task ends in an error, that is recorded and the other tasks go on.
    A spent budget ends the run early, with a warning. Ctrl-C and SIGTERM end it once the calls in flight are saved.

    Args:
        env: The env: an id such as `"Reflexion-AlfWorld-v0"`, a short name such as `"alfworld"`, `"module:attribute"`,
            or a function that makes it. Each worker makes its own.
        agent: The agent: a name, a class, a function of `(observation, info)`, or an object with `play(attempt)`. It
            may be async. By default the env's recipe chooses. An instance gets one worker unless you set `workers`.
        agent_factory: A function that makes one agent for each worker, in place of `agent`. It is given the model if it
            takes one.
        model: The model of all roles: a `Model`, a name such as `"openai:NAME"`, or a function of the messages.
        models: Other models for single roles, by the keys `agent`, `evaluator`, `reflector` and `env`.
        arms: What to compare: a list of strategies or their names, or a dict of `Arm` by name. By default they are the
            recipe's strategy and `retry`.
        max_trials: The most trials that a task gets. By default the recipe says, and there is no such limit with
            `tokens_per_task`.
        tokens_per_task: How many tokens each arm may spend on a task. A trial that ends past that is paid for, but does
            not count.
        repeats: How often each task is run from scratch.
        batch: How many tasks run at a time with the same memory, in an arm whose memory carries across tasks.
        seed: Seeds the order of tasks, the envs and agents without a model. It does not make a model deterministic.
        limit: How many tasks to run, from the first on. By default all. An env without task ids needs it.
        shuffle: Whether to take the tasks in a seeded order, so that `limit` gives a fair sample.
        task_ids: The ids of the tasks to run, in place of all the env's.
        env_args: Arguments for the env, such as `split` or `data`.
        agent_args: Arguments for an agent that is given by its name or its class.
        evaluator: What decides whether a trial has passed: a name, `"module:attribute"`, or a function of the trial. By
            default the recipe chooses.
        reflector: What writes the reflection after a failed trial, given like `evaluator`.
        window: How many of the latest reflections the agent sees.
        skill: A `Skill` or its path, to test against `retry`. If you name `arms`, each gets a twin with the skill.
        stop_on_loop: Whether to end a trial that keeps repeating an action. By default the recipe says.
        success: For an env that does not report success, a function of the last `(observation, reward, info)` that
            does.
        measure: What the finding is about: `"success"`, or the mean `"score"`. By default a built-in env's recipe
            chooses, and for your own it is the score if its check gives scores between 0 and 1.
        workers: How many tasks run at the same time. By default 8 if a role uses a model, and on Ray one for each CPU.
        executor: Where the workers run: `"threads"` or `"ray"`.
        out: The run folder, by default a new one under `runs/`. If it holds a run, that run is resumed.
        cache_dir: Where to keep the model's replies, by default in `out`. Several runs can share one.
        max_cost: The budget in US dollars, counted over all resumes. Calls that are in flight may exceed it.
        max_tokens_total: The budget in tokens, counted like `max_cost`.
        trial_timeout: After how many seconds a trial is recorded as an error. By default there is no limit.
        on_trial: A function that is called with each trial once it is saved, one call at a time. If it raises, the run
            warns and goes on.
        progress: Whether to show progress on standard error.
        assume_same: On a resume, says that code which you have edited since still behaves the same.

    Returns:
        The run, also if the budget ended it early.

    Raises:
        ConfigError: A setting cannot be used.
        RunFolderError: `out` is in use, cannot be written, or holds a run with other settings.
        FatalModelError: No call to a model can work, as with a wrong key. The run can be resumed.
    """
    return play_and_warn(prepare(spec), Budget(spec.max_cost, spec.max_tokens_total))


class PlayedRun(NamedTuple):
    """A run after one start or resume.

    Args:
        run: The run as it is now.
        budget_stop: Which limit of the budget stopped it, if one did.
        errors: How many trials ended in an error this time.
        refused_tasks: The tasks whose error was a prompt that the model turned down, and would turn down again.
    """

    run: Run
    budget_stop: str | None
    errors: int
    refused_tasks: Collection[str]


def play_and_warn(prepared: PreparedRun, budget: Budget) -> Run:
    """Plays what is left of the run, as far as the budget goes, and warns of what it could not finish."""
    with contextlib.closing(prepared.plan.fingerprints):
        played = play_run(prepared, budget)
    run = played.run
    if played.budget_stop:
        _warn(f"Stopped early: {played.budget_stop}. Raise the budget and resume {run.path} to go on.")
    results = results_of(run)
    unknown = [error for key, error in results.errors.items() if key not in results.refused]
    if played.errors and unknown:
        _warn(
            f"{len(unknown)} trials ended in an error, such as: {unknown[-1].message} Resume {run.path} to retry them."
        )
    if played.errors and (refused := list(results.refused.values())):
        _warn(f"{len(refused)} trials count as failures, as the model turned their prompt down: {refused[-1].message}")
    return run


def play_run(prepared: PreparedRun, budget: Budget, only: Collection[str] | None = None) -> PlayedRun:
    """Plays what is left of the run, or of `only` these tasks. If anything but the budget stops it, that is raised."""
    spec, path, plan, _, manifest, set_up = prepared
    cache_dir = None if spec.cache_dir is None else Path(spec.cache_dir)
    with open_folder(path, manifest, cache_dir, spec.assume_same) as folder:
        signal, progress = StopSignal(), Progress(folder.index)
        on_trial = None if spec.on_trial is None else guarded_callback(spec.on_trial, signal)
        journal = RunJournal(folder, signal, progress, on_trial)
        ledger = Ledger(budget, read_spending(path), journal, signal, progress)
        set_up.hand_over(ledger.pay)
        _execute(prepared, folder, SharedState(journal, ledger, signal), progress, only)
        if signal.error is not None:
            raise signal.error
        budget_stop = None if signal.reason is None else str(signal.reason)
        if budget_stop:
            folder.manifest.stopped_by_budget = True
            folder.save_manifest()
    run = run_with_index(path, folder.index, {arm.name: arm.strategies for arm in plan.arms})
    return PlayedRun(run, budget_stop, progress.errors, journal.refused_tasks)


def _execute(
    prepared: PreparedRun, folder: RunFolder, shared: SharedState, progress: Progress, only: Collection[str] | None
) -> None:
    spec, plan, roles = prepared.spec, prepared.plan, prepared.roles
    manifest, on_ray = folder.manifest, spec.executor == "ray"
    has_closing_notes = any(arm.closing_note_writers for arm in plan.arms)
    schedule = Schedule(manifest, shared, has_closing_notes=has_closing_notes, only=only)
    cautioned = list(cautions(manifest, len(folder.index.entries) + schedule.jobs))
    for message in cautioned:
        _warn(message, stacklevel=7)
    # In the stored order, so that the same arm leads a shared first trial after a resume.
    plan = replace(plan, arms=tuple(sorted(plan.arms, key=lambda arm: list(manifest.arms).index(arm.name))))
    is_only_read = only is not None and not only
    shown = spec.progress and not is_only_read and not preflight.is_interactive(roles)
    display = progress_display(progress, len(manifest.tasks) * manifest.repeats, schedule.jobs)
    with ray_cluster() if on_ray else contextlib.nullcontext() as cluster_cpus:
        workers = min(preflight.count_workers(plan, roles, spec.workers, cluster_cpus), schedule.width)
        workers = preflight.workers_within_open_files(workers)
        folder.reserve_space(workers)
        with display if shown else contextlib.nullcontext(lambda finished: None) as on_tick:
            run_jobs(schedule, lambda: (RayRunner if on_ray else Worker)(plan, shared), workers, shared.signal, on_tick)
    if schedule.jobs and shared.signal.error is None:
        manifest.leaking_arms = sorted({*manifest.leaking_arms, *leaking_arms(plan, roles, manifest, shared)})
        if manifest.leaking_arms:
            folder.save_manifest()
            for message in leaks(manifest):
                if message not in cautioned:
                    _warn(message, stacklevel=7)


def _warn(message: str, stacklevel: int = 5) -> None:
    warnings.warn(message, ReflexionWarning, stacklevel=stacklevel)
