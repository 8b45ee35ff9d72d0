"""When a task is over, and which of its trials count. The loop, the store and the analysis all ask here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol


class Judged(Protocol):
    @property
    def passed(self) -> bool: ...
    @property
    def success(self) -> bool | None: ...


class Rules(NamedTuple):
    max_trials: int
    oracle: bool = False  # whether the truth says when to stop

    def is_over(self, trials: Sequence[Judged]) -> bool:
        return bool(trials) and (trials[-1].passed or len(trials) >= self.max_trials)

    def is_solved(self, trials: Sequence[Judged]) -> bool:
        """With an oracle any trial counts, and without one only the last."""
        return any(trial.success for trial in (trials if self.oracle else trials[-1:]))
