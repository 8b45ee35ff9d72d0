"""Roles are plain callables with these signatures."""

from __future__ import annotations

from collections.abc import Callable, Sequence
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


class LessonSource(Protocol):
    """What `lessons=` takes."""

    def recall(self, text: str) -> Sequence[str]:
        """Returns the few lessons that bear most on a task's opening text."""
