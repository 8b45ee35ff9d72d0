"""The games and data sets that cannot be graded. `scripts/check_suites.py` finds them."""

from __future__ import annotations

import os

from reflexion_gym.core.errors import ConfigError

_ANY_TEXT_WINS = "it scores answers that are plainly wrong as right"
_UNGRADABLE_DATASETS = {"game_of_life_halting": _ANY_TEXT_WINS}
_DEALT_BY_HASH_ORDER = {"isomorphic_strings", "polynomial_multiplication", "ransom_note"}
_UNGRADABLE_GAMES = {"Set": "it pays a count of sets, and has no win"}


def require_gradable_dataset(name: str) -> None:
    """Refuses a data set of Reasoning Gym whose scores are wrong, or whose tasks would not survive a resume."""
    if name in _UNGRADABLE_DATASETS:
        raise ConfigError(f"The dataset {name} cannot be graded, as {_UNGRADABLE_DATASETS[name]}. Choose another.")
    if name in _DEALT_BY_HASH_ORDER and not os.environ.get("PYTHONHASHSEED", "").isdecimal():
        raise ConfigError(
            f"The dataset {name} deals other tasks in each process, so a run of it could not resume. "
            "Set PYTHONHASHSEED=0 before you start Python, or choose another."
        )


def require_gradable_game(game: str) -> None:
    """Refuses a game of TextArena whose reward does not say whether it was won."""
    if reason := _UNGRADABLE_GAMES.get(game.partition("-")[0]):
        raise ConfigError(f"{game} cannot be graded, as {reason}. Choose another.")
