"""Agents that suit any domain. An agent is any callable `(observation, info) -> str`."""

from reflexion_gym.agents.code import CodeAgent
from reflexion_gym.agents.human import HumanAgent
from reflexion_gym.agents.random import RandomAgent
from reflexion_gym.agents.react import ReActAgent

__all__ = ["CodeAgent", "HumanAgent", "RandomAgent", "ReActAgent"]
