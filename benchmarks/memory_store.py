"""How long `MemoryStore.recall` takes as a store grows, in a running process and in a new one.

python -m benchmarks.memory_store BANKING77 [--mem0]

The tasks are Banking77's messages. With `--mem0`, the package mem0ai searches the same records.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import random
import statistics
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from reflexion_gym import MemoryStore, Step, Trial, Verdict
from reflexion_gym.memory import recording
from reflexion_gym.memory.rows import in_batches, locked_trial
from reflexion_gym.plumbing.files.rows import read_rows

SIZES = (1000, 10_000, 100_000)
QUERIES, NEW_PROCESSES = 100, 5
_DIMENSIONS = 384


def tasks(messages: list[str], start: int, end: int) -> Iterator[tuple[int, str]]:
    return ((number, f"{messages[number % len(messages)]} (ticket {number})") for number in range(start, end))


def fill(store: MemoryStore, messages: list[str], start: int, end: int, namespaces: int) -> None:
    """Stores judged trials with their notes, many to a transaction. Every 50th note changes the playbook."""
    for batch in in_batches(tasks(messages, start, end)):
        with store._database.writing() as db:
            for number, task in batch:
                trial = Trial("task", 1, "", task, steps=(Step("An answer.", "An answer.", ""),), id=f"t{number}")
                recording.add_trial(db, trial, (), recording.Circumstances(str(number % namespaces), {}))
                found = locked_trial(db, trial.id)
                assert found
                namespace, row = found
                recording.give_verdict(db, namespace, row, Verdict(number // namespaces % 3 != 2))
                lesson, is_a_change = number // namespaces // 50, number // namespaces % 50 == 0
                note = (f"- Lesson {lesson - 15}.\n" if lesson >= 15 else "") + f"+ Lesson {lesson}."
                db.run(
                    """INSERT INTO memory_entries (trial, strategy, namespace, number, state, place, note)
                    VALUES (:id, 'playbook', :namespace, :number, 'ready', :place, :note)""",
                    id=trial.id,
                    namespace=namespace.id,
                    number=row.number,
                    place=namespace.counter,
                    note=json.dumps(note if is_a_change else ""),
                )


def milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    assert work()
    return 1000 * (time.perf_counter() - start)


def first_recall(path: Path, strategy: str, query: str) -> float:
    """Returns the time to open the store and recall once."""
    return milliseconds(lambda: MemoryStore(path, strategy=strategy).recall(query, namespace="0").text)


def measure(path: Path, strategy: str, queries: list[str]) -> tuple[float, float, float]:
    store = MemoryStore(path, strategy=strategy)
    times = [milliseconds(lambda query=query: store.recall(query, namespace="0").text) for query in queries]  # type: ignore[misc]
    firsts = []
    for query in queries[:NEW_PROCESSES]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            firsts.append(process.submit(first_recall, path, strategy, query).result())
    return statistics.median(times), statistics.median(firsts), times[0]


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--mem0", action="store_true", help="up to 10,000 records, as it adds them slowly")
    given = parser.parse_args()
    messages = [row.text("text") for row in read_rows(given.folder / "train.csv")]
    random.Random(0).shuffle(messages)
    queries, messages = messages[:QUERIES], messages[QUERIES:]
    with tempfile.TemporaryDirectory() as folder:
        for namespaces in (1, 1000):
            path = Path(folder, f"{namespaces}.db")
            figures: dict[str, list[tuple[float, float, float]]] = {"examples": [], "playbook": []}
            for start, size in zip((0, *SIZES), SIZES, strict=False):
                fill(MemoryStore(path), messages, start, size, namespaces)
                for strategy, rows in figures.items():
                    rows.append(measure(path, strategy, queries))
            for strategy, rows in figures.items():
                for name, times in zip(
                    ("recall", "a new process's first", "once after loading"), zip(*rows, strict=True), strict=True
                ):
                    shown = ", ".join(f"{each:.1f}" for each in times)
                    print(
                        f"{strategy}, {namespaces:,} namespaces, {name}: {shown} ms, {times[-1] / times[0]:.2f} times",
                        flush=True,
                    )
        if given.mem0:
            measure_mem0(Path(folder), messages, queries, SIZES[:2])


if __name__ == "__main__":
    main()
