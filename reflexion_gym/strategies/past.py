"""`Past`: the trials that a strategy may read."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, overload

from reflexion_gym.core.errors import require_count
from reflexion_gym.core.log import LogPrefix
from reflexion_gym.core.trial import Trial
from reflexion_gym.plumbing.search.vectors import GrowingVectors, ranked_by_vectors

if TYPE_CHECKING:
    from reflexion_gym.models.embeddings import EmbeddingsLike
    from reflexion_gym.plumbing.search.incremental_bm25 import GrowingIndex

T = TypeVar("T")

_indexing = threading.Lock()


class _Folded(NamedTuple):
    """The `value` that `step` made of `start` and the first `end` trials of a log."""

    step: object
    start: object
    end: int
    value: Any


class Past(Sequence[Trial]):
    """The judged trials in a strategy's scope, oldest first. It reads like a tuple. The loop builds it.

    Each trial has the `note` that this strategy wrote on it and the `memory` that this strategy gave it, or "".

    Args:
        stretches: The parts of the log that it shows, in order.
        strategy: The name of the strategy that reads it.
        blind: Whether the trials are shown without the truth.
        stream: An id that stays the same while this past grows, and that no other past has. A strategy that keeps its
            memory in an outside service must file it under `past.stream`.
    """

    def __init__(self, stretches: Sequence[LogPrefix], strategy: str, blind: bool, stream: str = "") -> None:
        self.stream = stream
        self._prefixes = stretches
        self._strategy = strategy
        self._blind = blind

    def similar(
        self,
        text: str,
        count: int = 3,
        *,
        where: Callable[[Trial], object] | None = None,
        by: EmbeddingsLike | None = None,
    ) -> list[Trial]:
        """Returns the trials whose openings are most like a text, the closest first. Of equals the latest is first.

        Args:
            text: What to compare them with, such as `opening.observation`.
            count: The most trials to return.
            where: A function of a trial. Only those for which it is true are returned.
            by: An `Embeddings` or its `spec`, to compare meanings. By default shared words count (BM25).
        """
        from reflexion_gym.plumbing.search.incremental_bm25 import ranked  # Most strategies never search.

        count = require_count("count", count, 0)
        if by is None:
            positions = ranked(text, [(_search_index(prefix), prefix.end) for prefix in self._prefixes])
        else:
            positions = ranked_by_vectors(text, [(_vectors(prefix, by), prefix.end) for prefix in self._prefixes])
        trials = (self[position] for position in positions)
        return list(itertools.islice(filter(where, trials), count))

    def fold(self, step: Callable[[T, Trial], T], start: T) -> T:
        """Works through all trials as `functools.reduce` does, and remembers how far it came.

        So a long stream reads each trial once.

        Args:
            step: Takes the value so far and a trial, and returns the next value. It must be the same plain function
                each time, depend on its two arguments alone, and leave the value that it is given unchanged.
            start: The value before the first trial.
        """
        value = start
        for prefix in self._prefixes:
            value = self._fold_prefix(prefix, step, value)
        return value

    def _fold_prefix(self, prefix: LogPrefix, step: Callable[[T, Trial], T], start: T) -> T:
        key = ("fold", self._strategy, self._blind, getattr(step, "__qualname__", ""))
        known: _Folded | None = prefix.log.derived.get(key)
        if known is None or known.step is not step or known.end > prefix.end or not _are_equal(known.start, start):
            known = _Folded(step, start, 0, start)
        value: T = known.value
        for entry in prefix.log.entries[known.end : prefix.end]:
            value = step(value, entry.seen_by(self._strategy, self._blind))
        prefix.log.derived[key] = _Folded(step, start, prefix.end, value)
        return value

    def __len__(self) -> int:
        return sum(prefix.end for prefix in self._prefixes)

    def __iter__(self) -> Iterator[Trial]:
        for log, end in self._prefixes:
            for entry in log.entries[:end]:
                yield entry.seen_by(self._strategy, self._blind)

    @overload
    def __getitem__(self, index: int) -> Trial: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Trial, ...]: ...
    def __getitem__(self, index: int | slice) -> Trial | tuple[Trial, ...]:
        if isinstance(index, slice):
            return tuple(self[position] for position in range(len(self))[index])
        position = index + len(self) if index < 0 else index
        for log, end in self._prefixes:
            if 0 <= position < end:
                return log.entries[position].seen_by(self._strategy, self._blind)
            position -= end
        raise IndexError(f"past has {len(self)} trials, so there is no past[{index}]")

    def __repr__(self) -> str:
        return f"<Past of {len(self)} trials>"


def _are_equal(a: object, b: object) -> bool:
    try:
        return a is b or bool(a == b)
    except ValueError:  # NumPy's arrays compare cell by cell.
        return False


def _search_index(prefix: LogPrefix) -> GrowingIndex:
    """Returns the log's index of openings, which holds at least this prefix."""
    from reflexion_gym.plumbing.search.incremental_bm25 import GrowingIndex

    with _indexing:
        index: GrowingIndex = prefix.log.derived.setdefault("search index", GrowingIndex())
        for entry in prefix.log.entries[len(index) : prefix.end]:
            index.add(entry.trial.observation)
        return index


def _vectors(prefix: LogPrefix, by: EmbeddingsLike) -> GrowingVectors:
    """Returns the vectors of the log's openings, for at least this prefix."""
    from reflexion_gym.models.embeddings import as_embeddings

    embeddings = as_embeddings(by)
    key = ("vectors", embeddings.spec if isinstance(embeddings.spec, Hashable) else id(embeddings.spec))
    with _indexing:
        vectors: GrowingVectors = prefix.log.derived.setdefault(key, GrowingVectors(embeddings))
        vectors.extend([entry.trial.observation for entry in prefix.log.entries[len(vectors) : prefix.end]])
        return vectors
