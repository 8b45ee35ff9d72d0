"""What a real model writes with each version of the built-in reflection prompts, after the same failed trials.

python -m benchmarks.reflection_notes DATA --base-url http://127.0.0.1:8089/v1 --out runs/notes

The comparison that decides is the number of faulty notes in all three domains together, version 2 against version 1.
A note is faulty if it has a line of the game, or blames a spelling that the feedback does not mention. Prompts are
tuned only with --pilot, which takes other tasks.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import re
import sqlite3
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reflexion_gym import FunctionEnv, Model, Trial, evaluate
from reflexion_gym.core.transcript import format_feedback
from reflexion_gym.files.archives import unpack

VERSIONS = (1, 2)
GAME_LINE = re.compile(r"\b(?:Action|Observation|Thought)\W{0,2}:|^> ", re.MULTILINE)
SPELLING = re.compile(r"spell|typo", re.IGNORECASE)


def rows_of(database: Path, query: str) -> set[Any]:
    with contextlib.closing(sqlite3.connect(f"file:{database}?mode=ro", uri=True)) as connection:
        connection.set_progress_handler(lambda: 1, 10_000_000)  # Stops a query that would never end.
        return set(connection.execute(query))


def geoquery(folder: Path, part: str) -> FunctionEnv:
    """The model writes SQL, and learns only that it was wrong, or what SQLite said."""
    database = folder / "geography.sqlite"

    def check(row: Mapping[str, Any], answer: str) -> tuple[bool, str]:
        try:
            return rows_of(database, answer) == rows_of(database, row["gold_sql"]), ""
        except (sqlite3.Error, sqlite3.Warning) as error:
            return False, f"SQLite said: {error}"

    columns = "SELECT m.name, group_concat(c.name, ', ') FROM sqlite_master m, pragma_table_info(m.name) c GROUP BY 1"
    tables = "\n".join(f"{table}({names})" for table, names in sorted(rows_of(database, columns)))
    rows = [json.loads(line) for line in (folder / "questions.jsonl").read_text().splitlines()]
    instructions = f"Answer with one SQLite query. The tables:\n{tables}"
    return FunctionEnv(data=rows, split=part, check=check, instructions=instructions)


def domains(data: Path, games: Path, *, pilot: bool) -> dict[str, dict[str, Any]]:
    """Returns the settings of each domain's run."""
    questions = data / "hotpotqa" / ("dev500.json" if pilot else "paper100.json")
    return {
        "alfworld": {
            "env": "alfworld",
            "env_args": {"data": games, "split": "seen" if pilot else "unseen", "max_steps": 4},
            "limit": 4 if pilot else 10,
        },
        "geoquery": {
            "env": geoquery,
            "env_args": {"folder": data / "geoquery", "part": "train" if pilot else "test"},
            "limit": 8 if pilot else 16,
        },
        "hotpotqa": {
            "env": "hotpotqa",
            "env_args": {"data": questions, "context": "gold"},
            "agent": "cot",
            "limit": 12 if pilot else 24,
        },
    }


def print_counts(name: str, version: int, firsts: Mapping[str, Trial], retries: list[Trial]) -> None:
    notes = {retry.task_id: retry.reflections[-1] for retry in retries}
    imitating = {task_id for task_id, note in notes.items() if GAME_LINE.search(note)}
    blaming = {
        task_id
        for task_id, note in notes.items()
        if SPELLING.search(note) and not SPELLING.search(format_feedback(firsts[task_id]))
    }
    print(
        f"{name}, version {version}: {len(imitating | blaming)} of {len(notes)} notes are faulty "
        f"({len(imitating)} with game lines, {len(blaming)} blame a spelling), and "
        f"{sum(bool(retry.success) for retry in retries)} retries succeeded",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="openai:smollm3")
    parser.add_argument("--base-url")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--pilot", action="store_true")
    given = parser.parse_args()
    model = Model(given.model, base_url=given.base_url, max_tokens=160, timeout=1200)
    # With one cache, both versions reflect on the very same first trials.
    common = {"model": model, "arms": ["reflexion"], "max_trials": 2, "shuffle": True, "cache_dir": given.out / "cache"}
    with tempfile.TemporaryDirectory() as folder:
        games = unpack(given.data / "alfworld" / "games-move.tar.xz", Path(folder, "games"))
        for name, own in domains(given.data, games, pilot=given.pilot).items():
            for version in VERSIONS:
                out = given.out / f"{name}-{version}"
                trials = evaluate(**own, **common, prompt_version=version, out=out, workers=4, progress=False).trials
                firsts = {trial.task_id: trial for trial in trials if trial.number == 1}
                print_counts(name, version, firsts, [trial for trial in trials if trial.number == 2])


if __name__ == "__main__":
    main()
