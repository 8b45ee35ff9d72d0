"""Agents that suit any domain. An agent is any callable `(observation, info) -> str`, or has `play`."""

from typing import TYPE_CHECKING, Any

from reflexion_gym.agents.code import CodeAgent
from reflexion_gym.agents.cot import CoTAgent
from reflexion_gym.agents.human import HumanAgent
from reflexion_gym.agents.random import RandomAgent
from reflexion_gym.agents.react import ReActAgent
from reflexion_gym.agents.tools import ToolAgent

if TYPE_CHECKING:
    from reflexion_gym.agents.command import CommandAgent

__all__ = ["CoTAgent", "CodeAgent", "CommandAgent", "HumanAgent", "RandomAgent", "ReActAgent", "ToolAgent"]


def __getattr__(name: str) -> Any:
    if name != "CommandAgent":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from reflexion_gym.agents.command import CommandAgent  # It brings an HTTP server, which no other agent needs.

    return CommandAgent
