"""Ranking by cosine similarity, over texts that arrive one by one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np


class GrowingVectors:
    """The vectors of texts, in the order of adding.

    Args:
        embed: Returns a unit vector for each text.
    """

    def __init__(self, embed: Callable[[Sequence[str]], np.ndarray]) -> None:
        self.embed = embed
        self._rows = np.empty((0, 0), dtype=np.float32)
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def extend(self, texts: Sequence[str]) -> None:
        """Adds several texts.

        Args:
            texts: The texts, in order.
        """
        if not texts:
            return
        new = self.embed(texts)
        end = self._count + len(new)
        if end > len(self._rows):
            larger = np.empty((2 * end, new.shape[1]), dtype=np.float32)
            if self._count:
                larger[: self._count] = self._rows[: self._count]
            self._rows = larger
        self._rows[self._count : end] = new
        self._count = end

    def likeness(self, vector: np.ndarray, end: int) -> np.ndarray:
        """Returns the cosine similarity with each text, rounded so that it does not depend on `end`.

        Args:
            vector: A unit vector.
            end: How many of the first texts to consider.
        """
        return np.round(self._rows[:end].astype(float) @ vector.astype(float), 6) if end else np.empty(0)


def ranked_by_vectors(query: str, indexes: Sequence[tuple[GrowingVectors, int]]) -> Iterator[int]:
    """Yields the position of every text, the best match first. Of equal matches, the latest comes first.

    Args:
        query: The text to match.
        indexes: Each index with how many of its first texts count. Positions run through all of them in order.
    """
    if not any(end for _, end in indexes):
        return
    (vector,) = indexes[0][0].embed([query])
    scores = np.concatenate([index.likeness(vector, end) for index, end in indexes])
    yield from map(int, np.argsort(scores, kind="stable")[::-1])
