"""Checks to call in the tests of your own envs and strategies. Each raises an `AssertionError` that names the fault."""

from reflexion_gym.testing.env_check import check_task_env
from reflexion_gym.testing.strategy_check import check_strategy

__all__ = ["check_strategy", "check_task_env"]
