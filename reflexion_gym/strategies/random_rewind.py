"""The control for `rewind`, which shows what going back does without a reflector."""

from __future__ import annotations

import json

from reflexion_gym.core.naming import text_hash
from reflexion_gym.core.trial import Trial
from reflexion_gym.strategies.attempt_number import AttemptNumber
from reflexion_gym.strategies.past import Past
from reflexion_gym.strategies.strategy import Recollection, Strategy


class RandomRewind(Strategy):
    """Goes back to a random step of the last trial, and tells the agent only which attempt it is."""

    name = "random-rewind"
    uses_model = False
    keeps_steps = True

    def recall(self, opening: Trial, past: Past) -> str:
        # Without the number, an agent that never varies would repeat a trial that keeps no step.
        number = AttemptNumber().recall(opening, past)
        if not past or not past[-1].steps:
            return number
        actions = [step.action for step in past[-1].steps]
        # The trial seeds the draw, so that a resume draws the same.
        draw = int(text_hash(json.dumps([opening.task_id, opening.number, actions])), 16)
        return Recollection(number, keep_steps=draw % len(actions))
