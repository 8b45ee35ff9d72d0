"""Reflexion for any text agent, as Gymnasium envs and a wrapper. Importing this package registers the envs."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from reflexion_gym.registry import (
    Recipe,
    register_agent,
    register_env,
    register_evaluator,
    register_reflector,
    register_strategy,
)
from reflexion_gym.registry import loading as _loading
from reflexion_gym.registry.builtin import register_builtins as _register_builtins

if TYPE_CHECKING:
    from reflexion_gym.core.errors import (
        ConfigError,
        ContextOverflowError,
        DataError,
        DataNotFoundError,
        FatalModelError,
        MissingExtraError,
        ModelError,
        ReflexionError,
        ReflexionWarning,
        RunFolderError,
        ServiceError,
        TaskOverError,
    )
    from reflexion_gym.core.spaces import TextSpace
    from reflexion_gym.core.trial import Step, Trial, Verdict
    from reflexion_gym.core.usage import Completion, Reply, ToolCall, Usage
    from reflexion_gym.envs.conversation_env import ConversationEnv
    from reflexion_gym.envs.function_env import FunctionEnv
    from reflexion_gym.envs.task_env import Outcome, TaskEnv
    from reflexion_gym.envs.text_env import as_text_env
    from reflexion_gym.evaluation.analysis.run import Run, compare_runs, load_run
    from reflexion_gym.evaluation.evaluate import evaluate
    from reflexion_gym.evaluation.replays.again import regrade
    from reflexion_gym.evaluation.settings import Arm
    from reflexion_gym.learning.learn import learn
    from reflexion_gym.learning.learned import Learned
    from reflexion_gym.loop.attempt import Attempt
    from reflexion_gym.memory.items import Recalled
    from reflexion_gym.memory.store import MemoryStore
    from reflexion_gym.models.model import Model
    from reflexion_gym.models.scripted import ScriptedModel
    from reflexion_gym.strategies.past import Past
    from reflexion_gym.strategies.reflector import LLMReflector
    from reflexion_gym.strategies.skills.skill import Skill
    from reflexion_gym.strategies.strategy import Strategy
    from reflexion_gym.wrappers.playing import play
    from reflexion_gym.wrappers.reflexion import ReflexionWrapper
    from reflexion_gym.wrappers.retrying import RetryResult, areflect_and_retry, reflect_and_retry
    from reflexion_gym.wrappers.self_reflection import SelfReflectionWrapper
    from reflexion_gym.wrappers.stop_on_loop import StopOnLoop

__version__ = "0.1.0"

# Imported on first use, which keeps `import reflexion_gym` about as quick as `import gymnasium`.
_LAZY = {
    "core.errors": (
        "ConfigError",
        "ContextOverflowError",
        "DataError",
        "DataNotFoundError",
        "FatalModelError",
        "MissingExtraError",
        "ModelError",
        "ReflexionError",
        "ReflexionWarning",
        "RunFolderError",
        "ServiceError",
        "TaskOverError",
    ),
    "core.spaces": ("TextSpace",),
    "core.trial": ("Step", "Trial", "Verdict"),
    "core.usage": ("Completion", "Reply", "ToolCall", "Usage"),
    "loop.attempt": ("Attempt",),
    "wrappers.playing": ("play",),
    "evaluation.settings": ("Arm",),
    "evaluation.evaluate": ("evaluate",),
    "evaluation.replays.again": ("regrade",),
    "evaluation.analysis.run": ("Run", "compare_runs", "load_run"),
    "learning.learn": ("learn",),
    "learning.learned": ("Learned",),
    "strategies.skills.skill": ("Skill",),
    "strategies.past": ("Past",),
    "strategies.strategy": ("Strategy",),
    "models.model": ("Model",),
    "models.scripted": ("ScriptedModel",),
    "strategies.reflector": ("LLMReflector",),
    "envs.conversation_env": ("ConversationEnv",),
    "memory.items": ("Recalled",),
    "memory.store": ("MemoryStore",),
    "envs.function_env": ("FunctionEnv",),
    "envs.task_env": ("Outcome", "TaskEnv"),
    "wrappers.reflexion": ("ReflexionWrapper",),
    "wrappers.retrying": ("RetryResult", "areflect_and_retry", "reflect_and_retry"),
    "envs.text_env": ("as_text_env",),
    "wrappers.self_reflection": ("SelfReflectionWrapper",),
    "wrappers.stop_on_loop": ("StopOnLoop",),
}

__all__ = [
    "Arm",
    "Attempt",
    "Completion",
    "ConfigError",
    "ContextOverflowError",
    "ConversationEnv",
    "DataError",
    "DataNotFoundError",
    "FatalModelError",
    "FunctionEnv",
    "LLMReflector",
    "Learned",
    "MemoryStore",
    "MissingExtraError",
    "Model",
    "ModelError",
    "Outcome",
    "Past",
    "Recalled",
    "Recipe",
    "ReflexionError",
    "ReflexionWarning",
    "ReflexionWrapper",
    "Reply",
    "RetryResult",
    "Run",
    "RunFolderError",
    "ScriptedModel",
    "SelfReflectionWrapper",
    "ServiceError",
    "Skill",
    "Step",
    "StopOnLoop",
    "Strategy",
    "TaskEnv",
    "TaskOverError",
    "TextSpace",
    "ToolCall",
    "Trial",
    "Usage",
    "Verdict",
    "areflect_and_retry",
    "as_text_env",
    "compare_runs",
    "evaluate",
    "learn",
    "load_run",
    "play",
    "reflect_and_retry",
    "register_agent",
    "register_env",
    "register_evaluator",
    "register_reflector",
    "register_strategy",
    "regrade",
]


def __getattr__(name: str) -> Any:
    for module, names in _LAZY.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


_register_builtins()
if _loading.any_plugin_is_installed():
    _loading.load_plugins()  # so that a bare gym.make knows their envs
