"""What a real model writes with each version of the general reflection prompt, after the same failed trials.

python -m benchmarks.reflection_notes DATA --base-url http://127.0.0.1:8089/v1 --out runs/notes

The comparison that decides is the number of faulty notes in both domains together, version 2 against version 1.
A note is faulty if it has a line of the game, or has a misspelling or a large number that the trial does not
show. Prompts are tuned only with --pilot, which takes other tasks.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import json
import re
import sqlite3
import tempfile
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from reflexion_gym import FunctionEnv, LLMReflector, Model, Trial, evaluate
from reflexion_gym.core.prompt_versions import using_prompt_version
from reflexion_gym.plumbing.files.archives import unpack

VERSIONS = (1, 2)
GAME_LINE = re.compile(r"\b(?:Action|Observation|Thought)\W{0,2}:|^> ", re.MULTILINE)
NUMBER = re.compile(r"\d{3,}")  # Smaller ones name the things of a household.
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
    return {
        "alfworld": {
            "env": "alfworld",
            "env_args": {"data": games, "split": "seen" if pilot else "unseen", "max_steps": 4},
            "limit": 3 if pilot else 8,
        },
        "geoquery": {
            "env": geoquery,
            "env_args": {"folder": data / "geoquery", "part": "train" if pilot else "test"},
            "limit": 6 if pilot else 16,
        },
    }


def notes_on(trial: Trial, model: Model) -> dict[int, str]:
    """Returns the note of each version."""
    notes = {}
    for version in VERSIONS:
        with using_prompt_version(version):
            notes[version] = LLMReflector(model)(trial)
    return notes


def faults_of(note: str, trial: Trial) -> set[str]:
    shown = f"{trial.instructions}\n{trial.transcript}"
    found = {
        "game lines": GAME_LINE.search(note),
        "a made-up misspelling": SPELLING.search(note) and not SPELLING.search(shown),
        "a made-up number": set(NUMBER.findall(note)) - set(NUMBER.findall(shown)),
    }
    return {fault for fault, is_there in found.items() if is_there}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="openai:smollm3")
    parser.add_argument("--base-url")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--pilot", action="store_true")
    given = parser.parse_args()
    model = Model(given.model, base_url=given.base_url, max_tokens=160, timeout=1200)
    common: dict[str, Any] = {"model": model, "arms": ["retry"], "max_trials": 1, "shuffle": True, "progress": False}
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(4) as pool:
        games = unpack(given.data / "alfworld" / "games-move.tar.xz", Path(folder, "games"))
        for name, own in domains(given.data, games, pilot=given.pilot).items():
            run = evaluate(**own, **common, workers=4, out=given.out / name)
            failures = [trial for trial in run.trials if not trial.success]
            # A trial's notes follow each other, so that the server can reuse what their prompts share.
            notes = list(pool.map(functools.partial(notes_on, model=model), failures))
            (given.out / f"{name}-notes.json").write_text(json.dumps(notes, indent=1))
            for version in VERSIONS:
                faults = [faults_of(each[version], trial) for trial, each in zip(failures, notes, strict=True)]
                kinds = dict(Counter(fault for each in faults for fault in each))
                print(
                    f"{name}, version {version}: {sum(map(bool, faults))} of {len(faults)} faulty {kinds}", flush=True
                )


if __name__ == "__main__":
    main()
