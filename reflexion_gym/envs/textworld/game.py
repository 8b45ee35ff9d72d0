"""One game in TextWorld's engine, with a filter that makes a model's commands safe to pass on."""

from __future__ import annotations

import re
import warnings
from pathlib import Path
from typing import Any

from reflexion_gym.core.errors import DataError
from reflexion_gym.envs.textworld_lock import exclusive

_LONGEST_COMMAND = 190  # the interpreter's buffer
# These act on the interpreter or on files, or reveal the game's state. The parser reads nine letters of a word.
_NOT_PLAY = re.compile(
    r"(?:save|restore|restart|quit|q|undo|oops|o|script|unscript|noscript|enable|disable|restrict)\b|transcrip|tw-|print_sta"
)
_BANNER = re.compile(r"\A[\s$_\\/|<>]*\n")
_STATUS_LINE = re.compile(r"\n>[^\n]*\Z")
_AFTER_THE_END = re.compile(r"Would you like to RESTART.*", re.DOTALL)
_Z_HEADER = 64


class TextWorldGame:
    """One game in progress. A copy or a pickle of it replays the commands so far."""

    def __init__(self, path: Path, commands: tuple[str, ...] = ()) -> None:
        import textworld

        _require_whole(path)
        self.path = path
        wanted = textworld.EnvInfos(won=True, lost=True, admissible_commands=True, score=True, max_score=True)
        with exclusive(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                self._engine = textworld.start(str(path), wanted)
                self._engine.seed(1)
                self.restart()
            except (Exception, SystemExit) as error:
                raise DataError(f"TextWorld cannot play {path}: {error!r:.200}. Generate the game again.") from error
        if self._state.get("won") is None:
            raise DataError(f"{path} does not say when it is won. Put its {path.stem}.json from TextWorld beside it.")
        for command in commands:
            self.play(command)

    @property
    def won(self) -> bool:
        return bool(self._state["won"])

    @property
    def over(self) -> bool:
        return self.won or bool(self._state.get("lost"))

    @property
    def progress(self) -> float:
        return min(1.0, max(0.0, float(self._state.get("score") or 0) / (self._state.get("max_score") or 1)))

    @property
    def admissible_commands(self) -> list[str]:
        return sorted(self._state.get("admissible_commands") or ())

    def restart(self) -> None:
        with exclusive():
            self._state = self._engine.reset()
        self._commands: list[str] = []
        self.opening = _prose(_BANNER.sub("", self._state.feedback))

    def play(self, command: str) -> str:
        typed = command if command in self.admissible_commands else _safe(command)
        if typed is None:
            return "That is not a command of this game."
        with exclusive():
            self._state, _, _ = self._engine.step(typed)
        self._commands.append(command)
        return _prose(self._state.feedback)

    def close(self) -> None:
        with exclusive():
            self._engine.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return TextWorldGame, (self.path, tuple(self._commands))


def _safe(command: str) -> str | None:
    """Returns the first command in plain characters, or `None` if it is not allowed.

    The interpreter would read a backslash as an escape, and a list of commands as several moves.
    """
    first = re.split(r"[.,;\n]|\bthen\b", command.lower(), maxsplit=1)[0]
    plain = " ".join(re.sub(r"[^a-z0-9'/-]+", " ", first).split())
    return plain if 0 < len(plain) <= _LONGEST_COMMAND and not _NOT_PLAY.match(plain) else None


def _prose(text: str) -> str:
    return re.sub(r"\n{3,}", "\n\n", _AFTER_THE_END.sub("", _STATUS_LINE.sub("", text))).strip()


def _require_whole(path: Path) -> None:
    """Raises if a story file is damaged, because the interpreter would end the whole process on it."""
    if path.suffix.startswith(".z"):
        story = path.read_bytes()
        version, length, checksum = (int.from_bytes(story[a:b], "big") for a, b in ((0, 1), (26, 28), (28, 30)))
        length *= 2 if version <= 3 else 4 if version <= 5 else 8
        if (
            not 1 <= version <= 8
            or len(story) < max(length, _Z_HEADER)
            or sum(story[_Z_HEADER:length]) % 65536 != checksum
        ):
            raise DataError(f"{path} is cut short or no Z-machine game. Generate it again.")
