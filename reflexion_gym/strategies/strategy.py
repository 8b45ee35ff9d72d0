"""`Strategy`: what a trial is told of the ones before it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from reflexion_gym.core.roles import Reflector
from reflexion_gym.core.trial import Trial


class Past(tuple[Trial, ...]):
    """A task's judged trials, oldest first and blinded. Each has the `note` and `memory` of the strategy at hand."""


class Strategy(ABC):
    """It keeps no state, so a resume needs only the stored trials. The loop binds a copy to the attributes below."""

    name: str
    notes_are_reflections = False  # whether its notes come from the reflector, and join `Trial.reflections`

    model: Any
    reflector: Reflector
    window: int

    def note(self, trial: Trial, past: Past) -> str:
        """Optional. It is called once for a trial, just before the first `recall` that can read it."""
        return ""

    @abstractmethod
    def recall(self, opening: Trial, past: Past) -> str:
        """The text that goes in front of the first observation."""


def writes_notes(strategy: Strategy) -> bool:
    return type(strategy).note is not Strategy.note
