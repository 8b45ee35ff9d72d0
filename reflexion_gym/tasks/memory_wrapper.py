"""What other wrappers and vector envs know of a wrapper that carries memory across resets."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import gymnasium as gym

from reflexion_gym.core.errors import ConfigError


class MemoryWrapper(gym.Wrapper[str, str, str, str], ABC):
    @abstractmethod
    def _write_notes_ahead(self) -> None:
        """Writes the notes that a bare `reset` is about to need. Vector envs call it from threads."""


def memory_wrapper_in(env: gym.Env[Any, Any]) -> MemoryWrapper | None:
    while isinstance(env, gym.Wrapper) and not isinstance(env, MemoryWrapper):
        env = env.env
    return env if isinstance(env, MemoryWrapper) else None


def require_no_reflexion_inside(env: gym.Env[Any, Any], outer: str) -> None:
    if memory_wrapper_in(env) is not None:
        raise ConfigError(f"{outer} cannot go around a ReflexionWrapper. Make ReflexionWrapper the outer one.")
