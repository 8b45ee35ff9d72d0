"""The previous transcript and its feedback, without a reflection."""

from __future__ import annotations

from reflexion_gym.core.trial import Trial
from reflexion_gym.strategies.strategy import Past, Strategy
from reflexion_gym.text.transcript import format_feedback, format_steps


class LastAttempt(Strategy):
    name = "last-attempt"

    def recall(self, opening: Trial, past: Past) -> str:
        if not past:
            return ""
        return f"Your last attempt at this task:\n{format_steps(past[-1])}\nResult: {format_feedback(past[-1])}"
