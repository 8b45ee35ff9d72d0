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
    """Asks the model, and leaves out the oldest steps for as long as the prompt is too long.

    Half of the remaining steps go at once, so that the prompt's start stays the same, and cached, for many steps.

    Args:
        model: The model to ask.
        messages_without: Builds the chat without the given number of oldest steps.
        steps: How many steps there are.
        omit: How many steps to leave out from the start.
        **sampling: Parameters for the model.

    Returns:
        The reply, and how many steps were left out.
    """
    while True:
        try:
            return model(messages_without(omit), **sampling), omit
        except ContextOverflowError:
            if omit >= steps:
                raise
            omit += (steps - omit + 1) // 2
