"""Does `learn` hand back a better text-to-SQL agent? docs/results.md has the plan and the figures.

python -m benchmarks.geoquery GEOQUERY STUDY --base-url http://127.0.0.1:8089/v1 --out runs/geoquery
python -m benchmarks.geoquery GEOQUERY figures

A study adds its outcomes to benchmarks/outcomes/geoquery.csv, from which `figures` makes every figure again.
"""

from __future__ import annotations

import argparse
import contextlib
import csv
import functools
import json
import re
import sqlite3
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from reflexion_gym import Arm, FunctionEnv, Learned, Model, Past, Strategy, Trial, learn
from reflexion_gym.core.naming import in_seeded_order
from reflexion_gym.evaluation.analysis import statistics
from reflexion_gym.strategies import Examples, Gepa, Insights

OUTCOMES = Path(__file__).with_name("outcomes") / "geoquery.csv"
STUDIES = ("solutions", "right-or-wrong", "gepa")
TRAINING_TASKS = 160
MOST_SECONDS = 3600  # for one call, as the model may be on a slow CPU
MOST_NOTE_TOKENS = 400
MOST_GEPA_TOKENS = 1200  # It writes a whole text at once, which the limit for a note cuts off.
MOST_SQL_STEPS = 2000  # thousands of SQLite's instructions
Row = Mapping[str, Any]


class Figure(NamedTuple):
    """One arm against another, on the same questions."""

    questions: int
    arm: str
    right: int
    baseline: str
    baseline_right: int
    points: str
    p_value: float


def rows_of(database: Path, sql: str) -> set[tuple[Any, ...]]:
    with contextlib.closing(
        sqlite3.connect(f"{database.resolve().as_uri()}?mode=ro&immutable=1", uri=True)
    ) as connection:
        connection.set_authorizer(lambda action, *_: sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_ATTACH else 0)
        steps = iter(range(MOST_SQL_STEPS))
        connection.set_progress_handler(lambda: next(steps, None) is None, 1000)
        return set(connection.execute(sql))


def check(database: Path, row: Row, answer: str) -> tuple[bool, str]:
    try:
        found = rows_of(database, answer)
    except (sqlite3.Error, sqlite3.Warning, ValueError) as error:
        return False, f"The query failed: {error}."
    if found == rows_of(database, row["gold_sql"]):
        return True, ""
    return False, "The query gave other rows than it should." if found else "The query gave no rows."


def solution(database: Path, row: Row) -> str:
    """Returns the data set's query in lower case and, if its rows stay the same, without its long aliases."""
    gold = re.sub(r"\( (.)", r"(\1", row["gold_sql"].lower()).replace(" )", ")").replace(" ,", ",").removesuffix(" ;")
    short = re.sub(r"\b\w+alias\d+\.| as (?!derived)\w+alias\d+", "", gold)
    return short if check(database, row, short)[0] else gold


def instructions(database: Path) -> str:
    tables = sorted(name for (name,) in rows_of(database, "SELECT name FROM sqlite_master WHERE type = 'table'"))
    lines = ["Write one SQLite query that answers the question. Reply with the query alone.", "The tables are:"]
    for table in tables:
        columns = sorted(rows_of(database, f"SELECT cid, name FROM pragma_table_info('{table}')"))
        lines.append(f"{table}({', '.join(name for _, name in columns)})")
    return "\n".join(lines)


def make_env(folder: Path, with_solutions: bool) -> FunctionEnv:
    database = folder / "geography.sqlite"
    return FunctionEnv(
        data=folder / "questions.jsonl",
        prompt="Question: {question}",
        instructions=instructions(database),
        check=functools.partial(check, database),
        solution=functools.partial(solution, database) if with_solutions else None,
    )


class SqlAgent:
    """Asks once, for the query alone. The first attempt is greedy, and a retry takes the run's temperature."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def __call__(self, observation: str, info: Row) -> str:
        messages = [{"role": "system", "content": info["instructions"]}, {"role": "user", "content": observation}]
        reply = self.model(messages, temperature=info["temperature"] or 0, max_tokens=120).text
        query = re.search(r"\b(?:select|with)\s.*?(?=;|```|\n\n|\Z)", reply, re.IGNORECASE | re.DOTALL)
        return " ".join(query[0].split()) if query else reply


class PlainRetry(Strategy):
    """Takes the place of the reflections between trials, which would cost more than all the rest of the training."""

    name = "plain-retry"
    uses_model = False

    def recall(self, opening: Trial, past: Past) -> str:
        return ""


def questions(folder: Path) -> list[Row]:
    return [json.loads(line) for line in (folder / "questions.jsonl").read_text().splitlines()]


def arms_of(study: str, out: Path) -> dict[str, Arm]:
    if study == "gepa":
        return {
            "gepa": Arm(strategy=Gepa(tokens=tokens_of_learning(out / "solutions"), attempts=10**6, solutions=True))
        }
    if study == "solutions":
        return {"examples": Arm(strategy=Examples(count=2), max_trials=1)}
    return {"insights+examples": Arm(strategy=[Insights(count=4), Examples(count=2), PlainRetry()], max_trials=2)}


def tokens_of_learning(folder: Path) -> int:
    return int(json.loads((folder / "summary.json").read_text())["paid"]["learning"]["tokens"])


def run_study(folder: Path, study: str, base_url: str, out: Path) -> Learned:
    train = [row["id"] for row in questions(folder) if row["split"] == "train"]
    most_tokens = MOST_GEPA_TOKENS if study == "gepa" else MOST_NOTE_TOKENS
    writer = Model("openai:smollm3", base_url=base_url, temperature=0, max_tokens=most_tokens, timeout=MOST_SECONDS)
    learned = learn(
        functools.partial(make_env, folder, study != "right-or-wrong"),
        agent_factory=SqlAgent,
        model=Model("openai:smollm3", base_url=base_url, timeout=MOST_SECONDS),
        models={"reflector": writer},
        arms=arms_of(study, out),
        train=in_seeded_order(train, 0)[:TRAINING_TASKS],
        batch=TRAINING_TASKS,  # Training prompts then hold no memory, which keeps them short.
        checkpoints=1,
        workers=8,
        out=out / study,
        cache_dir=out / "cache",
    )
    (learned.path / "summary.json").write_text(json.dumps(learned.summary()))
    return learned


def read_outcomes() -> list[dict[str, str]]:
    if not OUTCOMES.exists():
        return []
    with open(OUTCOMES, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def add_outcomes(folder: Path, study: str, learned: Learned) -> None:
    """Adds a column for each arm of the study's test. A row has a task's id, and none of its text."""
    assert learned.run is not None and learned.summary()["finished"] and not learned.summary()["errors"]
    known = {row["template"] for row in questions(folder) if row["split"] == "train"}
    table = {
        row["id"]: {"task": row["id"], "new_template": str(int(row["template"] not in known))}
        for row in questions(folder)
        if row["split"] == "test"
    }
    table |= {row["task"]: row for row in read_outcomes()}
    for trial in learned.run.trials:
        table[trial.task_id][f"{study}/{trial.arm}"] = str(int(bool(trial.success)))
    columns = ["task", "new_template", *sorted({name for row in table.values() for name in row if "/" in name})]
    OUTCOMES.parent.mkdir(exist_ok=True)
    with open(OUTCOMES, "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(table.values())


def figures() -> Iterator[Figure]:
    table = read_outcomes()
    pairs = [(f"{study}/{arm}", f"{study}/no-memory") for study in STUDIES for arm in ("skill", "placebo")]
    for rows in (table, [row for row in table if row["new_template"] == "1"]):
        for one, other in [*pairs, ("solutions/skill", "gepa/skill")]:
            if both := [(int(row[one]), int(row[other])) for row in rows if row.get(one) and row.get(other)]:
                gain, p_value = statistics.paired_difference([(a - b, 1) for a, b in both])
                points = f"{100 * gain.value:+.1f} [{100 * gain.low:.1f}, {100 * gain.high:.1f}]"
                yield Figure(len(both), one, sum(a for a, _ in both), other, sum(b for _, b in both), points, p_value)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("study", choices=[*STUDIES, "figures"])
    parser.add_argument("--base-url", default="http://127.0.0.1:8089/v1")
    parser.add_argument("--out", type=Path, default=Path("runs/geoquery"))
    given = parser.parse_args()
    if given.study != "figures":
        learned = run_study(given.folder, given.study, given.base_url, given.out)
        print(learned.summary())
        add_outcomes(given.folder, given.study, learned)
    for each in figures():
        print(
            f"Of {each.questions} questions: {each.arm} {each.right}, {each.baseline} {each.baseline_right}, "
            f"{each.points} points, p = {each.p_value:.2g}"
        )


if __name__ == "__main__":
    main()
