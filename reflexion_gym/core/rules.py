"""When a task is over, and which of its trials count. The loop, the store and the analysis all ask here."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

Select = Literal["last", "best", "vote"]
UNJUDGED_ENDS = ("gave-up", "cut-off")  # They leave nothing that an evaluator could pass.


class Paid(Protocol):
    """A trial whose tokens were counted."""

    @property
    def known_tokens(self) -> int: ...


class Scored(Paid, Protocol):
    """What the rules read of a finished trial."""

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
        """The trial's vote, which is equal for equal answers, and `None` for a trial without one."""


P = TypeVar("P", bound=Paid)
T = TypeVar("T", bound=Scored)


class Rules(NamedTuple):
    """The limits of one arm on one task, and its way of choosing the trial that counts."""

    max_trials: int | None
    oracle: bool = False  # whether the truth says when to stop
    tokens: int | None = None  # per task; the trials must then have `known_tokens`
    select: Select = "last"

    def is_over(self, trials: Sequence[Any]) -> bool:
        """Returns whether a task with these trials has passed, or has used up its trials or tokens."""
        if not trials:
            return False
        return trials[-1].passed or self.is_out_of_trials(trials) or self.is_out_of_tokens(trials)

    def is_out_of_trials(self, trials: Sequence[Any]) -> bool:
        return self.max_trials is not None and len(trials) >= self.max_trials

    def is_out_of_tokens(self, trials: Sequence[Any]) -> bool:
        return self.tokens is not None and sum(trial.known_tokens for trial in trials) >= self.tokens

    def counted(self, trials: Sequence[P]) -> Sequence[P]:
        """Returns the trials that ended within the task's tokens."""
        return trials if self.tokens is None else within(trials, self.tokens)

    def is_solved(self, trials: Sequence[Scored]) -> bool:
        counted = self.counted(trials)
        return bool(counted) and self.deciding(counted).success

    def deciding(self, trials: Sequence[Any]) -> Any:
        """Returns the trial that stands for the task: with an oracle the first success, and else the selected one."""
        if self.oracle:
            for trial in trials:
                if trial.success:
                    return trial
        if self.select == "best":
            return _best_scored(trials)
        if self.select == "vote":
            return _most_voted(trials)
        return trials[-1]


def within(trials: Sequence[P], tokens: int) -> Sequence[P]:
    """Returns the trials that end within so many tokens."""
    spent = 0
    for position, trial in enumerate(trials):
        spent += trial.known_tokens
        if spent > tokens:
            return trials[:position]
    return trials


def _best_scored(trials: Sequence[T]) -> T:
    """Returns a trial that passed, or else the one with the highest score. Of equal ones the latest wins."""
    answered = [trial for trial in trials if trial.end_reason not in UNJUDGED_ENDS] or trials
    scored = [trial for trial in answered if trial.verdict_score is not None or trial.passed] or answered
    return max(reversed(scored), key=lambda trial: (trial.passed, trial.verdict_score or 0))


def _most_voted(trials: Sequence[T]) -> T:
    """Returns the earliest trial with the most frequent answer."""
    votes = Counter[int | None](trial.ballot for trial in trials if trial.ballot is not None)
    return max(trials, key=lambda trial: votes[trial.ballot])
