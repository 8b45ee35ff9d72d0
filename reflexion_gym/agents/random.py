"""An agent that acts at random, as a baseline that any other agent should beat."""

from __future__ import annotations

import random

from reflexion_gym.core.errors import ConfigError, require_count
from reflexion_gym.core.roles import Info


class RandomAgent:
    """Picks among `info["admissible_commands"]` at random. It uses no language model.

    Args:
        seed: Seeds its choices, together with the trial's `info["seed"]` if there is one.
    """

    uses_model = False

    def __init__(self, *, seed: int = 0) -> None:
        self.seed = require_count("seed", seed, 0)
        self._rng = random.Random(self.seed)

    def __call__(self, observation: str, info: Info) -> str:
        """Returns one of the possible commands.

        Args:
            observation: It is ignored.
            info: The env's `info`, which must have `admissible_commands`.
        """
        if info.get("step") == 0 and "seed" in info:
            self._rng.seed(f"{self.seed}/{info['seed']}")
        commands = info.get("admissible_commands")
        if commands is None:
            raise ConfigError('The random agent needs info["admissible_commands"]. Use another agent on this env.')
        return str(self._rng.choice(commands)) if len(commands) else ""


def build(model: object, *, seed: int = 0) -> RandomAgent:
    return RandomAgent(seed=seed)
