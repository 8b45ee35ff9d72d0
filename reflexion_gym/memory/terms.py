"""Finding similar tasks by their words, in a time that does not grow with the store."""

from __future__ import annotations

import functools
import hashlib
import math
from collections import Counter

from reflexion_gym.memory.database import Connection
from reflexion_gym.plumbing.search.words import search_terms

_MOST_STORED = 200  # different words of one task
_MOST_ASKED = 48
_LATEST = 100  # trials with one word. Any word that tells tasks apart is rarer, or has recent ones that serve as well.


def index_rows(namespace: str, number: int, task: str) -> list[dict[str, int]]:
    return [{"term": term, "number": number} for term in _terms(namespace, task, _MOST_STORED)]


def add_to_index(db: Connection, rows: list[dict[str, int]]) -> None:
    db.run_for_each("INSERT INTO memory_terms VALUES (:term, :number) ON CONFLICT DO NOTHING", rows)


def remove_from_index(db: Connection, rows: list[dict[str, int]]) -> None:
    db.run_for_each("DELETE FROM memory_terms WHERE term = :term AND number = :number", rows)


def candidates(db: Connection, namespace: str, last_number: int, text: str) -> list[int]:
    """Returns the numbers of the trials that share words with the text. Rare words count most, and then recency."""
    terms = _terms(namespace, text, _MOST_ASKED)
    if not terms:
        return []
    found: dict[int, list[int]] = {}
    for term, number in db.all(_query_for(len(terms)), **{f"t{place}": term for place, term in enumerate(terms)}):
        found.setdefault(term, []).append(number)
    scores = Counter[int]()
    for numbers in found.values():
        among = last_number - min(numbers) + 1 if len(numbers) == _LATEST else last_number
        weight = math.log(1 + max(among, 1) / len(numbers))
        for number in numbers:
            scores[number] += weight  # type: ignore[assignment]
    return sorted(scores, key=lambda number: (scores[number], number), reverse=True)


@functools.cache
def _query_for(terms: int) -> str:
    latest = "SELECT term, number FROM memory_terms WHERE term = :t{0} ORDER BY number DESC LIMIT {1}"
    return " UNION ALL ".join(f"SELECT * FROM ({latest.format(place, _LATEST)}) AS s{place}" for place in range(terms))


def _terms(namespace: str, text: str, most: int) -> list[int]:
    """Returns hashes, so that the index holds no text and no namespace finds another's words.

    Of a long text it takes the start and the end, since a fixed preamble may fill either.
    """
    words = list(dict.fromkeys(search_terms(text)))
    kept = words if len(words) <= most else [*words[: most // 2], *words[-most // 2 :]]
    digests = (hashlib.blake2b(f"{namespace}/{word}".encode(errors="replace"), digest_size=8) for word in kept)
    return [int.from_bytes(digest.digest(), "big", signed=True) for digest in digests]
