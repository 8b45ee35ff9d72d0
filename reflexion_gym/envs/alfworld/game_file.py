"""Reading `game.tw-pddl` files."""

from __future__ import annotations

import json
from typing import Any, Literal, NamedTuple

from reflexion_gym.core.errors import DataError

Grammar = Literal["move", "put"]
_FIELDS = ("pddl_domain", "grammar", "pddl_problem")


class GameText(NamedTuple):
    """The three texts that define a game."""

    pddl_domain: str
    grammar: str
    pddl_problem: str

    @property
    def grammar_name(self) -> Grammar:
        return "put" if '"put {o} in/on {r}"' in self.grammar else "move"


def read_game_json(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            game = json.loads(file.read())
    except OSError as error:
        raise DataError(f"Cannot read the game file {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise damaged_game(path, f"it is not whole JSON ({error})") from None
    if not isinstance(game, dict) or not all(isinstance(game.get(field), str) for field in _FIELDS):
        raise damaged_game(path, f"it lacks one of {', '.join(_FIELDS)}")
    return game


def read_game(path: str) -> GameText:
    game = read_game_json(path)
    return GameText(*(game[field] for field in _FIELDS))


def damaged_game(path: str, cause: str) -> DataError:
    return DataError(f"{path} is cut short or not an ALFWorld game: {cause}. Fetch it again, or remove it.")
