"""Which requests get no memory, and the counts of both groups."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from typing import Any

from reflexion_gym.core.errors import ConfigError
from reflexion_gym.core.log import new_trial_id
from reflexion_gym.core.naming import text_hash
from reflexion_gym.memory.database import Connection, Database
from reflexion_gym.memory.evidence import Group, Stratum
from reflexion_gym.memory.users import is_named

_AT_A_TIME = 64
# Requests are counted by user, or else under one of these units.
STRANGERS = ""
_RECORDED = "recorded"  # by format 1, which missed each request that crashed before `record`


class Holdout:
    """A seeded hash decides. It is of the user's name, or else of a number that the request takes from the store."""

    def __init__(self, database: Database, share: float, seed: int) -> None:
        self.share = share
        self._database = database
        self._seed = seed
        self._numbers: dict[int, Iterator[int]] = {}  # by process
        self._lock = threading.Lock()

    def draw(self, user: object) -> bool:
        if not self.share:
            return False
        lot = self._next_number() if user is None else ascii(user)
        return int(text_hash(f"holdout/{self._seed}/{lot}"), 16) < self.share * 16**16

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


def unit_of(owner: str, share: float | None) -> str:
    """Returns the unit under which a request is counted, which is what was held out or not."""
    return owner if share and is_named(owner) else STRANGERS


def count(db: Connection, namespace: str, unit: str, share: float, held_out: int, **more: int) -> None:
    """Adds to a unit's `requests`, `judged` or `passed`."""
    db.run(
        """INSERT INTO memory_counts VALUES (:namespace, :unit, :holdout, :held_out, :requests, :judged, :passed)
        ON CONFLICT (namespace, unit, holdout, held_out) DO UPDATE SET requests = memory_counts.requests + :requests,
        judged = memory_counts.judged + :judged, passed = memory_counts.passed + :passed""",
        namespace=namespace,
        unit=unit,
        holdout=share,
        held_out=int(held_out),
        **{name: more.get(name, 0) for name in ("requests", "judged", "passed")},
    )


def make_nameless(db: Connection, namespace: str | None, owner: str) -> None:
    """Cuts the link from a forgotten user to their counts. Those stay, so that forgetting cannot flatter."""
    sql = f"UPDATE memory_counts SET unit = :new WHERE unit = :owner {'AND namespace = :id' if namespace else ''}"
    db.run(sql, new=new_trial_id(), owner=owner, id=namespace)


def strata(db: Connection, namespace: str | None) -> list[Stratum]:
    """Returns the counts for each share that was held out, of users and of single requests apart."""
    sums: dict[tuple[float, str], list[Group]] = {}
    for unit, share, held_out, *counts in db.all(
        f"""SELECT unit, holdout, held_out, SUM(requests), SUM(judged), SUM(passed) FROM memory_counts
        WHERE requests > 0 {"AND namespace = :id" if namespace else ""} GROUP BY unit, holdout, held_out""",
        id=namespace,
    ):
        kind = unit if unit in (STRANGERS, _RECORDED) else "users"
        groups = sums.setdefault((share, kind), [Group()] * 4)
        requests = Group(*map(int, counts))
        groups[held_out] = groups[held_out].plus(requests)
        groups[2 + held_out] = groups[2 + held_out].plus(requests.as_one_unit() if kind == "users" else requests)
    return [
        Stratum(share, (groups[0], groups[1]), (groups[2], groups[3]), kind == "users", kind != _RECORDED)
        for (share, kind), groups in sums.items()
    ]


def require_share(holdout: object) -> float:
    if isinstance(holdout, bool) or not isinstance(holdout, int | float) or not 0 <= holdout < 1:
        raise ConfigError(f"holdout must be a share from 0 to below 1, such as 0.1, not {holdout!r}.")
    return float(holdout)
