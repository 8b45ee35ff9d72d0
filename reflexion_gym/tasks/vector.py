"""What `gym.make_vec` calls for our envs, so that each sub-env gets its own shard of the tasks."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from reflexion_gym.registry.loading import load_attribute
from reflexion_gym.tasks.task_env import TaskEnv

Wrap = Callable[[gym.Env[str, str]], gym.Env[str, str]]


def make_vector(
    env_id: str,
    num_envs: int,
    *,
    wrap: Wrap | None = None,
    asynchronous: bool = False,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    **env_args: Any,
) -> SyncVectorEnv | AsyncVectorEnv:
    spec = gym.spec(env_id)
    creator = load_attribute(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    if isinstance(creator, type) and issubclass(creator, TaskEnv):
        first, stride = env_args.pop("shard", None) or (0, 1)
        shards = [{"shard": (first + index * stride, stride * num_envs)} for index in range(num_envs)]
    else:
        shards = [{}] * num_envs

    def make(shard: dict[str, tuple[int, int]]) -> gym.Env[str, str]:
        env = gym.make(spec, **env_args, **shard)  # type: ignore[arg-type]
        return wrap(env) if wrap else env

    makers = [functools.partial(make, shard) for shard in shards]
    if asynchronous:
        return AsyncVectorEnv(makers, shared_memory=False, autoreset_mode=autoreset_mode)
    return SyncVectorEnv(makers, autoreset_mode=autoreset_mode)


def __getattr__(env_id: str) -> Callable[..., Any]:
    # An entry point must be a string for `spec.to_json()` to work, so the env id travels as its attribute.
    if env_id not in gym.registry:
        raise AttributeError(env_id)
    return functools.partial(make_vector, env_id)
