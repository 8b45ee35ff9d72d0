"""When a task is over, and which of its trials count. The loop, the store and the analysis all ask here."""

from __future__ import annotations

import bisect
import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeVar, cast

Select = Literal["last", "best", "vote"]
UNJUDGED_ENDS = ("gave-up", "cut-off")  # They leave nothing that an evaluator could pass.
T = TypeVar("T")


class Scored(Protocol):
    @property
    def passed(self) -> bool: ...
    @property
    def success(self) -> bool: ...
    @property
    def end_reason(self) -> str: ...
    @property
    def verdict_score(self) -> float | None: ...
    @property
    def ballot(self) -> int | None:
        """Equal for equal answers, and `None` for a trial without one."""


class Rules(NamedTuple):
    max_trials: int | None
    oracle: bool = False  # whether the truth says when to stop
    tokens: int | None = None  # per task; the trials must then have `known_tokens`
    select: Select = "last"

    def is_over(self, trials: Sequence[Any]) -> bool:
        return bool(trials) and (trials[-1].passed or self.is_out_of_trials(trials) or self.is_out_of_tokens(trials))

    def is_out_of_trials(self, trials: Sequence[Any]) -> bool:
        return self.max_trials is not None and len(trials) >= self.max_trials

    def is_out_of_tokens(self, trials: Sequence[Any]) -> bool:
        return self.tokens is not None and sum(trial.known_tokens for trial in trials) >= self.tokens

    def counted(self, trials: Sequence[T]) -> Sequence[T]:
        return trials if self.tokens is None else within(trials, self.tokens)

    def is_solved(self, trials: Sequence[Scored]) -> bool:
        trials = self.counted(trials)
        return bool(trials) and self.deciding(trials).success

    def deciding(self, trials: Sequence[T]) -> T:
        """The trial that stands for the task: with an oracle the first success, and otherwise the selected one."""
        scored: Sequence[Any] = trials
        won = next((trial for trial in scored if trial.success), None) if self.oracle else None
        return cast(T, won or self._selected(scored))

    def _selected(self, trials: Sequence[Scored]) -> Scored:
        """Of equal scores the latest wins, and of equal votes the earliest."""
        if self.select == "best":
            trials = [trial for trial in trials if trial.end_reason not in UNJUDGED_ENDS] or trials
            scored = [trial for trial in trials if trial.verdict_score is not None or trial.passed]
            return max(reversed(scored or trials), key=lambda trial: (trial.passed, trial.verdict_score or 0))
        if self.select == "vote":
            votes = Counter[int | None](trial.ballot for trial in trials if trial.ballot is not None)
            return max(trials, key=lambda trial: votes[trial.ballot])
        return trials[-1]


def within(trials: Sequence[T], tokens: int) -> Sequence[T]:
    """The trials that end within so many tokens."""
    spent = itertools.accumulate(trial.known_tokens for trial in trials)  # type: ignore[attr-defined]
    return trials[: bisect.bisect_right(list(spent), tokens)]
