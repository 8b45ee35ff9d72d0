"""The log of trials and notes. An episodic memory, a stream, a store and a strategy's past are all views of it."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from reflexion_gym.core.trial import Trial, blinded, changed


class Note(NamedTuple):
    """What a strategy wrote about one trial.

    A reflection is a note in the reflector's own words. A closing note was written for later tasks.
    """

    trial_id: str
    strategy: str
    text: str
    is_reflection: bool = False
    is_closing: bool = False
    unread_reply: str | None = None  # what its model wrote, if the strategy could not read that


class LoggedTrial:
    """A judged trial, with the notes that have been written on it so far, by strategy."""

    __slots__ = ("_views", "notes", "trial")

    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.notes: dict[str, Note] = {}
        self._views: dict[tuple[str, bool], Trial] = {}

    def add_note(self, note: Note) -> None:
        """Adds the note, unless its strategy has one here already."""
        self.notes.setdefault(note.strategy, note)

    def with_closing_notes(self) -> Trial:
        """Returns the trial as a user gets it, so that it can serve as another wrapper's `history`."""
        closing = {note.strategy: note.text for note in self.notes.values() if note.is_closing}
        if closing != self.trial.closing_notes:
            self.trial = replace(self.trial, closing_notes=closing)
        return self.trial

    def seen_by(self, strategy: str, blind: bool) -> Trial:
        """Returns the trial as that strategy gets it: with its own note, and its own part of the memory."""
        note = self.notes[strategy].text if strategy in self.notes else ""
        view = self._views.get((strategy, blind))
        if view is None or view.note != note:
            memory = next((recall.memory for recall in self.trial.recalls if recall.strategy == strategy), "")
            view = changed(blinded(self.trial) if blind else self.trial, note=note, memory=memory)
            self._views[strategy, blind] = view
        return view


def new_trial_id() -> str:
    return uuid.uuid4().hex


def logged(trial: Trial, parent: LoggedTrial | None) -> LoggedTrial:
    """Returns the log's form of a trial. The notes that its fields show are put back on the trials that they are on."""
    if not trial.id:  # A user made it.
        trial = replace(trial, id=new_trial_id(), parent=parent.trial.id if parent else None)
    entry = LoggedTrial(trial)
    for strategy, text in trial.closing_notes.items():
        entry.add_note(Note(trial.id, strategy, text, is_closing=True))
    if parent is not None:
        for recall in trial.recalls:
            parent.add_note(Note(parent.trial.id, recall.strategy, recall.note))
    return entry


class TrialLog:
    """Trials in the order in which they ended. It only grows, so threads can share its first so many.

    `derived` holds what readers have worked out from it, such as a search index.
    """

    def __init__(self, entries: Iterable[LoggedTrial] = ()) -> None:
        self.entries = list(entries)
        self.derived: dict[object, Any] = {}
        self._noted_until: dict[str, int] = {}  # by strategy: every trial before this position has its note

    def so_far(self) -> LogPrefix:
        return LogPrefix(self, len(self.entries))

    def positions_lacking_notes(self, strategy: str, end: int) -> list[int]:
        """Returns the positions before `end` of the trials on which the strategy has written no note."""
        start = self._noted_until.get(strategy, 0)
        lacking = [position for position in range(start, end) if strategy not in self.entries[position].notes]
        self._noted_until[strategy] = lacking[0] if lacking else max(start, end)
        return lacking

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "derived": {}}  # It may hold a user's lambda, and can be worked out again.


class LogPrefix(NamedTuple):
    """The first `end` trials of a log."""

    log: TrialLog
    end: int


def logged_chain(trials: Sequence[Trial]) -> Iterator[LoggedTrial]:
    """Yields the log's form of one task's trials, which are given in order."""
    parent = None
    for trial in trials:
        parent = logged(trial, parent)
        yield parent
