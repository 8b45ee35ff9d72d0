"""The examples' flags, and the script that stands in for a model when they are given none."""

import argparse
import csv
from collections.abc import Sequence
from pathlib import Path

from reflexion_gym import Model, ScriptedModel

_HINT = "When a question asks for dollars, divide cents by 100.0."


def arguments(description: str | None, out: str) -> tuple[Model, argparse.Namespace]:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", help="such as openai:NAME; without it, a script answers")
    parser.add_argument("--base-url")
    parser.add_argument("--limit", type=int, default=12, help="how many tasks")
    parser.add_argument("--out", type=Path, default=Path("runs", out))
    given = parser.parse_args()
    if given.model:
        return Model(given.model, base_url=given.base_url, max_tokens=300), given
    print("A script stands in for the model. That shows the plumbing, and says nothing about reflection.\n")
    given.out = given.out.with_name(f"{given.out.name}-scripted")
    return Model(ScriptedModel(_reply)), given


def _reply(messages: Sequence[dict[str, str]]) -> str:
    """It knows every query, but forgets to convert cents unless a note tells it to."""
    if messages[0]["role"] == "user":  # a reflector
        return _HINT
    with open(Path(__file__).with_name("sql_tasks.csv")) as file:
        sql = next(row["gold_sql"] for row in csv.DictReader(file) if row["question"] in messages[1]["content"])
    if "TRY:" in messages[0]["content"] and len(messages) == 2:
        return "TRY: SELECT * FROM orders LIMIT 1"
    return "Action: " + (sql if _HINT in messages[1]["content"] else sql.replace(" / 100.0", ""))
