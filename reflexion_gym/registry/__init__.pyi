from .envs import Recipe as Recipe
from .envs import register_env as register_env
from .roles import register_agent as register_agent
from .roles import register_evaluator as register_evaluator
from .roles import register_reflector as register_reflector
from .strategies import register_strategy as register_strategy
