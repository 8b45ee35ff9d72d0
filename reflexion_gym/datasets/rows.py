"""Reading JSON and JSON Lines files of records."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from reflexion_gym.core.errors import DataError
from reflexion_gym.datasets.text import read_text

MAX_BYTES = 512 << 20
_SPACE = re.compile(r"\s*")


def read_rows(path: Path) -> list[tuple[str, dict[str, Any]]]:
    """Each record with its place in the file, such as "line 3". The file is one array, or objects in a row."""
    text = read_text(path, max_bytes=MAX_BYTES)
    decoder, rows = json.JSONDecoder(), []
    start, end, line = 0, 0, 1
    while (position := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, start = line + text.count("\n", start, position), position
        try:
            value, end = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            cause = (
                error.msg if isinstance(error, json.JSONDecodeError) else "a value is too large or too deeply nested"
            )
            raise DataError(
                f"{path}, line {getattr(error, 'lineno', line)}, is not valid JSON: {cause}. "
                "Give a JSON or JSON Lines file, and check that it is whole."
            ) from None
        listed = [(f"item {number}", item) for number, item in enumerate(value, 1)] if isinstance(value, list) else None
        rows += [(f"line {line}", value)] if listed is None else listed
    for place, row in rows:
        if not isinstance(row, dict):
            raise DataError(f"{path}, {place}, is not a JSON object. Give one object per task.")
    return rows
