"""What `gym.make_vec` calls for our envs, so that each sub-env gets its own shard of the tasks."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv

from reflexion_gym.core.errors import ConfigError
from reflexion_gym.envs.task_env import TaskEnv, use_for_training
from reflexion_gym.envs.task_ids import TaskIds
from reflexion_gym.envs.vector_envs import ReflectingVectorEnv, SameTaskVectorEnv
from reflexion_gym.registry.loading import load_attribute

Wrap = Callable[[gym.Env[str, str]], gym.Env[str, str]]


def make_vector(
    env_id: str,
    num_envs: int,
    *,
    wrap: Wrap | None = None,
    asynchronous: bool = False,
    autoreset_mode: AutoresetMode | str | None = None,
    same_task: bool = False,
    **env_args: Any,
) -> VectorEnv[Any, Any, Any]:
    if same_task and (asynchronous or autoreset_mode not in (None, AutoresetMode.DISABLED, "Disabled")):
        raise ConfigError(
            "A same_task group runs in this process and never autoresets. Drop asynchronous and autoreset_mode."
        )
    spec = gym.spec(env_id)
    creator = load_attribute(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    first, stride = (0, 1) if same_task or not _is_task_env_class(creator) else env_args.pop("shard", None) or (0, 1)
    shards = [(first + index * stride, stride * num_envs) for index in range(num_envs)]

    def make(shard: tuple[int, int]) -> gym.Env[str, str]:
        by_argument = {"shard": shard} if _is_task_env_class(creator) and not same_task else {}
        env = gym.make(spec, **env_args, **by_argument)  # type: ignore[arg-type]
        use_for_training(env)
        base = env.unwrapped
        if not (by_argument or same_task) and isinstance(base, TaskEnv) and len(base.task_ids) >= num_envs:
            base.task_ids = TaskIds(base.task_ids[shard[0] :: shard[1]])  # A factory need not take `shard`.
        return wrap(env) if wrap else env

    makers = [functools.partial(make, shard) for shard in shards]
    if same_task:
        return SameTaskVectorEnv([maker() for maker in makers])
    autoreset_mode = autoreset_mode or AutoresetMode.NEXT_STEP
    if asynchronous:
        return AsyncVectorEnv(makers, shared_memory=False, autoreset_mode=autoreset_mode)
    return ReflectingVectorEnv(makers, autoreset_mode=autoreset_mode)


def _is_task_env_class(creator: Any) -> bool:
    return isinstance(creator, type) and issubclass(creator, TaskEnv)


def __getattr__(env_id: str) -> Callable[..., Any]:
    # An entry point must be a string for `spec.to_json()` to work, so the env id travels as its attribute.
    if env_id not in gym.registry:
        raise AttributeError(env_id)
    return functools.partial(make_vector, env_id)
