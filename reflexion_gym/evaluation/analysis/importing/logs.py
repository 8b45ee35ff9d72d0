"""Telling what kind of file holds the outcomes, and reading tau-bench's logs."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from reflexion_gym.core.errors import DataError, ReflexionError
from reflexion_gym.evaluation.analysis.importing.chats import CHATS, chat_outcomes
from reflexion_gym.evaluation.analysis.importing.inspect_logs import inspect_outcomes, read_eval_file
from reflexion_gym.evaluation.analysis.importing.sources import (
    FULL_MARKS,
    ImportedOutcome,
    arm_of,
    score_from_0_to_1,
    table_outcomes,
)
from reflexion_gym.evaluation.analysis.importing.transcripts import is_atif, transcript_of
from reflexion_gym.plumbing.files.columns import Row
from reflexion_gym.plumbing.files.json_rows import json_rows
from reflexion_gym.plumbing.files.rows import MAX_BYTES, read_rows
from reflexion_gym.plumbing.files.text import text_chunks

Kind = Literal["eval", "inspect", "tau-bench", "chats", "atif", "table", "other"]

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")


def kind_of(path: Path) -> Kind:
    return _kind_and_first_record(path)[0]


def _kind_and_first_record(path: Path) -> tuple[Kind, Row]:
    """Returns the kind of file, and its first record, so that a large log of Inspect is parsed only once."""
    suffix = Path(path.name.removesuffix(".gz")).suffix.lower()
    if suffix not in JSON_SUFFIXES:
        return "eval" if suffix == ".eval" else "table", Row()
    first = next(json_rows(path, text_chunks(path, max_bytes=MAX_BYTES, chunk_bytes=1 << 26)), Row())
    return _kind_of_json(path, first), first


def _kind_of_json(path: Path, first: Row) -> Kind:
    if isinstance(first.get("eval"), dict) and "status" in first:
        return "inspect"
    if "traj" in first and "reward" in first:
        return "tau-bench"
    if is_atif(first):
        return "atif"
    first = next(read_rows(path), Row())
    if any(name in first for name in CHATS) and "trial" not in first:
        return "chats"
    return "table" if "success" in first or ("score" in first and "arm" in first) else "other"


def outcomes_in(path: Path, scorer: str | None) -> Iterator[ImportedOutcome]:
    kind, first = _kind_and_first_record(path)
    if kind == "atif":
        raise DataError(
            f"{path} is an ATIF trajectory, which has no outcome. Import a table with the columns arm, task_id, trial, "
            "success and transcript, and put this file's name in the last."
        )
    if kind in ("eval", "inspect"):
        try:
            yield from inspect_outcomes(path, read_eval_file(path) if kind == "eval" else first, scorer)
        except (LookupError, TypeError, AttributeError) as error:
            if isinstance(error, ReflexionError):
                raise
            raise DataError(f"{path} is a log of Inspect that is damaged ({error!r:.60}). Write it again.") from None
    else:
        yield from {"tau-bench": _tau_bench_outcomes, "chats": chat_outcomes}.get(kind, table_outcomes)(path)


def _tau_bench_outcomes(path: Path) -> Iterator[ImportedOutcome]:
    """Reads tau-bench's log. What it calls a `trial` is a repeat, and a crash, which it rewards with 0, is an error."""
    for row in read_rows(path):
        score, info = score_from_0_to_1(row, "reward"), row.get("info")
        yield ImportedOutcome(
            row.place,
            arm_of(path),
            row.text("task_id").strip(),
            row.text("trial").strip(),
            trial=1,
            success=score >= FULL_MARKS,
            score=score,
            error=str(info.get("error") or "") if isinstance(info, dict) else "",
            transcript=transcript_of(row["traj"] or [], row.place),
        )
