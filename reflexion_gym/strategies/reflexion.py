"""The paper's strategy: a reflector writes a note on each failure, and a trial reads the last few."""

from __future__ import annotations

from collections.abc import Iterable

from reflexion_gym.core.trial import Trial
from reflexion_gym.strategies.past import Past
from reflexion_gym.strategies.strategy import Strategy


class Reflexion(Strategy):
    """Shows the last `window` reflections. Any note in the reflector's own words is one."""

    name = "reflexion"
    requires = "reflector"

    def note(self, trial: Trial, past: Past) -> str:
        return self.reflector(trial)

    def recall(self, opening: Trial, past: Past) -> str:
        return listed_notes(opening.reflections[-self.window :])


def listed_notes(notes: Iterable[str]) -> str:
    """Returns the notes as a list under a heading, or "" if all are empty."""
    shown = [note for note in notes if note]
    if not shown:
        return ""
    return "\n- ".join(["Your notes from earlier attempts at this task:", *shown])
