"""`Past`: the trials that a strategy may read, and the logs that it is a view of."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, overload

from reflexion_gym.core.errors import require_count
from reflexion_gym.core.trial import Trial, blinded

if TYPE_CHECKING:
    from reflexion_gym.search.growing import GrowingIndex

_indexing = threading.Lock()


class NotedTrial:
    """A judged trial, with the notes that have been written on it so far, by strategy."""

    __slots__ = ("_views", "id", "notes", "trial")

    def __init__(self, trial: Trial, id: str = "") -> None:
        self.trial, self.id, self.notes = trial, id, dict(trial.closing_notes)
        self._views: dict[tuple[str, bool], Trial] = {}

    def take_notes_from(self, following: Trial) -> None:
        """A note is stored with the next trial on the same task, if there is one."""
        for recall in following.recalls:
            self.notes.setdefault(recall.strategy, recall.note)

    def seen_by(self, strategy: str, blind: bool) -> Trial:
        view, note = self._views.get((strategy, blind)), self.notes.get(strategy, "")
        if view is None or view.note != note:
            memory = next((recall.memory for recall in self.trial.recalls if recall.strategy == strategy), "")
            view = replace(blinded(self.trial) if blind else self.trial, note=note, memory=memory)
            self._views[strategy, blind] = view
        return view


class TrialLog:
    """It only grows, so its first so many trials can be shared between threads."""

    def __init__(self) -> None:
        self.trials: list[NotedTrial] = []
        self._index: GrowingIndex | None = None
        self._noted: dict[str, int] = {}  # by strategy: all before this position have its note

    def add_chain(self, trials: Iterable[Trial]) -> None:
        for position, trial in enumerate(trials):
            if position:
                self.trials[-1].take_notes_from(trial)
            self.trials.append(NotedTrial(trial))

    def so_far(self) -> Stretch:
        return Stretch(self, len(self.trials))

    def lacking_notes(self, strategy: str, end: int) -> list[int]:
        start = self._noted.get(strategy, 0)
        lacking = [position for position in range(start, end) if strategy not in self.trials[position].notes]
        self._noted[strategy] = lacking[0] if lacking else max(start, end)
        return lacking

    def index(self, end: int) -> GrowingIndex:
        from reflexion_gym.search.growing import GrowingIndex  # Most strategies never search.

        with _indexing:
            self._index = self._index or GrowingIndex()
            for noted in self.trials[len(self._index) : end]:
                self._index.add(noted.trial.observation)
            return self._index


class Stretch(NamedTuple):
    """The first `end` trials of a log."""

    log: TrialLog
    end: int


class Past(Sequence[Trial]):
    """The judged trials in a strategy's scope, oldest first. It reads like a tuple.

    Each has the `note` that this strategy wrote on it and the `memory` that this strategy gave it, or "".
    """

    def __init__(self, stretches: Sequence[Stretch], strategy: str, blind: bool) -> None:
        self._stretches, self._reader = stretches, (strategy, blind)

    def similar(self, text: str, count: int = 3, *, where: Callable[[Trial], object] | None = None) -> list[Trial]:
        """The `count` trials whose openings are most like the text, by BM25, the closest first.

        Of equals the latest comes first. With `where`, only the trials for which it is true are taken.
        """
        from reflexion_gym.search.growing import ranked

        count = require_count("count", count, 0)
        positions = ranked(text, [(log.index(end), end) for log, end in self._stretches])
        return list(itertools.islice(filter(where, (self[position] for position in positions)), count))

    def __len__(self) -> int:
        return sum(end for _, end in self._stretches)

    def __iter__(self) -> Iterator[Trial]:
        return (noted.seen_by(*self._reader) for log, end in self._stretches for noted in log.trials[:end])

    @overload
    def __getitem__(self, index: int) -> Trial: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Trial, ...]: ...
    def __getitem__(self, index: int | slice) -> Trial | tuple[Trial, ...]:
        if isinstance(index, slice):
            return tuple(self[position] for position in range(len(self))[index])
        position = index + len(self) * (index < 0)
        for log, end in self._stretches:
            if 0 <= position < end:
                return log.trials[position].seen_by(*self._reader)
            position -= end
        raise IndexError(f"past has {len(self)} trials, so there is no past[{index}]")

    def __repr__(self) -> str:
        return f"<Past of {len(self)} trials>"
