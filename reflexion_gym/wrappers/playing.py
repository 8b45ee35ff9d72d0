"""`play`: one trial of a `ReflexionWrapper`, with either kind of agent."""

from __future__ import annotations

import contextlib

import gymnasium as gym

from reflexion_gym.core.errors import ConfigError
from reflexion_gym.core.roles import Agent, Info, Player
from reflexion_gym.core.trial import Trial
from reflexion_gym.envs.memory_wrapper import memory_wrapper_in
from reflexion_gym.envs.task_sources import attempt_settings_of, tools_of
from reflexion_gym.loop.attempt import Attempt, play_out
from reflexion_gym.loop.role import Role
from reflexion_gym.wrappers.reflexion import ReflexionWrapper


def play(env: gym.Env[str, str], agent: Agent | Player) -> Trial:
    """Resets the wrapper, lets the agent play that trial, and returns it with its verdict.

    If the agent raises, the error is passed on, and a trial that had not ended is dropped.

    Args:
        env: A `ReflexionWrapper`, or an env with one inside.
        agent: A function `(observation, info)`, or an object with `play(attempt)`. Either may be async.

    Examples:
        >>> class Looker:
        ...     def play(self, attempt):
        ...         attempt.act("look")
        >>> env = ReflexionWrapper(gym.make("Reflexion-AlfWorld-v0", split="sample"), lambda trial: "Do more.")
        >>> play(env, Looker()).end_reason, play(env, Looker()).reflections
        ('gave-up', ('Do more.',))
    """
    wrapper = memory_wrapper_in(env)
    if not isinstance(wrapper, ReflexionWrapper):
        raise ConfigError("play needs an env inside a ReflexionWrapper. Pass ReflexionWrapper(env, reflector).")
    role = Role("agent", agent)

    def step(action: str) -> tuple[str, Info, bool]:
        observation, _, terminated, truncated, info = env.step(action)
        return observation, info, terminated or truncated

    observation, info = env.reset()
    assert wrapper._episode is not None
    settings = attempt_settings_of(env, wrapper._episode.opening.kept_steps)
    try:
        with contextlib.closing(wrapper._branches()) as branches:
            play_out(role, Attempt(observation, info, tools_of(env), step, branch=branches.begin, **settings))
    except BaseException:
        wrapper._drop_episode()
        raise
    return wrapper._give_up()
