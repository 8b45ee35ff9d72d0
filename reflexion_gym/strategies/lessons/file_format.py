"""The lessons file: a Markdown list that people read and edit."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from reflexion_gym.core.errors import DataError
from reflexion_gym.plumbing.files.text import read_text
from reflexion_gym.strategies.lessons.items import Lesson, Origin

FORMAT = 1
MAX_BYTES = 4 << 20
USUAL_COUNT = 3
_HEADER = f"""\
# Lessons (format {FORMAT})

<!-- Edit, reorder, delete or add items. Only an item's own text is shown to the agent. -->
"""
_VERSION = re.compile(r"[# ]*lessons\W+format\W+(\d{1,9})\b", re.IGNORECASE)
_COUNT = re.compile(r"^\s*<!--\s*count:\s*(\d{1,9})\s*-->", re.IGNORECASE | re.MULTILINE)
_BULLET = r"(?:[-*+\u2022\u2013\u2014]|\d{1,4}[.)])"
_ITEM = re.compile(rf"{_BULLET}(?:\s+|\Z)(.*)")
_REMARK = re.compile(r"#|<!--.*-->\Z|-{3,}\Z")
_HIDDEN_ITEM = re.compile(rf"(?:#|<!--) ?{_BULLET}\s")
_FIELD = re.compile(rf"(?:{_BULLET}\s+)?(from|about)\s*:\s*(.*)", re.IGNORECASE)
_ORIGIN_NOTE = re.compile(r" \((fixed|not fixed)(?:, ([0-9a-f]{8}))?\)\Z", re.IGNORECASE)


def as_text(lessons: Iterable[Lesson], count: int) -> str:
    """Returns the content of the file."""
    items = []
    for lesson in lessons:
        lines = [f"- {_one_line(lesson.text)}"]
        for origin in lesson.origins:
            outcome = "fixed" if origin.fixed else "not fixed"
            remark = f"{outcome}, {origin.digest}" if origin.digest else outcome
            lines.append(f"  - from: {_one_line(origin.task_id)} ({remark})")
        if lesson.about:
            lines.append(f"  - about: {_one_line(lesson.about)}")
        items.append("\n".join(lines) + "\n")
    shown = "" if count == USUAL_COUNT else f"<!-- count: {count} -->\n"
    return "\n".join([_HEADER + shown, *items])


def read_count(path: Path) -> int:
    """Returns how many of the file's lessons a task is shown."""
    stated = _COUNT.search(read_text(path, max_bytes=MAX_BYTES))
    return int(stated[1]) if stated else USUAL_COUNT


def read_lessons(path: Path) -> list[Lesson]:
    """Returns the lessons of a file, which a person may have edited."""
    lessons: list[Lesson] = []
    margin = 0  # of the items' bullets
    for place, line, indent in _lines(path):
        item, field = _ITEM.fullmatch(line), _FIELD.fullmatch(line)
        nested = indent > margin + 1
        if field and (not item or (nested and (lessons or _ORIGIN_NOTE.search(line)))):
            if not lessons:
                raise DataError(f'{place}, has no lesson above it. Begin the lesson with "- ".')
            lessons[-1] = _with_field(lessons[-1], field[1].lower(), field[2])
        elif item and not (nested and lessons):
            lessons.append(Lesson(item[1]))
            margin = indent
        elif lessons and indent > margin:
            lessons[-1] = lessons[-1]._replace(text=f"{lessons[-1].text} {line}".strip())
        elif lessons or line.endswith(".") or re.match(_BULLET, line):  # Only a title may stand above the items.
            raise DataError(
                f'{place}, could be a lesson or a remark. Begin it with "- " for a lesson or "#" for a remark, '
                "or indent it to continue the lesson above."
            )
    if not (lessons := [lesson for lesson in lessons if lesson.text]):
        raise DataError(f'{path} holds no lesson. Begin each on a new line with "- ".')
    return lessons


def _lines(path: Path) -> Iterator[tuple[str, str, int]]:
    """Yields each line with its place and indent. Remarks are left out, and so is all of an item behind a `#`."""
    hidden_beyond = None
    for number, raw in enumerate(read_text(path, max_bytes=MAX_BYTES).expandtabs(4).split("\n"), 1):
        line, indent = raw.strip().strip("\ufeff"), len(raw) - len(raw.lstrip())
        if (version := _VERSION.match(line)) and int(version[1]) > FORMAT:
            raise DataError(
                f"{path} has format {version[1]}, and this version reads up to {FORMAT}. Upgrade reflexion_gym."
            )
        if not line or (hidden_beyond is not None and indent > hidden_beyond):
            continue
        hidden_beyond = indent if _HIDDEN_ITEM.match(line) else None
        if not _REMARK.match(line):
            yield f"{path}, line {number}", line, indent


def _with_field(lesson: Lesson, name: str, value: str) -> Lesson:
    if name == "about":
        return lesson._replace(about=f"{lesson.about} {value}".strip())
    note = _ORIGIN_NOTE.search(value)
    origin = (
        Origin(value[: note.start()], (note[2] or "").lower(), note[1].lower() == "fixed") if note else Origin(value)
    )
    return lesson._replace(origins=(*lesson.origins, origin))


def _one_line(text: str) -> str:
    return " ".join(text.split())
