"""Checking that wrappers are stacked in an order that works."""

from __future__ import annotations

from typing import Any

import gymnasium as gym

from reflexion_gym.core.errors import ConfigError
from reflexion_gym.core.memory import EpisodicMemory


def require_no_reflexion_inside(env: gym.Env[Any, Any], outer: str) -> None:
    while isinstance(env, gym.Wrapper):
        if isinstance(getattr(env, "memory", None), EpisodicMemory):
            raise ConfigError(f"{outer} cannot go around a ReflexionWrapper. Make ReflexionWrapper the outer one.")
        env = env.env
