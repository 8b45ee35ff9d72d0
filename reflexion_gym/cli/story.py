"""A task's trials as text: attempt, feedback, reflection, next attempt."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from reflexion_gym.core.transcript import format_feedback, format_steps
from reflexion_gym.core.trial import Trial
from reflexion_gym.strategies.last_attempt import described_attempt
from reflexion_gym.strategies.reflexion import listed_notes


def story(trials: Sequence[Trial]) -> Iterator[str]:
    """Paragraphs for the trials of one arm on one task."""
    yield trials[0].observation.strip()
    read, last_attempt = 0, None
    for trial in trials:
        reflections, read = trial.reflections[read:], len(trial.reflections)
        for reflection in reflections:
            yield f"--- Reflection ---\n{reflection}"
        repeats = {listed_notes(trial.reflections[start:]) for start in range(read)} | {last_attempt}
        for recall in trial.recalls:
            if recall.memory in repeats:
                continue  # It only repeats what stands above.
            if recall.note and recall.note not in recall.memory:
                yield f"--- Note by {recall.strategy} ---\n{recall.note}"
            if recall.memory:
                yield f"--- Memory from {recall.strategy} ---\n{recall.memory}"
        last_attempt = described_attempt(trial)
        yield f"--- Trial {trial.number} ---\n{format_steps(trial)}\n{outcome(trial)}"
    yield from (f"--- Note by {name} ---\n{note}" for name, note in trials[-1].closing_notes.items() if note)


def outcome(trial: Trial) -> str:
    truth = "" if trial.success == trial.passed else f" (in truth a {'success' if trial.success else 'failure'})"
    return f"PASSED{truth}" if trial.passed else f"FAILED{truth}: {format_feedback(trial)}"
