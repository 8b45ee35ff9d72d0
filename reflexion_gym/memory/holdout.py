"""`Holdout`: which requests get no memory."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from typing import Any

from reflexion_gym.core.errors import ConfigError
from reflexion_gym.core.naming import text_hash
from reflexion_gym.memory.database import Database

_AT_A_TIME = 64


class Holdout:
    """Each request takes a number of the store's, and a seeded hash of that decides. So no two processes draw alike."""

    def __init__(self, database: Database, share: float, seed: int) -> None:
        self.share = share
        self._database = database
        self._seed = seed
        self._numbers: dict[int, Iterator[int]] = {}  # by process
        self._lock = threading.Lock()

    def draw(self) -> bool:
        return (
            self.share > 0 and int(text_hash(f"holdout/{self._seed}/{self._next_number()}"), 16) < self.share * 16**16
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Holdout, (self._database, self.share, self._seed)

    def _next_number(self) -> int:
        with self._lock:
            while (number := next(self._numbers.get(os.getpid(), iter(())), None)) is None:
                with self._database.writing() as db:
                    db.run("UPDATE memory_store SET draws = draws + :more", more=_AT_A_TIME)
                    end = db.first("SELECT draws FROM memory_store").draws
                self._numbers[os.getpid()] = iter(range(end - _AT_A_TIME, end))
            return number


def require_share(holdout: object) -> float:
    if isinstance(holdout, bool) or not isinstance(holdout, int | float) or not 0 <= holdout < 1:
        raise ConfigError(f"holdout must be a share from 0 to below 1, such as 0.1, not {holdout!r}.")
    return float(holdout)
