"""Agents that suit any domain. An agent is any callable `(observation, info) -> str`, or has `play`."""

from reflexion_gym.agents.code import CodeAgent
from reflexion_gym.agents.cot import CoTAgent
from reflexion_gym.agents.human import HumanAgent
from reflexion_gym.agents.random import RandomAgent
from reflexion_gym.agents.react import ReActAgent
from reflexion_gym.agents.tools import ToolAgent

__all__ = ["CoTAgent", "CodeAgent", "HumanAgent", "RandomAgent", "ReActAgent", "ToolAgent"]
