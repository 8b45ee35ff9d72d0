"""The options of a multiple-choice row, and which of them an answer picks."""

from __future__ import annotations

import contextlib
import re
import string
from collections.abc import Iterable, Sequence
from typing import Any

from reflexion_gym.core.errors import DataError
from reflexion_gym.plumbing.files.columns import Row
from reflexion_gym.plumbing.files.fields import structured

LETTERS = string.ascii_uppercase
_COLUMNS = ("choices", "options", "endings", "answer_choices")
_LETTERED = re.compile(r"(?:^|(?<=[\s,;]))\(?([A-Za-z]) ?[).:] ?")
_PICK = re.compile(r"(?:(?i:option|choice|answer):? )?\(?([A-Za-z])(?:\)?\.?\Z|[).:] *(.+))", re.DOTALL)


def options_of(row: Row) -> list[str]:
    """Returns the texts of the row's options in order, or none if it has none."""
    given = next((row[name] for name in _COLUMNS if row.get(name) not in (None, "", [])), None)
    if given is None:
        return _from_columns(row)
    with contextlib.suppress(ValueError, SyntaxError):
        given = structured(given)
    if isinstance(given, dict):
        given = given.get("text", list(given.values()))
    options = _split(given) if isinstance(given, str) else [_text_of(each) for each in _listed(given)]
    if not 2 <= len(options) <= len(LETTERS):
        raise DataError(f'{row.place}: its options are no list of 2 to 26. Give a list, or write "A) ... B) ...".')
    return _without_letters(options)


def listed_options(options: Sequence[str]) -> str:
    return "\n".join(f"{letter}. {option}" for letter, option in zip(LETTERS, options, strict=False))


def first_position(answers: Iterable[tuple[Any, Sequence[str]]]) -> int | None:
    """Returns whether a file's answers number the options from 0 or from 1, or `None` if they are not positions.

    It takes all rows, because one row cannot show this: its options may be numbers themselves.
    """
    numbered = [(str(answer).strip(), options) for answer, options in answers if str(answer).strip().isdecimal()]
    positions = [(int(answer), len(options)) for answer, options in numbered]
    if any(position > count for position, count in positions) and all(answer in own for answer, own in numbered):
        return None
    from_one = any(position == count for position, count in positions) and all(position for position, _ in positions)
    return 1 if from_one else 0


def right_option(row: Row, answer: Any, options: Sequence[str], first: int | None) -> int:
    """Returns the position of the row's right option. Its answer is a label, a letter, a position or the text."""
    text = str(answer).strip()
    labels = row["choices"].get("label", ()) if isinstance(row.get("choices"), dict) else ()
    if text in labels:
        return list(labels).index(text)
    position = int(text) - first if first is not None and text.isdecimal() else picked_option(text, options)
    if position is None or not 0 <= position < len(options):
        raise DataError(f"{row.place}: its answer {text!r:.40} is none of its {len(options)} options. Correct it.")
    return position


def picked_option(answer: str, options: Sequence[str]) -> int | None:
    """Returns the position of the option that an answer names by its letter, by its text, or by both."""
    answer = answer.strip(" \t\n*$`")
    texts = [_plain(option) for option in options]
    by_text = texts.index(_plain(answer)) if _plain(answer) in texts else None
    pick = _PICK.fullmatch(answer)
    if pick is None or (pick[2] and by_text is not None):  # as for the option "E. coli"
        return by_text
    position = LETTERS.index(pick[1].upper())
    if position >= len(options):
        return by_text
    names_another = (
        pick[2] and _plain(pick[2]) != texts[position] and (_plain(pick[2]) in texts or _LETTERED.search(pick[2]))
    )
    return None if names_another else position


def _from_columns(row: Row) -> list[str]:
    for pattern in ("{}", "option_{}", "choice_{}"):
        options = []
        for letter in LETTERS:
            if str(row.get(pattern.format(letter), "") or "").strip() == "" and row.get(pattern.format(letter)) != 0:
                break
            options.append(str(row[pattern.format(letter)]))
        if len(options) > 2:
            return options
    return []


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) else []


def _text_of(option: Any) -> str:
    return str(option.get("text", option.get("value", option)) if isinstance(option, dict) else option).strip()


def _split(text: str) -> list[str]:
    """Returns the options of "A) ... B) ...", or else the lines."""
    marks: list[re.Match[str]] = []
    for mark in _LETTERED.finditer(text):
        if mark[1].upper() == LETTERS[len(marks) % len(LETTERS)]:
            marks.append(mark)
    if len(marks) < 2:
        return [line.strip() for line in text.splitlines() if line.strip()]
    ends = [*(mark.start() for mark in marks[1:]), len(text)]
    return [text[mark.end() : end].strip(" \n,;") for mark, end in zip(marks, ends, strict=True)]


def _without_letters(options: list[str]) -> list[str]:
    marks = [_LETTERED.match(option) for option in options]
    if all(mark and mark[1].upper() == letter for mark, letter in zip(marks, LETTERS, strict=False)):
        return [_LETTERED.sub("", option, count=1) for option in options]
    return options


def _plain(text: str) -> str:
    return " ".join(text.casefold().split()).removesuffix(".")
