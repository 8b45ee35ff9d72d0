"""`reflexion-gym list`."""

from __future__ import annotations

from typing import Annotated

import typer

from reflexion_gym.cli import options
from reflexion_gym.evaluation.running.plan import plan_env
from reflexion_gym.loop.role import ROLES
from reflexion_gym.registry.envs import env_ids, recipe_of, short_name
from reflexion_gym.registry.roles import role_names
from reflexion_gym.registry.strategies import RESERVED_NAMES, strategy_factories


def list_all(
    env: Annotated[str | None, typer.Argument(metavar="ENV", help="List this env's task ids instead.")] = None,
    split: options.Split = None,
    data: options.Data = None,
    env_arg: options.EnvArgs = None,
) -> None:
    """List the envs, roles and strategies (arms), or an env's tasks.

    Example: reflexion-gym list alfworld --split sample
    """
    if env is not None:
        with plan_env(env, options.env_arguments(env_arg, split, data), measuring=False).make() as made:
            print("\n".join(getattr(made.unwrapped, "task_ids", ["This env has no task ids; each seed is a task."])))
        return
    print("envs:")
    for env_id in env_ids():
        recipe = recipe_of(env_id)
        defaults = f"{recipe.agent}, {recipe.evaluator}, {recipe.strategy}, {recipe.max_trials} trials"
        print(f"  {short_name(env_id):<14}{env_id:<28}{defaults}")
    for role in ROLES:
        print(f"{role}s: {', '.join(role_names(role))}")
    print(f"arms: {', '.join(dict.fromkeys([*RESERVED_NAMES, *strategy_factories()]))}")
    print("models: openai:NAME, ollama:NAME, hf:NAME")
