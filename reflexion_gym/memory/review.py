"""What an operator or a `review` function sees of the entries that wait, and their approval."""

from __future__ import annotations

import contextlib
import json
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from reflexion_gym.core.errors import ConfigError, ReflexionWarning
from reflexion_gym.core.secrets import redact
from reflexion_gym.memory import sharing, votes
from reflexion_gym.memory.database import Connection, Database
from reflexion_gym.memory.items import Item, entry_id, parts_of_entry_id
from reflexion_gym.memory.rows import Namespace, encodable, locked_trial, trial_in
from reflexion_gym.memory.schema import PENDING, READY, RETIRED, SET_ASIDE, WITHOUT_NOTES
from reflexion_gym.plumbing.event_loop import wait_for

Reviewer = Callable[[Item], Any]

_ERROR_ERASED = "(A later deletion erased the error's text.)"
_ENTRIES = """SELECT e.*, t.body, t.verdict, t.recalls FROM memory_entries e JOIN memory_trials t ON t.id = e.trial"""
_CONDITIONS = {
    PENDING: "e.state = 'pending' AND e.retired_by IS NULL",
    SET_ASIDE: "e.state = 'set aside'",
    RETIRED: "e.retired_by IS NOT NULL AND e.place > 0",
}
STATES = (READY, *_CONDITIONS)


class UnknownId(ConfigError):
    def __str__(self) -> str:
        return f"The store has nothing with the id {self.args[0]!r:.100}. It may have been deleted."


def listed(db: Connection, namespace: str, strategies: list[str], state: str, owner: str | None) -> list[Item]:
    """Returns the entries that wait for review, that were set aside, or that were retired."""
    whose = "AND t.owner = :owner" if owner else ""
    rows = db.all(
        f"""{_ENTRIES} WHERE {_CONDITIONS[state]} AND e.strategy IN :strategies AND e.namespace = :namespace {whose}
        ORDER BY e.number""",
        strategies=strategies,
        namespace=namespace,
        owner=owner,
    )
    return list(map(_item_of, rows))


def approve(db: Connection, given: str) -> None:
    namespace, row, entry = locked_entry(db, given)
    if entry.state not in (PENDING, READY):
        raise ConfigError(f"{given} does not wait for review: it is {entry.state}.")
    if _item_of(entry).id != given:
        raise ConfigError(f"The text of {given} has changed since it was listed. List the items again, and read it.")
    if entry.retired_by:
        votes.overrule(db, namespace.id, entry.retired_by)
    elif entry.state == PENDING:
        sharing.approve(db, namespace, row, entry)


def ask(database: Database, reviewer: Reviewer, strategies: Sequence[str], **only: str | None) -> None:
    """Puts to the function each pending entry that none has judged. `only` may name a `trial` or a `namespace`."""
    conditions = "".join(f" AND e.{column} = :{column}" for column, value in only.items() if value)
    unjudged = f"{_CONDITIONS[PENDING]} AND e.was_judged = 0"
    with database.reading() as db:
        sql = f"SELECT e.trial, e.strategy FROM memory_entries e WHERE {unjudged}{conditions} ORDER BY e.number"
        keys = [row._asdict() for row in db.all(sql, **only) if row.strategy in strategies]
    for key in keys:
        with database.reading() as db:
            entry = db.first(f"{_ENTRIES} WHERE {unjudged} AND e.trial = :trial AND e.strategy = :strategy", **key)
        if entry is None:
            continue
        if (is_approved := _answer_of(reviewer, item := _item_of(entry))) is None:
            return
        with contextlib.suppress(ConfigError), database.writing() as db:  # It may be gone by now.
            namespace, row, entry = locked_entry(db, item.id)
            if entry.state == PENDING and not entry.retired_by and _item_of(entry) == item:
                db.run("UPDATE memory_entries SET was_judged = 1 WHERE trial = :trial AND strategy = :strategy", **key)
                if is_approved:
                    sharing.approve(db, namespace, row, entry)


def locked_entry(db: Connection, given: str) -> tuple[Namespace, Any, Any]:
    """Returns an entry's namespace, locked, its trial's row and its own."""
    trial, strategy = parts_of_entry_id(encodable(given)) or ("", "")
    found = locked_trial(db, trial)
    entry = db.first(f"{_ENTRIES} WHERE e.trial = :trial AND e.strategy = :name", trial=trial, name=strategy)
    if not found or not entry:
        raise UnknownId(given)
    return *found, entry


def _answer_of(reviewer: Reviewer, item: Item) -> bool | None:
    """Returns `None` if the function gave no answer. The request that it was called in must not fail for that."""
    try:
        answer = wait_for(reviewer(item))
        if isinstance(answer, bool | np.bool_):
            return bool(answer)
        fault = f"returned {type(answer).__name__}, and not True or False"
    except Exception as error:  # noqa: BLE001
        fault = f"raised {error!r:.200}"
    message = f"The review function {fault}. The item stays pending, and the next write_notes asks again."
    warnings.warn(redact(message), ReflexionWarning, stacklevel=1)
    return None


def _item_of(entry: Any) -> Item:
    if entry.state == SET_ASIDE:
        text = json.loads(entry.error) or _ERROR_ERASED
    elif entry.strategy != WITHOUT_NOTES:
        text = json.loads(entry.note)
    else:
        trial = trial_in(entry)
        comment = trial.verdict.feedback if trial.verdict and trial.passed else ""  # which a transcript leaves out
        text = f"{trial.transcript}\nComment: {comment}" if comment else trial.transcript
    return Item(entry_id(entry.trial, entry.strategy, text), text, (entry.trial,))
