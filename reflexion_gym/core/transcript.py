"""Trials as text, for prompts and for people."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reflexion_gym.core.trial import Step, Trial

_GAP = "\n(...)\n"
_LONGEST_DIFF = 6000
_ENDINGS = {
    "step-limit": "The attempt ran out of steps.",
    "loop": "The attempt was stopped because it kept repeating itself.",
    "abandoned": "The attempt was stopped before the task was done.",
    "gave-up": "The attempt stopped before the task was done.",
    "cut-off": "The reply reached its token limit before it gave an action. Think more briefly.",
}


def format_step(step: Step) -> str:
    changes = f"The changes that were made:\n{shortened(step.diff.strip(), _LONGEST_DIFF)}" if step.diff else ""
    parts = [step.trace, f"> {step.action.strip()}", step.observation.strip(), changes]
    return "\n".join(part for part in parts if part)


def format_steps(trial: Trial, *, omit: int = 0) -> str:
    """Returns the trial's steps as text, less the oldest `omit`."""
    gap = [f"({omit} earlier steps are not shown.)"] if omit else []
    return "\n".join([*gap, *map(format_step, trial.steps[omit:])])


def format_feedback(trial: Trial) -> str:
    """Returns why the trial did not pass, as far as its evaluator said."""
    said = trial.verdict.feedback if trial.verdict else ""
    return said or _ENDINGS.get(trial.end_reason, "The attempt did not pass.")


def with_solution(trial: Trial) -> str:
    """Returns the trial's transcript and, if it failed and has one, its solution."""
    if trial.passed or trial.solution is None:
        return trial.transcript
    return f"{trial.transcript}\nA right answer: {trial.solution.strip()}"


def shortened(text: str, characters: int) -> str:
    """Returns the text without its middle, if it has more than so many characters. A mark stands for the gap."""
    if len(text) <= characters:
        return text
    half = characters // 2
    return f"{text[:half]}{_GAP}{text[-half:]}"
