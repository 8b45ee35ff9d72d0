"""`ExamplePool`: the part of a skill that depends on the task."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from reflexion_gym.core.errors import ConfigError, require_count
from reflexion_gym.plumbing.search.vectors import GrowingVectors, ranked_by_vectors

if TYPE_CHECKING:
    from reflexion_gym.models.embeddings import EmbeddingsLike

_indexing = threading.Lock()


class Example(NamedTuple):
    """A `text` to show for tasks that are like this `opening`, and the ids of the trials that it came from."""

    opening: str
    text: str
    origins: tuple[str, ...]


class ExamplePool:
    """Examples, of which a task is shown those whose openings are most like its own, the closest last.

    Args:
        examples: Triples of an opening, the text to show, and the ids of the trials that it came from.
        count: How many are shown.
        heading: A text that stands before them.
        closing: A text that stands after them.
        by: An `Embeddings` or its `spec`, to compare meanings. By default shared words count.
    """

    def __init__(
        self,
        examples: Iterable[tuple[str, str, Iterable[str]]],
        *,
        count: int = 3,
        heading: str = "",
        closing: str = "",
        by: EmbeddingsLike | None = None,
    ) -> None:
        self.examples = tuple(Example(opening, text, tuple(origins)) for opening, text, origins in examples)
        pieces = [heading, closing, *(part for each in self.examples for part in (*each[:2], *each.origins))]
        if not all(isinstance(piece, str) for piece in pieces):
            raise ConfigError("Each example must be an opening, a text and a list of ids, all of them str.")
        self.count = require_count("count", count)
        self.heading = heading
        self.closing = closing
        self.by = by
        self._index: Any = None

    def closest(self, opening: str) -> list[Example]:
        """Returns the examples for a task, the closest first.

        Args:
            opening: The task's first observation.
        """
        return [self.examples[position] for position in itertools.islice(self._ranked(opening), self.count)]

    def _ranked(self, opening: str) -> Iterator[int]:
        from reflexion_gym.models.embeddings import as_embeddings  # A skill without a pool needs neither.
        from reflexion_gym.plumbing.search.incremental_bm25 import GrowingIndex, ranked

        with _indexing:
            if self._index is None:
                index = GrowingIndex() if self.by is None else GrowingVectors(as_embeddings(self.by))
                index.extend([example.opening for example in self.examples])
                self._index = index
        rank = ranked if self.by is None else ranked_by_vectors
        return rank(opening, [(self._index, len(self.examples))])

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_index": None}
