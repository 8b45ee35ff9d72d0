"""Checks of a run's settings, which raise an error or warn before anything is spent."""

from __future__ import annotations

import warnings

import gymnasium as gym

from reflexion_gym.agents.command import CommandAgent
from reflexion_gym.core.budget import Budget
from reflexion_gym.core.errors import ConfigError, ReflexionWarning, free_descriptors
from reflexion_gym.evaluation.records.manifest import Manifest
from reflexion_gym.evaluation.running.plan import BuiltRoles, Plan
from reflexion_gym.loop.bound_strategy import BoundStrategy
from reflexion_gym.loop.frozen_memory import files_of
from reflexion_gym.loop.role import Role
from reflexion_gym.models.model import Model, has_no_price
from reflexion_gym.models.providers.huggingface import BATCH_SIZE
from reflexion_gym.strategies.skills.skill import FILES_OUT_OF_REACH
from reflexion_gym.wrappers.opening import takes_skill_files

_DEFAULT_WORKERS = 8
_DESCRIPTORS_PER_WORKER = 3
_DESCRIPTORS_KEPT_FREE = 32


def check_sampling(plan: Plan, roles: BuiltRoles) -> None:
    """Refuses a temperature that cannot rise, and warns of a control that would repeat itself."""
    for arm in plan.arms:
        agent = roles[arm.name]["agent"]
        fixed = agent.model.temperature if agent.model else None
        if arm.temperature_rise and (fixed is not None or not agent.uses_model):
            cause = "its model's temperature is fixed" if agent.uses_model else "its agent uses no model"
            raise ConfigError(f"The arm {arm.name!r} cannot raise the temperature, as {cause}. Use retry instead.")
        if arm.strategy in ("retry", "silent-retry") and fixed == 0 and plan.rules(arm).max_trials != 1:
            _warn(
                f"At temperature 0 the arm {arm.name!r} is deterministic: it may just repeat its first trial, so "
                "beating it proves little. Leave the temperature unset, or set it above 0."
            )


def check_strategies(plan: Plan, roles: BuiltRoles) -> None:
    """Refuses a strategy that lacks the model or the reflector that it requires."""
    for arm in plan.arms:
        for strategy in arm.strategies:
            BoundStrategy(strategy, roles[arm.name].get("reflector"), arm.strategy_model, arm.window)


def check_counting(manifest: Manifest, roles: BuiltRoles, max_steps: object) -> None:
    """Refuses an arm whose `select` or limits cannot work."""
    for name, arm in manifest.arms.items():
        if arm.select != "last" and arm.measure == "oracle":
            raise ConfigError(
                f'The arm {name!r} has select="{arm.select}" and an oracle, under which any success counts. Give it '
                'evaluator="none" or another that does not see the truth, in an env whose end does not reveal it.'
            )
        if arm.select == "vote" and max_steps != 1:
            raise ConfigError(
                f'The arm {name!r} has select="vote", which needs an env of one step (max_steps=1). Use "best".'
            )
        if arm.strategy.endswith("no-repeat") and max_steps != 1:
            raise ConfigError(f"The arm {name!r} needs an env of one step (max_steps=1). Use retry instead.")
        if arm.strategy.endswith("no-repeat") and arm.evaluator.name == "none":
            raise ConfigError(f"The arm {name!r} needs an evaluator, to know that an answer has failed. Give it one.")
        if arm.select == "best" and arm.evaluator.name == "none":
            raise ConfigError(f'The arm {name!r} has select="best" and no evaluator to score it. Give it one, or vote.')
        if manifest.rules(name).max_trials is None and not any(role.uses_model for role in roles[name].values()):
            raise ConfigError(f"The arm {name!r} spends no tokens, so tokens_per_task cannot end it. Set max_trials.")


def check_budget(roles: BuiltRoles, env_model: Model | None, budget: Budget) -> None:
    """Refuses a budget that cannot be kept, and warns of roles whose spending it may not see."""
    if budget == Budget():
        return
    for model in (env_model, *(role.model for role in _all(roles))):
        if model and budget.dollars is not None and has_no_price(model):
            raise ConfigError(
                f"max_cost needs a price, and none is known for {model.spec}. "
                "Set its price= (--price for --model, else in --config), or use max_tokens_total (--max-tokens-total)."
            )
    for role in _all(roles):
        if role.uses_model and role.model is None:
            _warn(f"The budget counts the {role.kind}'s tokens only if it calls a Model or returns Reply(usage=...).")


def count_workers(plan: Plan, roles: BuiltRoles, asked: int | None, cluster_cpus: int | None) -> int:
    """Returns how many workers the run gets."""
    if is_interactive(roles):
        return 1
    given = [roles[arm.name]["agent"] for arm in plan.arms if arm.roles["agent"].factory is None]
    if plan.trial_timeout and any(agent.keeps_state for agent in given):
        _warn(
            "A trial that runs out of time may still change your agent instance during the next. Pass agent_factory=.",
            8,
        )
    if given and cluster_cpus is None:  # On Ray each worker has its own copy.
        if asked and asked > 1 and any(agent.keeps_state for agent in given):
            _warn(
                "An agent instance gets one worker, since threads would mix its state. Pass agent_factory= for more.", 8
            )
            return 1
        return asked or 1
    if any(role.model and str(role.model.spec).startswith("hf:") for role in _all(roles)):
        return asked or cluster_cpus or BATCH_SIZE
    waits = any(role.uses_model for role in _all(roles))  # Threads only help while they wait.
    return asked or cluster_cpus or (_DEFAULT_WORKERS if waits else 1)


def workers_within_open_files(workers: int) -> int:
    """Returns the number of workers, lowered if the limit on open files is too low for them."""
    most = max(1, (free_descriptors() - _DESCRIPTORS_KEPT_FREE) // _DESCRIPTORS_PER_WORKER)
    if workers > most:
        _warn(f"The limit on open files allows {most} workers, not {workers}. For more, raise it with `ulimit -n`.", 8)
    return min(workers, most)


def is_interactive(roles: BuiltRoles) -> bool:
    return any(built["agent"].is_interactive for built in roles.values())


def _all(roles: BuiltRoles) -> list[Role]:
    return [role for built in roles.values() for role in built.values()]


def _warn(message: str, stacklevel: int = 6) -> None:
    warnings.warn(message, ReflexionWarning, stacklevel=stacklevel)


def check_skill_files(plan: Plan, roles: BuiltRoles, env: gym.Env[str, str]) -> None:
    """Warns if an arm's skill has scripts or references that its agent cannot reach."""
    for arm in plan.arms:
        is_a_program = isinstance(roles[arm.name]["agent"].function, CommandAgent)
        if files_of(arm.strategies) and not gets_skill_files(env, is_a_program=is_a_program):
            warnings.warn(FILES_OUT_OF_REACH, ReflexionWarning, stacklevel=1)


def gets_skill_files(env: gym.Env[str, str], *, is_a_program: bool) -> bool:
    """Returns whether an agent in this env is given a skill as files in its workspace."""
    return hasattr(env.unwrapped, "workspace") if is_a_program else takes_skill_files(env)
