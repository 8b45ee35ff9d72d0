"""Env ids and the recipes that go with them."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import gymnasium as gym

from reflexion_gym.core.errors import unknown_name
from reflexion_gym.registry.loading import load_plugins


class _Unset(str):
    """A default that can be told from the same name when a user gives it."""


_REACT = _Unset("react")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """An env's default settings for `ReflexionWrapper` and `evaluate`. A benchmark's recipe follows the paper.

    Args:
        agent: The name of the agent. By default it is the one that suits the env's class, or else `react`.
        evaluator: The name of the evaluator, which decides whether a trial has passed.
        reflector: The name of the reflector, which writes a note after a failed trial.
        strategy: The name of the strategy, which decides what a trial is told of earlier ones.
        window: How many of the latest reflections the agent sees.
        max_trials: The most trials that one task gets.
        split: The split that `evaluate` measures on. With `None`, the env chooses.
        stop_on_loop: Whether a trial that repeats itself is ended, as `StopOnLoop` does.
        end_reveals_success: Whether the agent can tell from the end of an episode that it succeeded, as in a game that
            ends when it is won. Results are then marked as oracle results, whatever the evaluator.
        measure: What a finding is about: `success`, or the mean `score`. With `None`, it is the score if the env gives
            scores between 0 and 1.
    """

    agent: str = _REACT
    evaluator: str = "ground-truth"
    reflector: str = "llm"
    strategy: str = "reflexion"
    window: int = 3
    max_trials: int = 3
    split: str | None = None
    stop_on_loop: bool = False
    end_reveals_success: bool = False
    measure: Literal["success", "score"] | None = None


_recipes: dict[str, Recipe | None] = {}


def register_env(
    id: str, entry_point: str | Callable[..., gym.Env[str, str]], *, recipe: Recipe | None = None, **kwargs: Any
) -> None:
    """Registers an env, so that `gym.make`, `gym.make_vec`, `evaluate` and the command line can find it.

    Args:
        id: A Gymnasium id, such as `Anagrams-v0`. `evaluate` and the command line also take its short name, `anagrams`.
        entry_point: The env's class, a function that makes the env, or either of them as `"module:attribute"`.
        recipe: The env's default agent, strategy and other settings.
        **kwargs: Default arguments for the env.
    """
    gym.register(id, entry_point, vector_entry_point=f"reflexion_gym.envs.vector:{id}", kwargs=kwargs)
    _recipes[id] = recipe


def recipe_for(env: gym.Env[Any, Any]) -> Recipe:
    spec = env.unwrapped.spec
    of_its_class: Recipe = getattr(env.unwrapped, "_default_recipe", None) or Recipe()
    recipe = _recipes.get(spec.id if spec else "") or of_its_class
    return replace(recipe, agent=str(of_its_class.agent)) if isinstance(recipe.agent, _Unset) else recipe


def recipe_of(env_id: str) -> Recipe:
    return _recipes.get(env_id) or Recipe()


def env_ids() -> list[str]:
    load_plugins()
    return list(_recipes)


def short_name(env_id: str) -> str:
    return re.sub(r"^reflexion-|-v\d+$", "", env_id.lower())


def find_env_id(name: str) -> str:
    """Returns the registered id for an id or a short name. Upper and lower case do not matter."""
    ours = env_ids()
    if name in gym.registry:
        return name
    for env_id in reversed(ours):
        if name.lower() in (env_id.lower(), short_name(env_id)):
            return env_id
    raise unknown_name("env", name, map(short_name, ours))
