"""Earlier trials that passed, from any task, as worked examples."""

from __future__ import annotations

import itertools
import zlib

import numpy as np

from reflexion_gym.core.errors import require_count, require_flag
from reflexion_gym.core.trial import Trial
from reflexion_gym.strategies.past import Past
from reflexion_gym.strategies.strategy import Strategy


class Examples(Strategy):
    """Shows the `count` whose openings are most like this task's, the closest last.

    `random=True` picks them by chance instead. That is its control, which shows what the likeness adds.
    """

    scope = "run"
    uses_model = False

    def __init__(self, *, count: int = 3, random: bool = False) -> None:
        self.count, self.random = require_count("count", count), require_flag("random", random)
        self.name = "random-examples" if random else "examples"

    def recall(self, opening: Trial, past: Past) -> str:
        chosen = (
            self._drawn(opening, past) if self.random else past.similar(opening.observation, self.count, where=_won)
        )
        shown = map(_worked, reversed(chosen))
        return "\n\n".join(["Earlier tasks, each with an attempt that passed:", *shown, "Your task:"]) if chosen else ""

    def _drawn(self, opening: Trial, past: Past) -> list[Trial]:
        """Seeded by the task and its place, so that a retry and a resume draw the same."""
        earlier = len(past) - (opening.number - 1)
        seed = zlib.crc32(f"{earlier}/{opening.observation}".encode(errors="replace"))
        shuffled = (past[int(position)] for position in np.random.RandomState(seed).permutation(max(earlier, 0)))
        return list(itertools.islice(filter(_won, shuffled), self.count))


def random_examples() -> Examples:
    return Examples(random=True)


def _won(trial: Trial) -> bool:
    return trial.passed


def _worked(trial: Trial) -> str:
    """The last observation only confirms the end, and is left out."""
    turns = [text for step in trial.steps for text in (f"> {step.action.strip()}", step.observation.strip())]
    return "\n".join([trial.observation.strip(), *turns[:-1]])
