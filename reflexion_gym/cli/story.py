"""A task's trials as text: attempt, feedback, reflection, next attempt."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from reflexion_gym.core.transcript import format_feedback, format_steps
from reflexion_gym.core.trial import Trial
from reflexion_gym.registry.strategies import PRESETS


def story(trials: Sequence[Trial]) -> Iterator[str]:
    """Paragraphs for the trials of one arm on one task."""
    yield trials[0].observation.strip()
    read = 0
    for trial in trials:
        for reflection in trial.reflections[read:]:
            yield f"--- Reflection ---\n{reflection}"
        read = len(trial.reflections)
        for recall in (recall for recall in trial.recalls if recall.strategy not in PRESETS):
            if recall.note and recall.note not in recall.memory:
                yield f"--- Note by {recall.strategy} ---\n{recall.note}"
            if recall.memory:
                yield f"--- Memory from {recall.strategy} ---\n{recall.memory}"
        yield f"--- Trial {trial.number} ---\n{format_steps(trial)}\n{outcome(trial)}"
    yield from (f"--- Note by {name} ---\n{note}" for name, note in trials[-1].closing_notes.items() if note)


def outcome(trial: Trial) -> str:
    truth = "" if trial.success == trial.passed else f" (in truth a {'success' if trial.success else 'failure'})"
    return f"PASSED{truth}" if trial.passed else f"FAILED{truth}: {format_feedback(trial)}"
