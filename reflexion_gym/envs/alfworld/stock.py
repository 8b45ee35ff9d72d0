"""The original ("stock") engine of the `textworld` and `alfworld` packages, made safe to use from a library."""

from __future__ import annotations

import weakref
from typing import Any

from reflexion_gym.core.errors import missing_extra
from reflexion_gym.envs.alfworld.game_file import GameText, damaged_game
from reflexion_gym.envs.textworld_lock import exclusive

# Each engine maps its own 34 MB copy of the planner and never frees it, so they are used again.
_idle_engines: list[Any] = []


def require_stock_engine(needed_for: str) -> None:
    try:
        import alfworld.agents.environment.alfred_tw_env  # noqa: F401
        import fast_downward  # noqa: F401
    except ImportError as error:
        raise missing_extra("alfworld", needed_for) from error


class StockGame:
    """One game in progress. A copy or a pickle replays the commands so far."""

    def __init__(self, game: GameText, source: str, commands: tuple[str, ...] = ()) -> None:
        self._game, self._source = game, source
        self.commands: list[str] = []
        self.grammar = game.grammar_name
        with exclusive():
            self._engine = _idle_engines.pop() if _idle_engines else _new_engine()
            self.close = weakref.finalize(self, _idle_engines.append, self._engine)
            try:
                if self._engine.loaded != game:
                    self._engine.loaded = None
                    self._engine.load(game._asdict())
                    self._engine.loaded = game
                self._state = self._engine.reset()
            except (Exception, SystemExit) as error:  # The planner's parser exits on some bad input.
                raise damaged_game(source, f"the textworld engine says {error!r:.200}") from error
        self.opening: str = self._state.feedback
        for command in commands:
            self.play(command)

    @property
    def won(self) -> bool:
        return bool(self._state["won"])

    def admissible_commands(self) -> list[str]:
        return list(self._state["admissible_commands"])

    def knows(self, command: str) -> bool:
        return command in self._state["admissible_commands"]

    def play(self, command: str) -> str:
        with exclusive():
            self._state, _, _ = self._engine.step(command)
        self.commands.append(command)
        return str(self._state.feedback)

    def __reduce__(self) -> tuple[Any, ...]:
        return StockGame, (self._game, self._source, tuple(self.commands))


def _new_engine() -> Any:
    import textworld
    from alfworld.agents.environment.alfred_tw_env import AlfredDemangler
    from textworld.envs.pddl import PddlEnv

    engine = AlfredDemangler(PddlEnv(textworld.EnvInfos(won=True, admissible_commands=True)))
    engine.loaded = None
    return engine
