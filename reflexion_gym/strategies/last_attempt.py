"""The previous transcript and its feedback, without a reflection."""

from __future__ import annotations

from reflexion_gym.core.transcript import format_feedback, format_steps
from reflexion_gym.core.trial import Trial
from reflexion_gym.strategies.past import Past
from reflexion_gym.strategies.strategy import Strategy


class LastAttempt(Strategy):
    name = "last-attempt"
    uses_model = False

    def recall(self, opening: Trial, past: Past) -> str:
        if not past:
            return ""
        return f"Your last attempt at this task:\n{format_steps(past[-1])}\nResult: {format_feedback(past[-1])}"
