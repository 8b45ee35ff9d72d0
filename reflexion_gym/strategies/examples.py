"""Earlier trials that passed, from any task, as worked examples."""

from __future__ import annotations

import itertools
import zlib

import numpy as np

from reflexion_gym.core.errors import require_count, require_flag
from reflexion_gym.core.trial import Trial
from reflexion_gym.strategies.past import Past
from reflexion_gym.strategies.strategy import Recollection, Strategy


class Examples(Strategy):
    """Shows the `count` passed trials whose openings are most like this task's, the closest last.

    `random=True` picks them by chance instead. That is its control, which shows what the likeness adds.
    """

    scope = "run"
    uses_model = False

    def __init__(self, *, count: int = 3, random: bool = False) -> None:
        self.count, self.random = require_count("count", count), require_flag("random", random)
        self.name = "random-examples" if random else "examples"

    def recall(self, opening: Trial, past: Past) -> str:
        if self.random:
            chosen = self._drawn(opening, past)
        else:
            chosen = past.similar(opening.observation, self.count, where=_has_passed)
        if not chosen:
            return ""
        examples = [(_worked_example(trial), [trial.id]) for trial in reversed(chosen)]
        paragraphs = ["Earlier tasks, each with an attempt that passed:", *(text for text, _ in examples), "Your task:"]
        return Recollection("\n\n".join(paragraphs), items=examples)

    def _drawn(self, opening: Trial, past: Past) -> list[Trial]:
        """Returns passed trials by a draw that the task and its place seed, so a retry and a resume draw the same."""
        earlier = len(past) - (opening.number - 1)
        seed = zlib.crc32(f"{earlier}/{opening.observation}".encode(errors="replace"))
        positions = np.random.RandomState(seed).permutation(max(earlier, 0))
        shuffled = (past[int(position)] for position in positions)
        return list(itertools.islice(filter(_has_passed, shuffled), self.count))


def random_examples() -> Examples:
    return Examples(random=True)


def _has_passed(trial: Trial) -> bool:
    return trial.passed


def _worked_example(trial: Trial) -> str:
    """Returns the opening and the steps, without the last observation, which only confirms the end."""
    turns = [text for step in trial.steps for text in (f"> {step.action.strip()}", step.observation.strip())]
    return "\n".join([trial.observation.strip(), *turns[:-1]])
