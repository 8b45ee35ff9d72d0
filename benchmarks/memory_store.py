"""How long `MemoryStore.recall` takes as a store grows, in a running process and in a new one.

python -m benchmarks.memory_store BANKING77 [--mem0]

The tasks are Banking77's messages. With `--mem0`, the package mem0ai searches the same records.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import multiprocessing
import os
import random
import sqlite3
import statistics
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from reflexion_gym import MemoryStore, Step, Trial, Verdict
from reflexion_gym.core.trial_json import as_object
from reflexion_gym.memory import terms
from reflexion_gym.memory.rows import DEFAULT_NAMESPACE, body_of, namespace_id
from reflexion_gym.memory.schema import ALL_READ, EVERYONE, OWNER_READS, PENDING, READY, WITHOUT_NOTES
from reflexion_gym.plumbing.files.rows import read_rows

SIZES, MEM0_SIZES = (1000, 100_000), (1000, 10_000)
QUERIES = 100
_DIMENSIONS = 384


def tasks(messages: list[str], start: int, end: int) -> Iterator[tuple[int, str]]:
    return ((number, f"{messages[number % len(messages)]} (ticket {number})") for number in range(start, end))


class Setting(NamedTuple):
    """Who asks, what share of their requests fail, and whether they need approval to read each other."""

    users: int
    failures: float
    review: bool = True

    def __str__(self) -> str:
        return f"{self.users:,} users, {self.failures:.0%} failures, review={self.review}"


SETTINGS = (
    *(Setting(users, failures) for users in (1, 10_000) for failures in (0.33, 0.99, 1)),
    Setting(10_000, 0.33, review=False),
)


def fill(path: Path, messages: list[str], size: int, setting: Setting) -> None:
    """Writes the rows that `record`, `feedback` and `write_notes` would, in bulk. Every 50th note is a change.

    It leaves out the votes, which no recall reads.
    """
    store, key = MemoryStore(path, review=setting.review), namespace_id(DEFAULT_NAMESPACE)
    template = json.loads(body_of(Trial("task", 1, "", "", steps=(Step("An answer.", "An answer.", ""),))))
    verdicts = [json.dumps(as_object(Verdict(passed))) for passed in (False, True)]
    state, readers = (PENDING, OWNER_READS) if setting.review else (READY, ALL_READ)
    trials, entries, words = [], [], list[tuple[int, int]]()
    for position, task in tasks(messages, 0, size):
        number, trial_id, owner = position + 1, f"t{position}", str(store._named(f"u{position % setting.users}"))
        passed, audience = random.Random(position).random() >= setting.failures, owner if setting.review else EVERYONE
        body = json.dumps(template | {"id": trial_id, "observation": task})
        trials.append(
            (trial_id, key, number, trial_id, owner, readers, terms.twin_of(body), passed, verdicts[passed], body)
        )
        lesson, is_a_change = divmod(position // setting.users if setting.review else position, 50)
        note = (f"- Lesson {lesson - 15}.\n" if lesson >= 15 else "") + f"+ Lesson {lesson}."
        for strategy, text in ((WITHOUT_NOTES, ""), ("playbook", "" if is_a_change else note)):
            entries.append((trial_id, strategy, key, number, number, state, audience, json.dumps(text)))
        words += ((term, number) for term in terms.terms_of(terms.Index(key, audience, passed), task))
    store.close()
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("PRAGMA cache_size = -400000")
        connection.executemany(
            """INSERT INTO memory_trials (id, namespace, number, chain, owner, readers, twin, passed, verdict, body,
            task, created, needs_review, held_out, noted_by, recalls)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, '', 0, 0, 0, '{}', '[]')""",
            trials,
        )
        connection.executemany(
            """INSERT INTO memory_entries (trial, strategy, namespace, number, place, state, audience, note)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?)""",
            entries,
        )
        connection.executemany("INSERT INTO memory_terms VALUES (?, ?)", sorted(words))
        connection.execute("INSERT OR REPLACE INTO memory_namespaces (id, counter) VALUES (?, ?)", (key, size))


def milliseconds(work: Callable[[], object]) -> float:
    """Returns processor time, which other programs on the machine disturb less."""
    start = time.process_time()
    work()
    return 1000 * (time.process_time() - start)


def first_recall(path: Path, strategy: str, query: str) -> float:
    """Returns the time to open the store and recall once."""
    return milliseconds(lambda: MemoryStore(path, strategy=strategy).recall(query, user="u0"))


def measure(paths: list[Path], strategy: str, queries: list[str], setting: Setting) -> dict[str, list[float]]:
    """Returns each store's median time of a recall, for users who have trials. The stores take turns."""
    stores = [MemoryStore(path, strategy=strategy) for path in paths]
    asks = [
        [partial(store.recall, query, user=f"u{place % setting.users}") for store in stores]
        for place, query in enumerate(queries)
    ]
    found = [[ask().text for ask in in_each] for in_each in asks]  # The first after a bulk load reads each note once.
    assert all(in_each[-1] for in_each in found) or (strategy == "examples" and setting.failures > 0.5)
    times = [list(map(milliseconds, in_each)) for in_each in asks]
    firsts = []
    for path, store in zip(paths, stores, strict=True):
        store.close()
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            firsts.append(process.submit(first_recall, path, strategy, queries[0]).result())
    return {"recall": list(map(statistics.median, zip(*times, strict=True))), "a new process's first": firsts}


class HashedWords:
    """Stands in for Mem0's embedding model, so that only its own search is timed."""

    def embed(self, text: str, *action: object) -> list[float]:
        vector = [0.0] * _DIMENSIONS
        for word in text.lower().split():
            vector[zlib.crc32(word.encode()) % _DIMENSIONS] += 1
        return vector


def measure_mem0(folder: Path, messages: list[str], queries: list[str], sizes: tuple[int, ...]) -> None:
    os.environ |= {"MEM0_TELEMETRY": "False", "MEM0_DIR": str(folder), "OPENAI_API_KEY": "unused"}
    from mem0 import Memory

    vectors = {"provider": "qdrant", "config": {"path": str(folder / "qdrant"), "embedding_model_dims": _DIMENSIONS}}
    memory: Any = Memory.from_config({"vector_store": vectors, "history_db_path": str(folder / "history.db")})
    memory.embedding_model = HashedWords()
    for start, size in zip((0, *sizes), sizes, strict=False):
        for _, task in tasks(messages, start, size):
            memory.add(task, user_id="0", infer=False)
        times = [milliseconds(lambda q=q: memory.search(q, filters={"user_id": "0"}, top_k=3)) for q in queries[:20]]  # type: ignore[misc]
        print(f"Mem0, 1 namespace, {size:,} records: a search takes {statistics.median(times):.1f} ms", flush=True)


def compare_sizes(folder: Path, messages: list[str], queries: list[str], setting: Setting) -> None:
    paths = [folder / f"{size}.db" for size in SIZES]
    for path, size in zip(paths, SIZES, strict=True):
        fill(path, messages, size, setting)
    for strategy in ("examples", "playbook"):
        for name, times in measure(paths, strategy, queries, setting).items():
            shown = ", ".join(f"{each:.1f}" for each in times)
            print(f"{strategy}, {setting}, {name}: {shown} ms, {times[-1] / times[0]:.2f} times", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--mem0", action="store_true", help="up to 10,000 records, as it adds them slowly")
    given = parser.parse_args()
    messages = [row.text("text") for row in read_rows(given.folder / "train.csv")]
    random.Random(0).shuffle(messages)
    queries, messages = messages[:QUERIES], messages[QUERIES:]
    with tempfile.TemporaryDirectory() as folder:
        for setting in SETTINGS:
            with tempfile.TemporaryDirectory() as own_folder:
                compare_sizes(Path(own_folder), messages, queries, setting)
        if given.mem0:
            measure_mem0(Path(folder), messages, queries, MEM0_SIZES)


if __name__ == "__main__":
    main()
