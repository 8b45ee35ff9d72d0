"""Fitting a growing transcript into a context window of unknown size."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from reflexion_gym.core.errors import ContextOverflowError
from reflexion_gym.core.roles import Message
from reflexion_gym.core.usage import Completion


def complete_within_context(
    model: Callable[..., Completion],
    messages_without: Callable[[int], Sequence[Message]],
    steps: int,
    omit: int = 0,
    **sampling: Any,
) -> tuple[Completion, int]:
    """Returns the model's answer to `messages_without(omit)`, and how many of the oldest steps had to be omitted.

    Half of what is left goes at once, so that the prompt's prefix then holds for many steps.
    """
    while True:
        try:
            return model(messages_without(omit), **sampling), omit
        except ContextOverflowError:
            if omit >= steps:
                raise
            omit += (steps - omit + 1) // 2
