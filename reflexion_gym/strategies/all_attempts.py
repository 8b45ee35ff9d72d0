"""Every earlier attempt at the task with its verdict, and no reflection."""

from __future__ import annotations

from reflexion_gym.core.transcript import format_feedback
from reflexion_gym.core.trial import Trial
from reflexion_gym.strategies.past import Past
from reflexion_gym.strategies.strategy import Strategy


class AllAttempts(Strategy):
    """Shows each attempt as its answer or its commands, without the reasoning and the observations."""

    name = "all-attempts"
    uses_model = False

    def recall(self, opening: Trial, past: Past) -> str:
        if not past:
            return ""
        return "\n".join(["Your earlier attempts at this task, which did not pass:", *map(_described, past)])


def _described(trial: Trial) -> str:
    commands = "".join(f"> {step.command.strip() or step.action.strip()}\n" for step in trial.steps)
    return f"Attempt {trial.number}:\n{commands}Result: {format_feedback(trial)}"
