"""Finding similar tasks by their words, in a time that does not grow with the store.

Each audience has an index of the trials that passed and one of those that failed, so that no trial is crowded out by
those that a reader cannot use. Of twins, which have the same task and the same answer, an index holds only the latest.
"""

from __future__ import annotations

import functools
import hashlib
import json
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from reflexion_gym.core.naming import text_hash
from reflexion_gym.core.transcript import shortened
from reflexion_gym.memory.database import Connection
from reflexion_gym.memory.schema import EVERYONE, WITHOUT_NOTES
from reflexion_gym.memory.users import is_a_stranger
from reflexion_gym.plumbing.search.words import search_terms

MOST_CHARACTERS = 8000  # of a task, by which its likeness is measured
_MOST_STORED = 200  # different words of one task
_MOST_ASKED = 48
_LATEST = 100  # trials with one word. Any word that tells tasks apart is rarer, or has recent ones that serve as well.
_ANY_TASK = ""  # a word that every task has, by which the latest are found


class Index(NamedTuple):
    namespace: str
    audience: str
    passed: bool

    def term(self, word: str) -> int:
        """Returns a hash, so that the index holds no text and no other index finds its words."""
        text = f"{self.namespace}/{self.audience}/{self.passed:d}/{word}"
        digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest()
        return int.from_bytes(digest, "big", signed=True)


def twin_of(body: str) -> str:
    """Returns what a stored trial shares with its twins: a hash of its task, a slash, and a hash of what it did."""
    fields = json.loads(body)
    texts = fields["observation"], "\n".join(step["action"] for step in fields["steps"])
    return "/".join(text_hash(" ".join(text.lower().split())) for text in texts)


def add(db: Connection, row: Any, audience: str, *, replaces_its_twin: bool = True) -> None:
    """Lets the audience find a judged trial."""
    if is_a_stranger(audience):  # who never comes back
        return
    index = Index(row.namespace, audience, bool(row.passed))
    terms = _terms_of(index, row)
    if replaces_its_twin:
        terms.append(index.term(row.twin))
        for twin in db.all("SELECT number FROM memory_terms WHERE term = :term", term=terms[-1]):
            _remove(db, terms, twin.number)
    rows = [{"term": term, "number": row.number} for term in terms]
    db.run_for_each("INSERT INTO memory_terms VALUES (:term, :number) ON CONFLICT DO NOTHING", rows)


def remove(db: Connection, row: Any, *, passes_its_place_on: bool = True) -> None:
    """Takes out a trial whose entries are gone. The latest of its twins takes its place."""
    if row.passed is None:
        return
    for audience in (EVERYONE,) if is_a_stranger(row.owner) else (EVERYONE, row.owner):
        index = Index(row.namespace, audience, bool(row.passed))
        sql = "DELETE FROM memory_terms WHERE term = :term AND number = :number"
        stood_for_twins = db.run(sql, term=index.term(row.twin), number=row.number)
        _remove(db, _terms_of(index, row), row.number)
        if stood_for_twins and passes_its_place_on and (twin := _latest_twin(db, row, audience)):
            add(db, twin, audience)


def candidates(db: Connection, indexes: Sequence[Index], last_number: int, words: Sequence[str]) -> list[int]:
    """Returns the numbers of trials, the likeliest first. Rare words count most, and then recency."""
    word_of = {index.term(word): word for index in indexes for word in (_ANY_TASK, *words)}
    found: dict[int, list[int]] = defaultdict(list)
    for term, number in db.all(_query_for(len(word_of)), **{f"t{place}": term for place, term in enumerate(word_of)}):
        found[term].append(number)
    scores: dict[int, float] = Counter()  # type: ignore[assignment]
    for term, numbers in found.items():
        among = last_number - min(numbers) + 1 if len(numbers) == _LATEST else last_number
        weight = 0 if word_of[term] == _ANY_TASK else math.log(1 + max(among, 1) / len(numbers))
        for number in numbers:
            scores[number] += weight
    return sorted(scores, key=lambda number: (scores[number], number), reverse=True)


def terms_of(index: Index, task: str) -> list[int]:
    return [index.term(word) for word in (_ANY_TASK, *_words(task, _MOST_STORED))]


def words_to_ask(text: str) -> list[str]:
    return _words(text, _MOST_ASKED)


@functools.cache
def _query_for(terms: int) -> str:
    latest = "SELECT term, number FROM memory_terms WHERE term = :t{0} ORDER BY number DESC LIMIT {1}"
    return " UNION ALL ".join(f"SELECT * FROM ({latest.format(place, _LATEST)}) AS s{place}" for place in range(terms))


def _latest_twin(db: Connection, row: Any, audience: str) -> Any:
    return db.first(
        """SELECT t.* FROM memory_trials t CROSS JOIN memory_entries e
        WHERE t.namespace = :namespace AND t.twin = :twin AND t.passed = :passed AND t.id <> :id
        AND e.trial = t.id AND e.strategy = :strategy AND e.audience = :audience AND e.place IS NOT NULL
        ORDER BY t.number DESC LIMIT 1""",
        namespace=row.namespace,
        twin=row.twin,
        passed=row.passed,
        id=row.id,
        strategy=WITHOUT_NOTES,
        audience=audience,
    )


def _remove(db: Connection, terms: list[int], number: int) -> None:
    db.run("DELETE FROM memory_terms WHERE term IN :terms AND number = :number", terms=terms, number=number)


def _terms_of(index: Index, row: Any) -> list[int]:
    return terms_of(index, json.loads(row.body)["observation"])


def _words(text: str, most: int) -> list[str]:
    """Of a long text it takes the start and the end, since a fixed preamble may fill either."""
    words = list(dict.fromkeys(search_terms(shortened(" ".join(text.split()), MOST_CHARACTERS))))
    return words if len(words) <= most else [*words[: most // 2], *words[-most // 2 :]]
