"""Names for envs and roles. Built-ins are held as "module:attribute" strings and imported on first use."""

from reflexion_gym.registry.envs import Recipe, register_env
from reflexion_gym.registry.roles import register_agent, register_evaluator, register_reflector
from reflexion_gym.registry.strategies import register_strategy

__all__ = ["Recipe", "register_agent", "register_env", "register_evaluator", "register_reflector", "register_strategy"]
