"""Striking deleted text out of the trials that stay, and only where it is a copy."""

from __future__ import annotations

import functools
import json
import operator
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from reflexion_gym.core.trial import MemoryItem, Recall
from reflexion_gym.memory.copies import Passages, said_by_others, said_by_the_agent
from reflexion_gym.memory.database import Connection
from reflexion_gym.memory.rows import recalls_as_json, recalls_in, trials_in_order

_NOTHING = Passages(())


class Deleted(NamedTuple):
    """What a deletion takes away. `sources` are the trials whose items may hold it, and `owners` wrote it."""

    passages: Passages
    addresses: Passages  # of e-mail, which the owners gave
    sources: Collection[str]
    owners: Collection[str]
    was_shared: bool  # If not, no other user can have a copy.
    teachers: Collection[str] = ()  # trials that lose only their lesson, and keep the feedback that led to it


class Changed(NamedTuple):
    """The rows of the trials that lost text of their answer, and the ids of all that lost any."""

    answers: list[Any]
    ids: set[str]


def scrub(db: Connection, namespace: str, deleted: Deleted, deletion: int) -> Changed:
    """Takes the deleted text out of each trial's record of its memory, and out of what it copied from there."""
    scrubber, changed = _Scrubber(deleted), Changed([], set())
    for row in _within_reach(db, namespace, deleted):
        before = {name: getattr(row, name) for name in ("body", "verdict", "earlier_feedback", "recalls")}
        if (after := scrubber.clean(row)) == before:
            continue
        db.run(
            """UPDATE memory_trials SET body = :body, verdict = :verdict, earlier_feedback = :earlier_feedback,
            recalls = :recalls, scrubbed = :deletion WHERE id = :id""",
            **after,
            deletion=deletion,
            id=row.id,
        )
        if after["body"] != row.body:
            changed.answers.append(row)
        if after["body"] != row.body or after["verdict"] != row.verdict:
            changed.ids.add(row.id)
    return changed


def text_shown_to(row: Any) -> str | None:
    """Returns all that a trial may have copied from, or `None` if a deletion of format 1 has cleared that."""
    if row.scrubbed and row.recalls == "[]":
        return None
    return "\n".join(item.text for recall in recalls_in(row.recalls) for item in _items_of(recall))


def what_was_copied(recalls: Sequence[Recall], body: str) -> Recall:
    """Stands in for a record of memory that has to go. It holds only what the trial's answer still has of it.

    A later deletion needs that, to tell the trial's copies from its own words. No strategy is shown it.
    """
    shown, said = [item.text for each in recalls for item in _items_of(each)], said_by_the_agent(body)
    copied = Passages.of(shown).found_in("\n".join(said)) | Passages.of(said).found_in("\n".join(shown))
    return Recall("", "", "", (MemoryItem(copied.as_text(), ()),) if copied else ())


def _within_reach(db: Connection, namespace: str, deleted: Deleted) -> Iterator[Any]:
    for owner in [None] if deleted.was_shared else deleted.owners:
        yield from trials_in_order(db, namespace, owner)


class _Scrubber:
    """Goes through the trials in their order, since a copy may be copied again."""

    def __init__(self, deleted: Deleted) -> None:
        self._deleted = deleted
        self._tainted = set(deleted.sources)
        self._heard_by: dict[str, Passages] = {}  # by trial and by owner: what their own user or tools said
        self._found_in = functools.lru_cache(1000)(deleted.passages.found_in)  # Many trials were shown the same.

    def clean(self, row: Any) -> dict[str, Any]:
        """Returns the columns of the trial that hold text, as they are to be."""
        recalls = recalls_in(row.recalls)
        copied = self._may_have_copied(row, recalls)
        body = copied.out_of_trial(row.body) if copied else row.body
        heard = self._found_in("\n".join(said_by_others(body, None)))
        # Its user saw the answer and not the memory. So other words that both wrote are this user's own.
        quoted = copied.found_in("\n".join(said_by_the_agent(row.body))) if body != row.body else _NOTHING
        is_a_teacher = row.id in self._deleted.teachers
        personal = copied.identifiers() if row.owner in self._deleted.owners and not is_a_teacher else _NOTHING
        foreign = (quoted | personal | self._deleted.addresses) - heard
        verdict = _verdict_without(foreign, row.verdict)
        earlier = list(map(foreign.out_of, json.loads(row.earlier_feedback)))
        heard |= self._found_in("\n".join([json.loads(verdict)["feedback"] if verdict else "", *earlier]))
        if heard and not is_a_teacher:
            self._heard_by[row.id] = heard
            self._heard_by[row.owner] = heard | self._heard_by.get(row.owner, _NOTHING)
        if body != row.body or verdict != row.verdict:
            self._tainted.add(row.id)
        kept = [recall for recall in recalls if self._is_untouched(recall)]
        if gone := [recall for recall in recalls if not self._is_untouched(recall)]:
            kept += [*map(self._untouched_items_of, gone), what_was_copied(gone, body)]
        return {
            "body": body,
            "verdict": verdict,
            "earlier_feedback": json.dumps(earlier),
            "recalls": recalls_as_json(kept) if gone else row.recalls,
        }

    def _may_have_copied(self, row: Any, recalls: Sequence[Recall]) -> Passages:
        items = [item for recall in recalls for item in _items_of(recall)]
        is_the_same_user = row.owner in self._deleted.owners
        if text_shown_to(row) is None or (is_the_same_user and any(map(self._is_tainted, items))):
            shown = self._deleted.passages
        else:
            shown = functools.reduce(operator.or_, (self._found_in(item.text) for item in items), _NOTHING)
        for source in {origin for item in items for origin in item.origins} if shown else ():
            shown -= self._heard_by.get(source, _NOTHING)
        return shown if is_the_same_user else shown - self._heard_by.get(row.owner, _NOTHING)

    def _is_tainted(self, item: MemoryItem) -> bool:
        """A memory that does not name its origins may have come from any trial."""
        return not item.origins or not self._tainted.isdisjoint(item.origins)

    def _is_untouched(self, recall: Recall) -> bool:
        if self._found_in(recall.memory) or self._found_in(recall.note):
            return False
        if not recall.strategy:  # It is what an earlier deletion left, and has only words of the trial's answer.
            return not any(self._found_in(item.text) for item in recall.items)
        return not any(map(self._is_tainted, _items_of(recall)))

    def _untouched_items_of(self, recall: Recall) -> Recall:
        kept = tuple(item for item in recall.items if not self._is_tainted(item) and self._is_clean(item))
        return replace(recall, note="", memory="\n\n".join(item.text for item in kept), items=kept)

    def _is_clean(self, item: MemoryItem) -> bool:
        found = self._found_in(item.text)
        for origin in item.origins:
            found -= self._heard_by.get(origin, _NOTHING)
        return not found


def _items_of(recall: Recall) -> Sequence[MemoryItem]:
    text = "\n".join(filter(None, (recall.memory, recall.note)))
    return recall.items or ([MemoryItem(text, ())] if text else [])


def _verdict_without(passages: Passages, verdict: str | None) -> str | None:
    if not verdict or not passages:
        return verdict
    fields = json.loads(verdict)
    return json.dumps(fields | {"feedback": passages.out_of(fields["feedback"])})
