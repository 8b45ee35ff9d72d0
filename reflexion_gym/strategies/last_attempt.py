"""The previous transcript and its feedback, without a reflection."""

from __future__ import annotations

from reflexion_gym.core.transcript import format_feedback, format_steps
from reflexion_gym.core.trial import Trial
from reflexion_gym.strategies.past import Past
from reflexion_gym.strategies.strategy import Strategy


class LastAttempt(Strategy):
    """Shows the steps of the trial before, and why it did not pass."""

    name = "last-attempt"
    uses_model = False

    def recall(self, opening: Trial, past: Past) -> str:
        return described_attempt(past[-1]) if past else ""


def described_attempt(trial: Trial) -> str:
    return f"Your last attempt at this task:\n{format_steps(trial)}\nResult: {format_feedback(trial)}"
