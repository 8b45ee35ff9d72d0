"""BM25 over texts that arrive one by one. bm25s would have to index all of them anew for each."""

from __future__ import annotations

import array
import bisect
import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from reflexion_gym.plumbing.search.words import search_terms

_K1, _B = 1.2, 0.75
_SORTED_FIRST = 16


class GrowingIndex:
    """A BM25 index in memory. Texts are numbered from 0, in the order of adding."""

    def __init__(self) -> None:
        self._lengths = array.array("i")
        self._postings: dict[str, tuple[array.array[int], array.array[int]]] = {}  # the texts, and how often in each

    def __len__(self) -> int:
        return len(self._lengths)

    def add(self, text: str) -> None:
        """Adds a text.

        Args:
            text: The text.
        """
        terms = search_terms(text)
        for term, count in Counter(terms).items():
            texts, counts = self._postings.setdefault(term, (array.array("i"), array.array("i")))
            counts.append(count)
            texts.append(len(self))
        self._lengths.append(len(terms))

    def extend(self, texts: Sequence[str]) -> None:
        """Adds several texts.

        Args:
            texts: The texts, in order.
        """
        for text in texts:
            self.add(text)

    def lengths(self, end: int) -> np.ndarray:
        """Returns the number of terms in each text.

        Args:
            end: How many of the first texts to consider.
        """
        return np.asarray(self._lengths[:end])

    def postings(self, term: str, end: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the numbers of the texts that hold a term, and how often each holds it.

        Args:
            term: A search term.
            end: How many of the first texts to consider.
        """
        texts, counts = self._postings.get(term, ((), ()))
        found = bisect.bisect_left(texts, end)
        return np.asarray(texts[:found], dtype=np.intp), np.asarray(counts[:found])


def ranked(query: str, indexes: Sequence[tuple[GrowingIndex, int]]) -> Iterator[int]:
    """Yields the position of every text, the best match first. Of equal matches, the latest comes first.

    Args:
        query: The text to match.
        indexes: Each index with how many of its first texts count. Positions run through all of them in order. Later
            texts have no effect, even on the weight of a word.
    """
    if not (size := sum(end for _, end in indexes)):
        return
    lengths = np.concatenate([index.lengths(end) for index, end in indexes])
    damping, scores = _K1 * (1 - _B + _B * lengths / (lengths.mean() or 1)), np.zeros(size)
    for term in dict.fromkeys(search_terms(query)):
        postings = [index.postings(term, end) for index, end in indexes]
        spread, start = sum(len(texts) for texts, _ in postings), 0
        weight = math.log(1 + (size - spread + 0.5) / (spread + 0.5))
        for (texts, counts), (_, end) in zip(postings, indexes, strict=True):
            scores[start + texts] += weight * counts / (counts + damping[start + texts])
            start += end
    # Most callers want only the first few, so the rest is sorted only when it is asked for.
    few = min(_SORTED_FIRST, size)
    is_near = scores >= np.partition(scores, -few)[-few]
    for chosen in (is_near, ~is_near):
        positions = np.flatnonzero(chosen)[::-1]
        yield from map(int, positions[np.argsort(-scores[positions], kind="stable")])
