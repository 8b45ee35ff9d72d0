"""The `visible-check` evaluator: a check that the agent could run itself decides whether to try again."""

from __future__ import annotations

import re
import textwrap

from reflexion_gym.core.errors import ConfigError
from reflexion_gym.core.trial import Trial, Verdict

NAME = "visible check"
_REPORT = re.compile(rf"^The {NAME} (passed|failed)\.", re.MULTILINE)


class VisibleCheck:
    """Passes a trial whose task's `visible_check` passed. It never sees the hidden check."""

    uses_model = False

    def __call__(self, trial: Trial) -> Verdict:
        """Returns the visible check's result as a verdict.

        Args:
            trial: A trial of the workspace env. Its last observation holds that result.
        """
        if not trial.context.get("visible_check"):
            raise ConfigError(
                f"The evaluator visible-check needs a workspace task with a visible_check, and {trial.task_id!r} has "
                "none. Add that column, or use another evaluator."
            )
        observation = trial.steps[-1].observation
        *_, last = _REPORT.finditer(observation)  # An earlier one would be the agent's own output.
        return Verdict(last[1] == "passed", None, observation[last.start() :])


def report_of(feedback: str) -> str:
    """Returns the feedback for the last observation. The check's own lines are indented, so none can pose as ours."""
    first, _, rest = feedback.partition("\n")
    return f"{first}\n{textwrap.indent(rest, '  ')}".strip()


def build(model: object) -> VisibleCheck:
    return VisibleCheck()
