"""What a run will do: its env, its tasks and its arms."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from reflexion_gym.core.errors import ConfigError, require_count, require_signature, unknown_name
from reflexion_gym.core.fingerprints import Fingerprints
from reflexion_gym.core.naming import callable_name, in_seeded_order
from reflexion_gym.core.rules import Rules
from reflexion_gym.envs.conversation_env import ConversationEnv
from reflexion_gym.envs.function_env import FunctionEnv
from reflexion_gym.envs.memory_wrapper import require_no_memory_wrapper
from reflexion_gym.envs.task_sources import seeded_task_id, task_source
from reflexion_gym.evaluation.records.manifest import Manifest, Measure, as_measure
from reflexion_gym.evaluation.running.arms import ArmPlan, plan_arms
from reflexion_gym.evaluation.running.streams import Streams, Training
from reflexion_gym.evaluation.settings import RunSpec
from reflexion_gym.loop.episode import SuccessTest
from reflexion_gym.loop.role import Role
from reflexion_gym.models.model import Model, as_model
from reflexion_gym.registry.envs import Recipe, find_env_id, recipe_of
from reflexion_gym.registry.loading import load_attribute

EnvFactory = Callable[..., gym.Env[str, str]]
BuiltRoles = Mapping[str, Mapping[str, Role]]  # by arm, then by kind

_MOST_JOBS = 1_000_000  # tasks times repeats
_SEEDS = 2**31 - _MOST_JOBS  # Some envs take no larger seed.


@dataclass(frozen=True)
class EnvPlan:
    """How to make the env, which each worker does for itself."""

    name: str
    source: EnvSpec | EnvFactory
    arguments: Mapping[str, Any]
    model: Model | None = None  # the env's own, from the run's models

    @property
    def creator(self) -> Any:
        creator: Any = self.source.entry_point if isinstance(self.source, EnvSpec) else self.source
        return load_attribute(creator) if isinstance(creator, str) else creator

    @property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.creator).parameters

    def make(self) -> gym.Env[str, str]:
        source, arguments = self.source, {**self.arguments, **({"model": self.model} if self.model else {})}
        env = gym.make(source, **arguments) if isinstance(source, EnvSpec) else source(**arguments)
        if not isinstance(env, gym.Env):
            raise ConfigError(f"{self.name} must return a gymnasium.Env, not {type(env).__name__}.")
        require_no_memory_wrapper(env, "evaluate runs the trials itself, and so")
        return env


@dataclass(frozen=True)
class Plan:
    """A run's settings with every name resolved. It is all that a worker needs."""

    run_id: str
    env: EnvPlan
    arms: tuple[ArmPlan, ...]
    max_trials: int | None
    tokens_per_task: int | None
    trial_timeout: float | None
    shuffle: bool
    repeats: int
    batch: int
    seed: int
    stop_on_loop: bool
    success: SuccessTest | None
    measure: Measure | None
    fingerprints: Fingerprints
    streams: Streams
    training: Training
    private_paths: tuple[str, ...] = ()  # that no confined program may read

    @functools.cached_property
    def arms_that_open_alike(self) -> dict[str, list[str]]:
        """For each arm, those with which it can share a first attempt. The first of them plays it."""
        return {arm.name: [other.name for other in self.arms if other.opens_like(arm)] for arm in self.arms}

    def rules(self, arm: ArmPlan) -> Rules:
        """Returns the rules for when a task is over. `Manifest.rules` also says which trial counts."""
        return Rules(arm.max_trials or self.max_trials, tokens=self.tokens_per_task)


def plan_run(
    spec: RunSpec, env: EnvPlan, recipe: Recipe, fingerprints: Fingerprints, run_id: str, twins: Mapping[str, str]
) -> Plan:
    if spec.success is not None:
        require_signature("success", spec.success, "observation", "reward", "info")
    if spec.on_trial is not None:
        require_signature("on_trial", spec.on_trial, "trial")
    max_trials = spec.max_trials
    if max_trials is None and spec.tokens_per_task is None:
        max_trials = require_count("max_trials", recipe.max_trials)
    return Plan(
        run_id=run_id,
        env=env,
        arms=tuple(plan_arms(spec, recipe, twins)),
        max_trials=max_trials,
        tokens_per_task=spec.tokens_per_task,
        trial_timeout=spec.trial_timeout,
        shuffle=spec.shuffle and not spec.task_ids,  # whether the tasks are a fair sample
        repeats=spec.repeats,
        batch=spec.batch,
        seed=spec.seed,
        stop_on_loop=recipe.stop_on_loop if spec.stop_on_loop is None else spec.stop_on_loop,
        success=spec.success,
        measure=as_measure(spec.measure or recipe.measure),
        fingerprints=fingerprints,
        streams=Streams(),
        training=Training(),
    )


def plan_env(env: str | EnvFactory, arguments: Mapping[str, Any] | None, *, measuring: bool) -> EnvPlan:
    """Returns how to make the env. With `measuring`, the default split is the benchmark's, and never the samples."""
    arguments = dict(arguments or {})
    source = _env_source(env)
    if isinstance(source, EnvSpec):
        name = source.id
        split = recipe_of(name).split
        chosen = {**source.kwargs, **arguments}
        if measuring and split and "split" not in chosen and chosen.get("data") is None:
            arguments["split"] = split
    else:
        name = env if isinstance(env, str) else callable_name(source)
    plan = EnvPlan(name, source, arguments)
    _check_arguments(plan.parameters, arguments)
    return plan


def with_env_model(plan: EnvPlan, spec: RunSpec) -> EnvPlan:
    """Returns the plan with `models["env"]`. A `ConversationEnv` or a judge that is given none gets the run's."""
    chosen, creator, parameters = (spec.models or {}).get("env"), plan.creator, plan.parameters
    takes_one = "model" in parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    if chosen is not None and "model" in plan.arguments:
        raise ConfigError('Give the env its model in models={"env": ...} or in its own arguments, not in both.')
    if chosen is not None and not takes_one:
        raise ConfigError(f"{plan.name} has no argument model, so it cannot use an env's model. Add one, or drop that.")
    fixed = {**plan.arguments, **getattr(plan.source, "kwargs", {}), **getattr(creator, "keywords", {})}
    kind = creator.func if isinstance(creator, functools.partial) else creator
    is_conversation = isinstance(kind, type) and issubclass(kind, ConversationEnv)
    needs_one = is_conversation or (kind is FunctionEnv and fixed.get("check") == "judge")
    if chosen is None and needs_one and takes_one and "model" not in fixed:
        chosen = spec.model
    return plan if chosen is None else replace(plan, model=as_model(chosen, "The env"))


def choose_tasks(env: gym.Env[str, str], spec: RunSpec, old: Manifest | None) -> list[str]:
    """Returns the ids of the run's tasks, in its order."""
    source = task_source(env)
    for task_id in spec.task_ids or ():
        source.check(task_id)
    listed = spec.task_ids or getattr(env.unwrapped, "task_ids", None)
    if listed is not None:
        chosen = list((in_seeded_order(listed, spec.seed) if spec.shuffle else listed)[: spec.limit])
        _require_few_enough(len(chosen), spec.repeats)
        return chosen
    if spec.limit is None:
        raise ConfigError("This env has no task ids, so each seed is a task. Say how many with limit= (--limit).")
    _require_few_enough(spec.limit, spec.repeats)
    first = spec.seed * _MOST_JOBS % _SEEDS  # so that the runs of two seeds share no task
    if old is not None and old.quirks.task_seeds_begin_at_seed:
        first = spec.seed
    return [seeded_task_id(first + number) for number in range(spec.limit)]


def _require_few_enough(tasks: int, repeats: int) -> None:
    if tasks * repeats > _MOST_JOBS:
        raise ConfigError(
            f"{tasks:,} tasks with {repeats:,} repeats are {tasks * repeats:,} in all, and a run takes at most "
            f"{_MOST_JOBS:,}. Lower repeats (--repeats) or limit (--limit), or divide the tasks between runs."
        )


def _env_source(env: object) -> EnvSpec | EnvFactory:
    source = env
    if isinstance(env, str):
        module, colon, name = env.rpartition(":")
        if colon and name.replace(".", "_").isidentifier():
            source = load_attribute(env)
        else:
            if colon:  # Gymnasium's own form, module:Env-v0.
                try:
                    importlib.import_module(module)
                except (ImportError, ValueError) as error:
                    raise ConfigError(f"Cannot import {module!r}: {error}. Check the env's name.") from None
            return gym.spec(find_env_id(name))
    if not callable(source):
        raise ConfigError("env must be an id or a function that makes the env, since each worker needs its own.")
    return source


def _check_arguments(parameters: Mapping[str, inspect.Parameter], arguments: Mapping[str, Any]) -> None:
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for name in arguments.keys() - {*parameters, "max_episode_steps", "disable_env_checker"}:
            raise unknown_name("env argument", name, parameters)
