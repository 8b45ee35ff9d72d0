"""A control for reflections: notes of the same length, in the same place, that say nothing of the task."""

from __future__ import annotations

import itertools
import textwrap

from reflexion_gym.core.errors import require_count
from reflexion_gym.core.trial import Trial
from reflexion_gym.strategies.past import Past
from reflexion_gym.strategies.reflexion import listed_notes
from reflexion_gym.strategies.strategy import Strategy

# No advice, since even "be careful" might help.
_FILLER = (
    "This note stands where a note usually stands.",
    "It was written after one attempt and before the next.",
    "It is made of ordinary words in an ordinary order.",
    "Notes of this kind come in many lengths.",
    "Each of its sentences follows the one before.",
    "It is much like other notes that have been written.",
    "The text goes on until it has reached its end.",
)
_SHORTEST_SENTENCE = 30


class Placebo(Strategy):
    """A control whose notes say nothing about the task.

    It asks the reflector and keeps only the reflection's length, so it also costs the same.

    Args:
        characters: A fixed length for every note. No reflector is asked then.
    """

    name = "placebo"

    def __init__(self, *, characters: int | None = None) -> None:
        self.characters = None if characters is None else require_count("characters", characters)
        self.uses_model = characters is None

    @property
    def requires(self) -> str | None:  # type: ignore[override]
        """The reflector, unless every note has the same length."""
        return "reflector" if self.uses_model else None

    def note(self, trial: Trial, past: Past) -> str:
        length = self.characters or len(self.reflector(trial).strip())
        return filler(length, first=len(past))  # so that the notes of one task differ

    def recall(self, opening: Trial, past: Past) -> str:
        return listed_notes(trial.note for trial in past[-self.window :])


def filler(length: int, first: int = 0) -> str:
    """Returns whole words that say nothing, of nearly that length, from the `first` sentence on."""
    if not length:
        return ""
    sentences = itertools.islice(itertools.cycle(_FILLER), first, first + 1 + length // _SHORTEST_SENTENCE)
    return textwrap.wrap(" ".join(sentences), length)[0]
