"""Documents with a BM25 index, in one folder. All of it is memory-mapped, so envs and processes share it."""

from __future__ import annotations

import array
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from reflexion_gym.plumbing.search.words import search_terms

# Anserini's defaults, which WebShop uses.
_K1, _B = 0.9, 0.4
_DOCUMENTS = "documents.jsonl"
_TERMS = "terms.json"


class SearchIndex:
    """A stored BM25 index, whose documents are numbered from 0.

    Args:
        folder: A folder that `write_index` filled.
    """

    def __init__(self, folder: Path) -> None:
        self._terms = {term: number for number, term in enumerate(json.loads((folder / _TERMS).read_bytes()))}
        self._offsets, self._weights, self._postings, self._starts = (
            np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r"))
            for name in ("offsets", "data", "indices", "indptr")
        )
        self._documents = np.memmap(folder / _DOCUMENTS, mode="r", shape=int(self._offsets[-1]) + 1)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def document(self, number: int) -> Any:
        """Returns a stored document.

        Args:
            number: The document's number.
        """
        return json.loads(self._documents[self._offsets[number] : self._offsets[number + 1]].tobytes())

    def knows(self, term: str) -> bool:
        """Returns whether any document holds a term.

        Args:
            term: A search term.
        """
        return term in self._terms

    def search(self, query: str, count: int, tie_order: np.ndarray | None = None) -> list[int]:
        """Returns the numbers of the best documents that share a term with the query.

        Args:
            query: The text to match.
            count: How many to return at most.
            tie_order: A rank for each document, which breaks ties. By default the lower number wins.
        """
        # We add up the stored weights ourselves, since importing bm25s is slow and would also start JAX.
        scores = np.zeros(len(self), dtype=np.float32)
        for number in map(self._terms.get, search_terms(query)):
            if number is not None:
                span = slice(self._starts[number], self._starts[number + 1])
                scores[self._postings[span]] += self._weights[span]
        found = np.flatnonzero(scores)
        if len(found) > count:
            found = found[scores[found] >= np.partition(scores[found], -count)[-count]]
        ties = found if tie_order is None else tie_order[found]
        return [int(number) for number in found[np.lexsort((ties, -scores[found]))[:count]]]


def write_index(folder: Path, entries: Iterable[tuple[str, Any]]) -> None:
    """Writes documents and their index.

    Args:
        folder: An empty folder.
        entries: For each document, the text to search and the JSON value to store.
    """
    import bm25s

    terms: dict[str, int] = {"": 0}  # The library needs at least one.
    offsets, corpus = array.array("q", [0]), _Corpus()
    with open(folder / _DOCUMENTS, "wb") as file:
        for text, document in entries:
            offsets.append(offsets[-1] + file.write(json.dumps(document).encode() + b"\n"))
            corpus.add(terms.setdefault(term, len(terms)) for term in search_terms(text) or [""])
        file.write(b"\n")  # An empty file cannot be mapped.
    if not len(corpus):
        corpus.add([0])
    matrix = bm25s.BM25(k1=_K1, b=_B, method="lucene").build_index_from_ids(
        list(range(len(terms))), corpus, show_progress=False
    )
    for name in ("data", "indices", "indptr"):
        np.save(folder / f"{name}.npy", matrix[name])
    np.save(folder / "offsets.npy", np.array(offsets))
    (folder / _TERMS).write_text(json.dumps(list(terms)))


class _Corpus:
    """The documents' terms, at four bytes each."""

    def __init__(self) -> None:
        self._terms, self._ends = array.array("i"), array.array("q", [0])

    def add(self, terms: Iterable[int]) -> None:
        self._terms.extend(terms)
        self._ends.append(len(self._terms))

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __iter__(self) -> Iterator[list[int]]:
        return (self._terms[start:end].tolist() for start, end in zip(self._ends, self._ends[1:], strict=False))
