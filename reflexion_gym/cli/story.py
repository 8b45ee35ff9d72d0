"""A task's trials as text: attempt, feedback, reflection, next attempt."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from reflexion_gym.core.trial import Trial
from reflexion_gym.text.transcript import format_feedback, format_steps


def story(trials: Sequence[Trial]) -> Iterator[str]:
    """Paragraphs for the trials of one arm on one task."""
    yield trials[0].observation.strip()
    read = 0
    for trial in trials:
        for reflection in trial.reflections[read:]:
            yield f"--- Reflection ---\n{reflection}"
        read = len(trial.reflections)
        yield f"--- Trial {trial.number} ---\n{format_steps(trial)}\n{outcome(trial)}"


def outcome(trial: Trial) -> str:
    truth = "" if trial.success == trial.passed else f" (in truth a {'success' if trial.success else 'failure'})"
    return f"PASSED{truth}" if trial.passed else f"FAILED{truth}: {format_feedback(trial)}"
