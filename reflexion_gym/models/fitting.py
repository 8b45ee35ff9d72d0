"""Fitting a growing transcript into a context window of unknown size."""

from __future__ import annotations

from collections.abc import Callable

from reflexion_gym.core.errors import ContextOverflowError
from reflexion_gym.core.usage import Completion


def complete_within_context(ask: Callable[[int], Completion], steps: int, omit: int = 0) -> tuple[Completion, int]:
    """Calls `ask(omit)`, leaving out more of the oldest steps until the prompt fits. Returns the final `omit` too.

    Half of what is left goes at once, so that the prompt's prefix then holds for many steps.
    """
    while True:
        try:
            return ask(omit), omit
        except ContextOverflowError:
            if omit >= steps:
                raise
            omit += (steps - omit + 1) // 2
