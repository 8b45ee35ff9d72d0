"""`Strategy`: what a trial is told of the ones before it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from reflexion_gym.core.roles import Reflector
from reflexion_gym.core.trial import Trial
from reflexion_gym.strategies.past import Past


class Strategy(ABC):
    """Decides what a trial is told of the ones before it. Write `recall`, and `note` if it needs notes.

    A strategy keeps no state. All that it knows is `past`, so a resume needs only the stored trials.

    - `scope` is `"task"`, where `past` holds the task's own trials, or `"run"`, where it holds earlier tasks' too.
    - `self.model` is the strategy's own if it has one, and else the reflector's. A run caches and counts its calls.
    - `self.reflector` and `self.window` are those of the wrapper or the arm, unless the strategy has its own.
    - `uses_model = False` says that it calls no model and no reflector.
    - `name` is how results call it, by default the name of its class.
    """

    scope = "task"
    uses_model = True

    name: str
    model: Any
    reflector: Reflector
    window: int

    _needs: str | None = None  # "model" or "reflector", so that a run without it is refused before it starts

    def note(self, trial: Trial, past: Past) -> str:
        """Optional. It is called once for a trial, just before the first `recall` that can read it.

        `past` ends before `trial`. From then on the text is that trial's `note`.
        """
        return ""

    @abstractmethod
    def recall(self, opening: Trial, past: Past) -> str:
        """The text that goes in front of the first observation. `opening` is the coming trial, without steps."""


def writes_notes(strategy: Strategy) -> bool:
    return type(strategy).note is not Strategy.note


def spans_tasks(strategy: Strategy) -> bool:
    return strategy.scope == "run"
