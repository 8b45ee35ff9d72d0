"""`MemoryWrapper`, the base class of the wrappers that keep memory across resets, and ways to find one in an env."""

from __future__ import annotations

import copy
import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, WrapperSpec

from reflexion_gym.core.errors import OTHER_OPENING, ConfigError, ReflexionWarning
from reflexion_gym.core.roles import Info
from reflexion_gym.core.spaces import TextSpace
from reflexion_gym.core.trial import Trial
from reflexion_gym.envs.task_sources import task_source, wording_varies


class MemoryWrapper(gym.Wrapper[str, str, str, str], ABC):
    """It is in `envs/`, so that vector envs can know of these wrappers without importing them."""

    _saved_kwargs: dict[str, Any]

    def __init__(self, env: gym.Env[str, str]) -> None:
        gym.Wrapper.__init__(self, env)
        self.observation_space = TextSpace()
        self._warned: set[str] = set()

    def _warn_once(self, message: str, topic: str = "") -> None:
        if (topic or message) not in self._warned:
            self._warned.add(topic or message)
            warnings.warn(message, ReflexionWarning, stacklevel=3)

    def _check_opening(self, observation: str, earlier: Sequence[Trial]) -> None:
        if earlier and observation != earlier[0].observation and not wording_varies(self):
            self._warn_once(OTHER_OPENING)

    @abstractmethod
    def _write_notes_ahead(self) -> None:
        """Writes the notes that a bare `reset` is about to need. Vector envs call it from threads."""


def memory_wrapper_in(env: gym.Env[Any, Any]) -> MemoryWrapper | None:
    while isinstance(env, gym.Wrapper) and not isinstance(env, MemoryWrapper):
        env = env.env
    return env if isinstance(env, MemoryWrapper) else None


def open_task(env: gym.Env[str, str], task_id: str, seed: int | None = None) -> tuple[str, Info]:
    """Resets the env to the task with this id. The env may or may not have a `MemoryWrapper` around it."""
    if memory_wrapper_in(env) is None:
        return task_source(env).open(task_id, seed, {})
    return env.reset(seed=seed, options={"task_id": task_id})


def require_no_memory_wrapper(env: gym.Env[Any, Any], outer: str) -> None:
    if (inner := memory_wrapper_in(env)) is not None:
        name = type(inner).__name__
        raise ConfigError(f"{outer} cannot go around a {name}. Make {name} the outer one.")


def spec_of_a_wrapper(wrapper: MemoryWrapper) -> EnvSpec | None:
    """Returns the wrapper's spec, marked as nondeterministic.

    Only that mark tells Gymnasium's `check_env` that a seed need not bring the same episode. So an env that `gym.make`
    did not make gets a spec too, which makes a copy of it.
    """
    if wrapper._cached_spec is None and wrapper.env.spec is None:
        kind = type(wrapper)
        wrapper._cached_spec = EnvSpec(
            re.sub(r"\W", "", type(wrapper.unwrapped).__name__, flags=re.ASCII) or "Env",
            f"{__name__}:{_copy_of.__name__}",
            kwargs={"original": _Original(wrapper.env)},
            additional_wrappers=(
                WrapperSpec(kind.__name__, f"{kind.__module__}:{kind.__name__}", wrapper._saved_kwargs),
            ),
        )
    spec: EnvSpec | None = gym.Wrapper.spec.fget(wrapper)  # type: ignore[attr-defined]
    if spec is not None:
        spec.nondeterministic = True
    return spec


class _Original:
    """Holds an env in a spec, which Gymnasium copies often."""

    def __init__(self, env: gym.Env[str, str]) -> None:
        self.env = env

    def __deepcopy__(self, memo: object) -> _Original:
        return self


def _copy_of(original: _Original, render_mode: str | None = None) -> gym.Env[str, str]:
    try:
        env = copy.deepcopy(original.env)
    except (TypeError, ConfigError):  # It holds something like a connection, which the two then share.
        env = object.__new__(type(original.env.unwrapped))
        vars(env).update(vars(original.env.unwrapped))
    env.unwrapped.render_mode = render_mode or env.unwrapped.render_mode
    return env


class RecordedArguments(dict[str, Any]):
    """A wrapper's arguments for `env.spec`. Gymnasium deep-copies them, which a user's client would not survive."""

    def __deepcopy__(self, memo: dict[int, Any]) -> RecordedArguments:
        return RecordedArguments(self)
