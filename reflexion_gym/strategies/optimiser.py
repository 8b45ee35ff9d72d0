"""`Optimiser`: a learner that searches for a text, and chooses for itself which tasks to try."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol

from reflexion_gym.core.errors import ConfigError
from reflexion_gym.core.trial import Trial
from reflexion_gym.strategies.past import Past
from reflexion_gym.strategies.strategy import Strategy


class Practice(Protocol):
    """What `learn` offers to an optimiser. All of it is cached, counted and held to the budget."""

    model: Any
    seed: int
    train_ids: Sequence[str]
    validation_ids: Sequence[str]
    most_attempts: int  # that a strategy could make in the same training, validation included

    def train(self, text: str, task_ids: Sequence[str]) -> list[Trial | None]:
        """Returns a first attempt at each training task with that text as the memory, or `None` after an error."""

    def validate(self, text: str) -> dict[str, float]:
        """Makes the text a candidate, and returns its score on each validation task, or else 1 for a success."""

    def score(self, trial: Trial) -> float:
        """Returns the same figure for one of the trials from `train`."""

    def solution(self, task_id: str) -> str | None:
        """Returns a training task's solution. The finding then says that the agent may have met it again."""

    def tokens_spent(self) -> int:
        """Returns what this optimiser's calls and attempts have cost so far. It is the same in a resume."""


class Optimiser(Strategy):
    """An arm of `learn` that searches for a skill's text. It cannot be used as a memory."""

    scope = "none"
    requires = "model"

    @abstractmethod
    def optimise(self, practice: Practice) -> None:
        """Searches for a text. Given the same outcomes it must take the same path, so that it can be resumed.

        Args:
            practice: The tasks and the model that it may use. Each text that it validates there is a candidate.
        """

    def recall(self, opening: Trial, past: Past) -> str:
        raise ConfigError(f"{self.name} is an optimiser, and works only as an arm of learn. Use that.")
