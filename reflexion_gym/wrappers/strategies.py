"""What a trial is told about the ones before it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from reflexion_gym.core.errors import unknown_name
from reflexion_gym.core.trial import Trial
from reflexion_gym.text.transcript import format_feedback, format_steps


class Strategy(NamedTuple):
    shows_last_attempt: bool
    reflects: bool


STRATEGIES = {
    "retry": Strategy(shows_last_attempt=False, reflects=False),
    "last-attempt": Strategy(shows_last_attempt=True, reflects=False),
    "reflexion": Strategy(shows_last_attempt=False, reflects=True),
    "last-attempt+reflexion": Strategy(shows_last_attempt=True, reflects=True),
}


def strategy_named(name: str) -> Strategy:
    if name not in STRATEGIES:
        raise unknown_name("strategy", name, STRATEGIES)
    return STRATEGIES[name]


def memory_text(lessons: Sequence[str], last_attempt: Trial | None, reflections: Sequence[str]) -> str:
    """The text that goes in front of the opening observation."""
    parts = []
    if lessons:
        parts.append("Lessons from other tasks:\n" + "\n".join(f"- {lesson}" for lesson in lessons))
    if last_attempt:
        steps, feedback = format_steps(last_attempt), format_feedback(last_attempt)
        parts.append(f"Your last attempt at this task:\n{steps}\nResult: {feedback}")
    if notes := [note for note in reflections if note]:
        parts.append("Your notes from earlier attempts at this task:\n" + "\n".join(f"- {note}" for note in notes))
    if last_attempt or notes:
        parts.append("A new attempt begins now, from the start.")
    return "".join(f"{part}\n\n" for part in parts)
