"""Roles are plain callables with these signatures."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

from reflexion_gym.core.trial import Trial, Verdict
from reflexion_gym.core.usage import Completion

Info = dict[str, Any]
Message = dict[str, Any]
ToolSchema = dict[str, Any]

Agent = Callable[[str, Info], str]
Evaluator = Callable[[Trial], Verdict | bool]
Reflector = Callable[[Trial], str]
ChatModel = Callable[..., Completion | str]


@runtime_checkable
class Player(Protocol):
    """An agent that owns its loop."""

    def play(self, attempt: Any) -> Any: ...


@runtime_checkable
class TakesTheRunsModel(Protocol):
    """An agent that is built before the run's model is known."""

    def with_model(self, model: Any) -> Any:
        """Returns the agent for one worker."""
