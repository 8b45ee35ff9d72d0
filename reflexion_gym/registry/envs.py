"""Env ids and the recipes that go with them."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym

from reflexion_gym.core.errors import unknown_name
from reflexion_gym.registry.loading import load_plugins


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A domain's defaults for `ReflexionWrapper` and `evaluate`; for built-in envs, the paper's settings.

    `split` is the one that `evaluate` measures on. `stop_on_loop` has it add `StopOnLoop`.
    `end_reveals_success` marks domains whose results count as oracle under any evaluator.
    """

    agent: str = "react"
    evaluator: str = "ground-truth"
    reflector: str = "llm"
    strategy: str = "reflexion"
    window: int = 3
    max_trials: int = 3
    split: str | None = None
    stop_on_loop: bool = False
    end_reveals_success: bool = False


_recipes: dict[str, Recipe | None] = {}


def register_env(
    id: str, entry_point: str | Callable[..., gym.Env[str, str]], *, recipe: Recipe | None = None, **kwargs: Any
) -> None:
    """Registers an env with Gymnasium and with this package. `kwargs` are default arguments of the env."""
    gym.register(id, entry_point, vector_entry_point=f"reflexion_gym.envs.vector:{id}", kwargs=kwargs)
    _recipes[id] = recipe


def recipe_for(env: gym.Env[Any, Any]) -> Recipe:
    spec = env.unwrapped.spec
    return _recipes.get(spec.id if spec else "") or getattr(env.unwrapped, "_default_recipe", None) or Recipe()


def recipe_of(env_id: str) -> Recipe:
    return _recipes.get(env_id) or Recipe()


def env_ids() -> list[str]:
    load_plugins()
    return list(_recipes)


def short_name(env_id: str) -> str:
    return re.sub(r"^reflexion-|-v\d+$", "", env_id.lower())


def find_env_id(name: str) -> str:
    """The id for an id or a short name, in any case."""
    ours = env_ids()
    if name in gym.registry:
        return name
    for env_id in reversed(ours):
        if name.lower() in (env_id.lower(), short_name(env_id)):
            return env_id
    raise unknown_name("env", name, map(short_name, ours))
