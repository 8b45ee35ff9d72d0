"""Bringing an env that has just been reset to the point at which its agent takes over."""

from __future__ import annotations

from collections.abc import Callable

from reflexion_gym.core.roles import Info
from reflexion_gym.loop.episode import Episode
from reflexion_gym.loop.frozen_memory import EpisodeWithSkill
from reflexion_gym.wrappers.branching import Opening, TextEnv, take_kept_steps


def takes_skill_files(env: TextEnv) -> bool:
    """Returns whether the env puts a trial's skill among the files that its agent works on."""
    return hasattr(env.unwrapped, "_use_skill")


def open_episode(env: TextEnv, episode: Episode, info: Info, reopen: Callable[[], Opening]) -> Info:
    """Gives the env the trial's skill, and has it take any kept steps. Returns the info from which the agent goes on.

    Args:
        env: The env, which has opened the task.
        episode: The trial that begins.
        info: What the env's `reset` returned.
        reopen: Opens the same task again, in case the kept steps go otherwise than they did.
    """
    if isinstance(episode, EpisodeWithSkill) and takes_skill_files(env):
        env.unwrapped._use_skill(episode.prompt.skill)  # type: ignore[attr-defined]
    return take_kept_steps(env, episode, info, reopen)
