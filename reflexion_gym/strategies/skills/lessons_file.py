"""Reading a lessons file, the Markdown list that release 0.1 wrote, as a skill. docs/run-format.md describes it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from reflexion_gym.core.errors import DataError, require_count
from reflexion_gym.core.naming import text_hash
from reflexion_gym.strategies.skills.content import SkillContent, Source
from reflexion_gym.strategies.skills.pool import ExamplePool

FORMAT = 1
_USUAL_COUNT = 3
_HEADING = "Lessons from other tasks:"
_VERSION = re.compile(r"[# ]*lessons\W+format\W+(\d{1,9})\b", re.IGNORECASE)
_COUNT = re.compile(r"^\s*<!--\s*count:\s*(\d{1,9})\s*-->", re.IGNORECASE | re.MULTILINE)
_BULLET = r"(?:[-*+\u2022\u2013\u2014]|\d{1,4}[.)])"
_ITEM = re.compile(rf"{_BULLET}(?:\s+|\Z)(.*)")
_REMARK = re.compile(r"#|<!--.*-->\Z|-{3,}\Z")
_HIDDEN_ITEM = re.compile(rf"(?:#|<!--) ?{_BULLET}\s")
_FIELD = re.compile(rf"(?:{_BULLET}\s+)?(from|about)\s*:\s*(.*)", re.IGNORECASE)
_ORIGIN_NOTE = re.compile(r" \((fixed|not fixed)(?:, ([0-9a-f]{8}))?\)\Z", re.IGNORECASE)


class _Lesson(NamedTuple):
    """`about` holds further words by which the lesson is recalled, and is not shown."""

    text: str
    sources: tuple[Source, ...] = ()
    about: str = ""


def is_a_lessons_file(markdown: str) -> bool:
    """Returns whether the text has the title, the count or a `from:` line of such a file."""
    lines = [line.strip() for line in markdown.split("\n")]
    has_a_source = any(_FIELD.fullmatch(line) and _ORIGIN_NOTE.search(line) for line in lines)
    return has_a_source or any(map(_VERSION.match, lines)) or bool(_COUNT.search(markdown))


def read_lessons(markdown: str, path: Path) -> SkillContent:
    """Returns a skill that shows each task the few lessons that are closest to it."""
    lessons, stated = _lessons_in(markdown, path), _COUNT.search(markdown)
    # Of equally close examples a pool takes the latest, and here the first lessons are the best.
    examples = [(f"{each.text} {each.about}".strip(), f"- {each.text}", map(_id_of, each.sources)) for each in lessons]
    count = require_count(f"The count in {path}", int(stated[1])) if stated else _USUAL_COUNT
    sources = {_id_of(source): source for lesson in lessons for source in lesson.sources}
    return SkillContent("", pools=[ExamplePool(reversed(examples), count=count, heading=_HEADING)], sources=sources)


def _id_of(source: Source) -> str:
    """The file names tasks and no trials, so this stands in for a trial's id."""
    return text_hash(repr(tuple(source)))


def _lessons_in(markdown: str, path: Path) -> list[_Lesson]:
    lessons: list[_Lesson] = []
    margin = 0  # of the items' bullets
    for place, line, indent in _lines(markdown, path):
        item, field = _ITEM.fullmatch(line), _FIELD.fullmatch(line)
        nested = indent > margin + 1
        if field and (not item or (nested and (lessons or _ORIGIN_NOTE.search(line)))):
            if not lessons:
                raise DataError(f'{place}, has no lesson above it. Begin the lesson with "- ".')
            lessons[-1] = _with_field(lessons[-1], field[1].lower(), field[2])
        elif item and not (nested and lessons):
            lessons.append(_Lesson(item[1]))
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


def _lines(markdown: str, path: Path) -> Iterator[tuple[str, str, int]]:
    """Yields each line with its place and indent. Remarks are left out, and so is all of an item behind a `#`."""
    hidden_beyond = None
    for number, raw in enumerate(markdown.expandtabs(4).split("\n"), 1):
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


def _with_field(lesson: _Lesson, name: str, value: str) -> _Lesson:
    if name == "about":
        return lesson._replace(about=f"{lesson.about} {value}".strip())
    note = _ORIGIN_NOTE.search(value)
    source = Source(value, "")
    if note:
        source = Source(value[: note.start()], (note[2] or "").lower(), fixed=note[1].lower() == "fixed")
    return lesson._replace(sources=(*lesson.sources, source))
