"""Keeping how far a `past.fold` has come, so that a new process need not read every trial."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from reflexion_gym.core.fingerprints import Fingerprints
from reflexion_gym.core.naming import text_hash
from reflexion_gym.memory.database import Connection
from reflexion_gym.memory.rows import Namespace, locked
from reflexion_gym.memory.schema import EVERYONE

MILESTONE = 1000  # A fold is kept after every so many trials, so that a late change is quick to work in.
_CONTAINERS: dict[str, Callable[[Any], Any]] = {each.__name__: each for each in (list, tuple, set, frozenset, dict)}


class Folded(NamedTuple):
    """The value after so many trials, the last of which has that place."""

    value: Any
    trials: int = 0
    place: int = 0


class FoldKey(NamedTuple):
    """Tells a fold from any other. A user's fold goes on from everyone's, whose value is its `start`."""

    fold: str
    audience: str
    start: str
    start_place: int  # of the last entry that went into `start`


def key_of(strategy: str, step: Callable[..., Any], first: object, audience: str, start: Folded) -> FoldKey | None:
    """Returns the key of the fold that began with the value `first`, or `None` if its values cannot be stored."""
    written, begun = _as_json(first), _as_json(start.value)
    if not written or not begun:
        return None
    fold = text_hash(f"{strategy}/{_digest_of(step)}/{written}/{audience}")
    return FoldKey(fold, audience, text_hash(begun), start.place)


def load(db: Connection, namespace: Namespace, key: FoldKey) -> Folded | None:
    row = db.first(
        """SELECT value, trials, place FROM memory_folds
        WHERE namespace = :namespace AND fold = :fold AND start = :start AND place <= :end
        ORDER BY place DESC LIMIT 1""",
        namespace=namespace.id,
        fold=key.fold,
        start=key.start,
        end=namespace.counter,
    )
    with contextlib.suppress(LookupError, TypeError, AttributeError):  # Its classes are gone, or have changed.
        return row and Folded(_decoded(json.loads(row.value)), row.trials, row.place)
    return None


def save(db: Connection, namespace: Namespace, key: FoldKey, folds: list[Folded]) -> None:
    """Stores them, unless an entry was taken out since they were read: they might hold what was deleted."""
    if locked(db, namespace.id).changes != namespace.changes:
        return
    where = {"namespace": namespace.id, "fold": key.fold, "start": key.start}
    db.run(
        """DELETE FROM memory_folds WHERE namespace = :namespace AND fold = :fold
        AND (start <> :start OR place < :place AND trials - trials / :milestone * :milestone > 0)""",
        **where,
        place=folds[-1].place,
        milestone=MILESTONE,
    )
    rows = [
        where
        | each._asdict()
        | {"value": _as_json(each.value), "audience": key.audience, "reach": max(each.place, key.start_place)}
        for each in folds
    ]
    db.run_for_each(
        """INSERT INTO memory_folds (namespace, fold, place, trials, value, audience, start, reach)
        VALUES (:namespace, :fold, :place, :trials, :value, :audience, :start, :reach) ON CONFLICT DO NOTHING""",
        [row for row in rows if row["value"]],
    )


def drop_from(db: Connection, namespace: str, place: int, audience: str = EVERYONE) -> None:
    """Forgets every fold that may have read that audience's entry at that place, here and in all processes."""
    whose = "" if audience == EVERYONE else "AND audience = :audience"
    sql = f"DELETE FROM memory_folds WHERE namespace = :id AND reach >= :place {whose}"
    db.run(sql, id=namespace, place=place, audience=audience)
    db.run("UPDATE memory_namespaces SET changes = changes + 1 WHERE id = :id", id=namespace)


def drop_readers_of(db: Connection, namespace: str, entries: Iterable[Any]) -> None:
    """Forgets every fold that may have read one of these entries."""
    first: dict[str, int] = {}
    for entry in entries:
        if entry.place is not None:
            first[entry.audience] = min(entry.place, first.get(entry.audience, entry.place))
    for audience, place in first.items():
        drop_from(db, namespace, place, audience)


@functools.lru_cache(maxsize=64)
def _digest_of(step: Callable[..., Any]) -> str:
    """A built-in step's fingerprint is only its name, so its code is added."""
    return Fingerprints().of((step, getattr(step, "__code__", None)))


def _as_json(value: object) -> str | None:
    try:
        return json.dumps(_encoded(value))
    except (TypeError, RecursionError):
        return None


def _encoded(value: Any) -> Any:
    """Returns the value in JSON's types. Pickle would run whatever code a database holds."""
    kind = type(value)
    if kind in (str, int, float, bool, type(None)):
        return value
    if kind in _CONTAINERS.values():
        return [kind.__name__, list(map(_encoded, value.items() if kind is dict else value))]
    if _is_a_record(kind) and "<locals>" not in kind.__qualname__:
        fields = (
            value if isinstance(value, tuple) else [getattr(value, each.name) for each in dataclasses.fields(value)]
        )
        return [f"{kind.__module__}:{kind.__qualname__}", list(map(_encoded, fields))]
    raise TypeError


def _decoded(written: Any) -> Any:
    if not isinstance(written, list):
        return written
    name, parts = written[0], list(map(_decoded, written[1]))
    if name in _CONTAINERS:
        return _CONTAINERS[name](parts)
    module, _, path = name.partition(":")
    kind: Any = functools.reduce(getattr, path.split("."), sys.modules[module])
    if not _is_a_record(kind):
        raise TypeError
    if issubclass(kind, tuple):
        return tuple.__new__(kind, parts)
    record = object.__new__(kind)
    for each, part in zip(dataclasses.fields(kind), parts, strict=False):
        object.__setattr__(record, each.name, part)
    return record


def _is_a_record(kind: object) -> bool:
    is_a_named_tuple = isinstance(kind, type) and issubclass(kind, tuple) and hasattr(kind, "_fields")
    return is_a_named_tuple or (isinstance(kind, type) and dataclasses.is_dataclass(kind))
