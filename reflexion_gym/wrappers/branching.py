"""Going back to a step of a trial: the steps that a retry keeps, and the branches of an `Attempt`."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import gymnasium as gym

from reflexion_gym.core.errors import ConfigError
from reflexion_gym.core.roles import Info
from reflexion_gym.core.trial import Step
from reflexion_gym.envs.endings import discard_trial, take_step
from reflexion_gym.envs.task_sources import env_attribute
from reflexion_gym.loop.episode import Episode
from reflexion_gym.strategies.strategy import Strategy

TextEnv = gym.Env[str, str]
Opening = tuple[str, Info]


def require_replayable(env: TextEnv, who: str) -> None:
    if not env_attribute(env, "replayable", False):
        raise ConfigError(
            f"{who} takes an env's actions a second time, and {type(env.unwrapped).__name__} does not allow that. "
            "If its steps change nothing outside the env, or you accept that, give it the attribute replayable = True."
        )


def require_env_for(strategies: Iterable[Strategy], env: TextEnv) -> None:
    """Refuses a strategy that keeps steps before anything is paid, if the env cannot be replayed."""
    for strategy in strategies:
        if strategy.keeps_steps and env_attribute(env, "max_steps", None) != 1:
            require_replayable(env, f"The strategy {strategy.name}")


def take_kept_steps(env: TextEnv, episode: Episode, info: Info, reopen: Callable[[], Opening]) -> Info:
    """Has the env take the actions that the retry keeps. Returns the info from which the agent goes on.

    If the env answers otherwise than it did, the retry starts from the beginning.
    """
    if not episode.to_keep:
        return info
    require_replayable(env, "A retry that keeps steps")
    if (latest := _replayed(env, episode.to_keep)) is not None:
        episode.keep_steps()
        return latest
    observation, info = reopen()
    episode.start_from_the_beginning(observation)
    return info


class Branches:
    """The branches of one trial. Each plays in an env of its own, and its steps are recorded without the truth.

    Args:
        env: The trial's env.
        episode: The trial.
        open_another: Makes a second env, and opens the same task in it. It serves an env that cannot be copied.
    """

    def __init__(self, env: TextEnv, episode: Episode, open_another: Callable[[], TextEnv]) -> None:
        self._episode = episode
        self._open_another = open_another
        self._open: set[EnvBranch] = set()
        self._trial = EnvBranch(self, env, None, episode.steps)

    def begin(self) -> EnvBranch:
        """Returns a branch of the trial itself."""
        return self._trial.branch()

    def close(self) -> None:
        for branch in list(self._open):
            branch.close()

    def _branch_from(self, parent: EnvBranch) -> EnvBranch:
        require_replayable(parent.env, "A branch")
        number = self._episode.add_branch(parent.number, len(parent.steps))
        if not env_attribute(parent.env, "cannot_be_copied", ""):
            self._open.add(branch := EnvBranch(self, _copy_of(parent.env), number, list(parent.steps)))
            return branch
        self._open.add(branch := EnvBranch(self, self._open_another(), number, list(parent.steps)))
        if _replayed(branch.env, parent.steps) is None:
            raise ConfigError(
                "A branch needs an env that can be copied, or that answers the same actions the same way. This one "
                "does neither. Seed its randomness from reset(seed=...)."
            )
        return branch


class EnvBranch:
    """One line of play. `steps` are all that led to its present state, and the trial's own line has no `number`."""

    def __init__(self, branches: Branches, env: TextEnv, number: int | None, steps: list[Step]) -> None:
        self._branches = branches
        self.env = env
        self.number = number
        self.steps = steps

    def step(self, action: str) -> tuple[str, Info, bool]:
        observation, _, terminated, truncated, info = take_step(self.env, action)
        episode = self._branches._episode
        assert self.number is not None
        self.steps.append(episode.record_in_branch(self.number, action, observation, info))
        if terminated or truncated:
            self.close()
        return observation, episode.info(info, steps=len(self.steps)), terminated or truncated

    def branch(self) -> EnvBranch:
        return self._branches._branch_from(self)

    def close(self) -> None:
        self._branches._open.discard(self)
        with contextlib.closing(self.env):
            discard_trial(self.env)


def _replayed(env: TextEnv, steps: Sequence[Step]) -> Info | None:
    """Takes the steps' actions. Returns the last info, or `None` as soon as the env answers otherwise than it did."""
    info: Info = {}
    for step in steps:
        observation, _, terminated, truncated, info = take_step(env, step.action)
        if terminated or truncated or observation != step.observation:
            return None
    return info


def _copy_of(env: TextEnv) -> TextEnv:
    """Returns a deep copy that shares what never changes, since copying that would cost more than many steps."""
    shared: dict[int, Any] = {}
    layer: Any = env
    while layer is not None:
        for name in ("_cached_spec", "_saved_kwargs", "observation_space", "action_space"):
            if (constant := vars(layer).get(name)) is not None:
                shared[id(constant)] = constant
        layer = layer.env if isinstance(layer, gym.Wrapper) else None
    try:
        return copy.deepcopy(env, shared)
    except TypeError as error:
        raise ConfigError(
            f"A branch needs a copy of the env, and making one failed ({error}). Give the env the attribute "
            'cannot_be_copied = "the reason", and its actions are taken again in a new env instead.'
        ) from error
