"""Whose a trial is. The store never holds a user's name, but an owner that stands for it."""

from __future__ import annotations

import hashlib
import json

from reflexion_gym.core.errors import ConfigError
from reflexion_gym.memory.database import Connection

# An owner is this word, or one of two letters and an id. Those without a name sort before those with one.
THE_ONE_USER = "local"  # of a store that a wrapper opened by its path, and of an imported file
_STRANGER, FIRST_NAMED_USER = "s", "u"


def named_user(store_id: str, user: object) -> str:
    if not isinstance(user, str) or not user:
        raise ConfigError(f'user must be a name, such as "u17", not {user!r:.60}. For a number, pass str(number).')
    return FIRST_NAMED_USER + hashlib.sha256(json.dumps([store_id, user]).encode()).hexdigest()[:32]


def stranger(chain: str) -> str:
    """Returns the owner of a request without a user, who has only that trial and its retries."""
    return _STRANGER + chain


def is_named(owner: str) -> bool:
    return owner.startswith(FIRST_NAMED_USER)


def is_a_stranger(owner: str) -> bool:
    return owner.startswith(_STRANGER)


def note_a_deletion(db: Connection, forgotten: str | None = None) -> None:
    """Counts a deletion. Requests that are under way will not bring back what `forgotten` stands for."""
    db.run("UPDATE memory_store SET deletions = deletions + 1")
    if forgotten:
        db.run(
            """INSERT INTO memory_forgotten SELECT CAST(:digest AS TEXT), deletions FROM memory_store WHERE 1 = 1
            ON CONFLICT (digest) DO UPDATE SET deletion = excluded.deletion""",
            digest=_digest(forgotten),
        )


def was_forgotten(db: Connection, keys: list[str], since: int = 0) -> bool:
    """Returns whether one of the keys was forgotten after the store's first so many deletions."""
    sql = "SELECT 1 FROM memory_forgotten WHERE digest IN :digests AND deletion > :since"
    return bool(db.first(sql, digests=list(map(_digest, keys)), since=since))


def key_to_forget(namespace: str | None, owner: str | None) -> str:
    """Returns what stands for a namespace, for a user, or for a user within a namespace."""
    return f"{namespace or ''}/{owner or ''}"


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:32]
