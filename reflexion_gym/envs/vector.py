"""Vector envs: what `gym.make_vec` calls for our envs, and the two classes that it returns."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

from reflexion_gym.core.errors import ConfigError, TaskOverError, unknown_name
from reflexion_gym.core.roles import Info
from reflexion_gym.envs.memory_wrapper import memory_wrapper_in
from reflexion_gym.envs.task_env import TaskEnv, TaskIds, use_for_training
from reflexion_gym.registry.loading import load_attribute

Wrap = Callable[[gym.Env[str, str]], gym.Env[str, str]]


class ReflectingVectorEnv(SyncVectorEnv):
    """A `SyncVectorEnv` that writes its sub-envs' reflections in parallel before it resets them."""

    _ended: Iterable[bool] = ()

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, Info]:
        mask = (options or {}).get("reset_mask", [True] * self.num_envs)
        if set(options or ()) <= {"reset_mask"}:  # Any other reset may not lead to a retry.
            _reflect_together(self.envs, mask)
        result = super().reset(seed=seed, options=options)
        self._ended = [ended and not reset for ended, reset in zip(self._ended, mask, strict=False)]
        return result

    def step(self, actions: Any) -> Any:
        if self.autoreset_mode == AutoresetMode.NEXT_STEP:
            _reflect_together(self.envs, self._ended)
        result = super().step(actions)
        self._ended = result[2] | result[3]
        return result


class SameTaskVectorEnv(VectorEnv[Any, Any, Any]):
    """A group of rollouts on one task, as GRPO needs. There is no autoreset, so all members stay on the same task.

    A member whose episode has ended waits: it ignores actions, and gives "", no reward and `terminated`.
    `info["active"]` says which members' next actions count. `reset()` retries the members that have trials left, while
    the others wait. When no member has a trial left, all move to the next task, which a seed decides.

    Args:
        envs: The members, which must have the same `task_ids`.
    """

    def __init__(self, envs: Sequence[gym.Env[str, str]]) -> None:
        self.envs, self.num_envs = list(envs), len(envs)
        self.metadata = {**envs[0].metadata, "autoreset_mode": AutoresetMode.DISABLED}
        self.single_observation_space, self.single_action_space = envs[0].observation_space, envs[0].action_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._task_ids: Sequence[str] = getattr(envs[0].unwrapped, "task_ids", ())
        if not self._task_ids:
            raise ConfigError("same_task=True needs an env with task_ids, such as any TaskEnv.")
        self._task_id: str | None = None
        self._infos: list[Info] = [{} for _ in envs]
        self._waiting_seed: int | None = None
        self._has_stepped = False  # on the present task

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Info]:
        options = dict(options or {})
        for name in options.keys() & {"reset_mask"}:
            raise ConfigError(f"A group chooses its members itself. Call reset() without {name}.")
        task_id, members = options.pop("task_id", None), range(self.num_envs)
        if seed is not None:
            self._waiting_seed = seed
        if self._task_id and task_id is None and not options.get("fresh") and (self._has_stepped or seed is None):
            _reflect_together(self.envs, [not options] * self.num_envs)
            observations = [self._retry(member, options) for member in members]
            if any(info["active"] for info in self._infos):
                return tuple(observations), self._batched_info()
        seed, self._waiting_seed, self._has_stepped = self._waiting_seed, None, False
        if task_id is None:
            following = 0 if self._task_id is None else self._task_ids.index(self._task_id) + (not options.get("fresh"))
            task_id = self._task_ids[(following if seed is None else seed) % len(self._task_ids)]
        elif task_id not in self._task_ids:
            raise unknown_name("task", task_id, self._task_ids)
        options |= {"task_id": task_id, "fresh": True}
        observations = [self._open(member, seed, options) for member in members]
        self._task_id = task_id
        return tuple(observations), self._batched_info()

    def step(self, actions: Sequence[str]) -> Any:
        if not any(info.get("active") for info in self._infos):
            raise ResetNeeded("No episode is running. Call reset() first.")
        if isinstance(actions, str) or len(actions) != self.num_envs:
            raise ConfigError(f'Give {self.num_envs} actions, one per member. For one that waits, "" will do.')
        self._has_stepped = True
        results = [self._step(member, action) for member, action in enumerate(actions)]
        observations, *numbers = zip(*results, strict=True)
        return observations, *map(np.array, numbers), self._batched_info()

    def close_extras(self, **kwargs: Any) -> None:
        for env in self.envs:
            env.close()

    def _open(self, member: int, seed: int | None, options: dict[str, Any]) -> str:
        observation, info = self.envs[member].reset(seed=seed, options=dict(options))
        self._infos[member] = {**info, "active": True}
        return observation

    def _retry(self, member: int, options: dict[str, Any]) -> str:
        if not self._infos[member].get("task_over", True):
            try:
                return self._open(member, None, {**options, "task_id": self._task_id})
            except TaskOverError:  # A late verdict ended the task, or its last trial was abandoned.
                self._infos[member]["task_over"] = True
        self._infos[member]["active"] = False
        return ""

    def _step(self, member: int, action: str) -> tuple[str, float, bool, bool]:
        if not self._infos[member]["active"]:
            return "", 0.0, True, False
        observation, reward, terminated, truncated, info = self.envs[member].step(action)
        self._infos[member] = {**info, "active": not (terminated or truncated)}
        return observation, float(reward), terminated, truncated

    def _batched_info(self) -> Info:
        batched: Info = {}
        for member, info in enumerate(self._infos):
            batched = self._add_info(batched, info, member)
        return batched


def _reflect_together(envs: Sequence[gym.Env[str, str]], mask: Iterable[bool]) -> None:
    """Writes the due reflections in parallel. It raises only when all have ended, so that none is paid for twice."""
    due = [memory_wrapper_in(env) for env, chosen in zip(envs, mask, strict=False) if chosen]
    with ThreadPoolExecutor(len(envs)) as pool:
        calls = [pool.submit(contextvars.copy_context().run, env._write_notes_ahead) for env in due if env]
    for call in calls:
        call.result()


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
    """Makes a vector env in which each sub-env has its own shard of the tasks. `gym.make_vec` calls it.

    Args:
        env_id: The id under which the env is registered.
        num_envs: The number of sub-envs.
        wrap: A function that wraps each sub-env, for example in a `ReflexionWrapper`.
        asynchronous: Whether each sub-env gets a process of its own.
        autoreset_mode: Gymnasium's autoreset mode. By default a sub-env is reset on the step after its end.
        same_task: Whether all sub-envs play the same task, as one group. See `SameTaskVectorEnv`.
        **env_args: Arguments for each sub-env.
    """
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
    # Gymnasium does not pass the id to a vector entry point, and `spec.to_json()` needs that to be a string. So
    # `register_env` names "reflexion_gym.envs.vector:ID", and this function resolves the ID.
    if env_id not in gym.registry:
        raise AttributeError(env_id)
    return functools.partial(make_vector, env_id)
