"""The paper's heuristic for giving up on a trial early."""

from __future__ import annotations

from typing import Any, SupportsFloat

import gymnasium as gym
from gymnasium.error import ResetNeeded

from reflexion_gym.core.errors import require_count
from reflexion_gym.core.roles import Info
from reflexion_gym.envs.memory_wrapper import require_no_memory_wrapper
from reflexion_gym.loop.episode import REPETITION

TOO_MANY_STEPS = "too-many-steps"


class StopOnLoop(gym.Wrapper[str, str, str, str], gym.utils.RecordConstructorArgs):
    """Truncates an episode that is going nowhere. It belongs inside `ReflexionWrapper`.

    `info["feedback"]` says why it stopped, and `info["stopped"]` is `"repetition"`, `"too-many-steps"` or `""`.

    Args:
        env: An env whose observations and actions are text.
        max_repeats: How often in a row one command may get the same response, or `None` for no limit. The paper calls
            more than that hallucination.
        max_steps: How many steps a trial may take, or `None` for no limit. The paper calls more inefficient planning.

    Examples:
        >>> env = StopOnLoop(gym.make("Reflexion-AlfWorld-v0", split="sample"))
        >>> _ = env.reset()
        >>> [env.step("fly")[4]["stopped"] for _ in range(4)]
        ['', '', '', 'repetition']
    """

    def __init__(self, env: gym.Env[str, str], *, max_repeats: int | None = 3, max_steps: int | None = 30) -> None:
        require_no_memory_wrapper(env, "StopOnLoop")
        gym.utils.RecordConstructorArgs.__init__(self, max_repeats=max_repeats, max_steps=max_steps)
        gym.Wrapper.__init__(self, env)
        self._max_repeats = None if max_repeats is None else require_count("max_repeats", max_repeats)
        self._max_steps = None if max_steps is None else require_count("max_steps", max_steps)
        self._steps = self._repeats = 0
        self._last: tuple[str, str] | None = None
        self._stopped = ""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, Info]:
        """Begins an episode, and starts counting anew.

        Args:
            seed: Goes to the env.
            options: Go to the env.
        """
        observation, info = self.env.reset(seed=seed, options=options)
        self._steps, self._last, self._stopped = 0, None, ""
        return observation, {"feedback": "", **info, "stopped": ""}

    def step(self, action: str) -> tuple[str, SupportsFloat, bool, bool, Info]:
        """Takes one step, and truncates the episode if that passes a limit.

        Args:
            action: The agent's text.
        """
        if self._stopped:
            raise ResetNeeded("The episode was stopped. Call reset() first.")
        observation, reward, terminated, truncated, info = self.env.step(action)
        command = info.get("command", action)
        self._steps += 1
        self._repeats = self._repeats + 1 if (command, observation) == self._last else 1
        self._last = (command, observation)
        info = {"feedback": "", **info}
        if not (terminated or truncated):
            if self._max_repeats and self._repeats > self._max_repeats:
                self._stopped = REPETITION
                info["feedback"] = (
                    f"Stopped for hallucination: the same action, {command!r:.200}, got the same response "
                    f"{self._repeats} times running."
                )
            elif self._max_steps and self._steps > self._max_steps:
                self._stopped = TOO_MANY_STEPS
                info["feedback"] = f"Stopped for inefficient planning: more than {self._max_steps} steps were taken."
        return (observation, reward, terminated, truncated or bool(self._stopped), {**info, "stopped": self._stopped})


def stopping_loops(env: gym.Env[str, str]) -> gym.Env[str, str]:
    """Returns the env with a recipe's stop on loops, unless the user has given it a `StopOnLoop` of their own."""
    layer = env
    while isinstance(layer, gym.Wrapper):
        if isinstance(layer, StopOnLoop):
            return env
        layer = layer.env
    return StopOnLoop(env, max_steps=None)
