"""`as_text_env`, which turns any object with `reset` and `step` into a Gymnasium env of text."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym

from reflexion_gym.core.errors import ConfigError, require_action
from reflexion_gym.core.roles import Info
from reflexion_gym.core.spaces import TextSpace
from reflexion_gym.envs.random_state import IsolatedRandomState

_MOST_UNREADABLE_ACTIONS = 10


def as_text_env(
    env: Any, *, observe: Callable[[Any], str] = str, act: Callable[[str], Any] | None = None, instructions: str = ""
) -> gym.Env[str, str]:
    """Turns any object with `reset` and `step` into a Gymnasium env whose observations and actions are text.

    The object gets its own state of the global `random` and `numpy.random`, which `reset(seed=...)` seeds.

    Args:
        env: The object. Its `reset` may return an observation or `(observation, info)`, and its `step` may return four
            or five values.
        observe: Turns the object's observation into text.
        act: Turns the agent's text into the object's action. By default the text is passed on as it is. If it raises a
            `ValueError` or a `LookupError`, the agent is told that its action was not understood, and ten of those in a
            row end the episode.
        instructions: Tells the agent how to act. The agent finds it in `info["instructions"]`.
    """
    for method in ("reset", "step"):
        if isinstance(env, type) or not callable(getattr(env, method, None)):
            raise ConfigError(f"as_text_env needs an object with the methods reset and step, not {env!r:.80}.")
    for name, function in (("observe", observe), ("act", str if act is None else act)):
        if not callable(function):
            raise ConfigError(f"{name} must be a function of one argument, not {function!r:.80}.")
    return TextEnv(env, observe, act, instructions)


class TextEnv(gym.Env[str, str]):
    def __init__(
        self, inner: Any, observe: Callable[[Any], str], act: Callable[[str], Any] | None, instructions: str
    ) -> None:
        self.inner, self._observe, self._act, self._instructions = inner, observe, act, instructions
        self.observation_space, self.action_space = TextSpace(), TextSpace()
        self._random_state, self._unreadable_actions = IsolatedRandomState(), 0
        for name in ("task_ids", "wording_varies"):
            if hasattr(base := getattr(inner, "unwrapped", inner), name):
                setattr(self, name, getattr(base, name))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, Info]:
        super().reset(seed=seed)
        taken, arguments = inspect.signature(self.inner.reset).parameters, dict[str, Any]()
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in taken.values())
        if seed is not None and (takes_any or "seed" in taken):
            arguments["seed"] = seed
        elif seed is not None and callable(getattr(self.inner, "seed", None)):  # as in the old Gym
            self._random_state.call_seeded(seed, functools.partial(self.inner.seed, seed))
        if options:
            arguments |= {"options": options} if takes_any or "options" in taken else options
        opened = self._random_state.call_seeded(seed, functools.partial(self.inner.reset, **arguments))
        has_info = isinstance(opened, tuple) and len(opened) == 2 and isinstance(opened[1], Mapping)
        observation, info = opened if has_info else (opened, {})
        self._unreadable_actions = 0
        return self._text(observation), self._info(info, understood=True)

    def step(self, action: str) -> tuple[str, float, bool, bool, Info]:
        require_action(action)
        try:
            own_action = str(action) if self._act is None else self._act(action)
        except (ValueError, LookupError) as error:
            self._unreadable_actions += 1
            info = self._info({"success": False}, understood=False)
            return (
                f"That action was not understood: {error}",
                0.0,
                False,
                self._unreadable_actions >= _MOST_UNREADABLE_ACTIONS,
                info,
            )
        self._unreadable_actions = 0
        with self._random_state.during_step():
            result = self.inner.step(own_action)
        match result:
            case (observation, reward, terminated, truncated, info):
                pass
            case (observation, reward, done, info):
                truncated = done and isinstance(info, Mapping) and info.get("TimeLimit.truncated", False)
                terminated = done and not truncated
            case _:
                raise ConfigError(
                    "step must return (observation, reward, done, info) or (observation, reward, terminated, "
                    f"truncated, info), not {result!r:.80}. Put a small class around the env that does."
                )
        return self._text(observation), float(reward or 0), bool(terminated), bool(truncated), self._info(info, True)

    def close(self) -> None:
        if callable(close := getattr(self.inner, "close", None)):
            close()

    def _text(self, observation: Any) -> str:
        if not isinstance(text := self._observe(observation), str):
            raise ConfigError(f"observe must return a str, not {type(text).__name__}.")
        return text

    def _info(self, info: object, understood: bool) -> Info:
        ours = {"understood": understood} if self._act else {}
        given = {"instructions": self._instructions} if self._instructions else {}
        return {**ours, **(info if isinstance(info, Mapping) else {}), **given}
