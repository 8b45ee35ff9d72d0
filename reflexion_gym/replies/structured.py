"""JSON and `\\boxed{}` in a reply."""

from __future__ import annotations

import ast
import itertools
import json
import re
from typing import Any

from reflexion_gym.replies.python_syntax import top_level

_JSON = r"""(?:```\w*\s*|`)?(?=(?:\[\s*)?\{\s*["'])"""
_JSON_FIRST = re.compile(rf"\s*{_JSON}")
_JSON_LATER = re.compile(rf"(?:^[ \t]{{0,8}}|(?<=[.:] )){_JSON}", re.MULTILINE)
_DECODER = json.JSONDecoder(strict=False)
_MOST_PLACES = 5
_MOST_VALUES = 20
_LONGEST_LITERAL = 20_000
_BOX = "\\boxed{"
_STYLED = re.compile(r"\\(?:text(?:bf|it|rm|tt)?|math(?:rm|bf|it)|mbox)\{([^{}]*)\}")
_ESCAPED = re.compile(r"(?<!\\)\\([ %&#_$])")


def opens_with_json(text: str) -> bool:
    """Returns whether the text begins with a JSON object or a list of them, in a code fence or not.

    Args:
        text: A reply or a part of one.
    """
    return _JSON_FIRST.match(text) is not None


def is_whole_json(text: str) -> bool:
    """Returns whether the text is one JSON object or a list of them, and nothing else.

    Args:
        text: A reply or a part of one.
    """
    found = _first_value(text.strip()) if text.lstrip().startswith(("{", "[")) and opens_with_json(text) else None
    return found is not None and found[1] == len(text.strip())


def json_objects(text: str) -> list[dict[str, Any]]:
    """Returns the first JSON object that opens a line or a sentence, and those right after it. A list is unpacked.

    Args:
        text: A reply or a part of one.
    """
    for place in itertools.islice(_JSON_LATER.finditer(text), _MOST_PLACES):
        values, rest = list[Any](), text[place.end() :]
        while len(values) < _MOST_VALUES and rest.startswith(("{", "[")) and (found := _first_value(rest)):
            values += found[0] if isinstance(found[0], list) else [found[0]]
            rest = rest[found[1] :].lstrip(" \t\r\n,;")
        if objects := [value for value in values if isinstance(value, dict)]:
            return objects
        if opens_with_json(text):  # What follows is the inside of a broken one.
            break
    return []


def json_value(text: str) -> Any:
    """Returns the JSON value that the text begins with, or `None`.

    Args:
        text: A reply or a part of one.
    """
    found = _first_value(text.strip())
    return found and found[0]


def boxed(text: str) -> str | None:
    """Returns what the last LaTeX box holds, without the commands that only style words, or `None`.

    Args:
        text: A reply or a part of one.
    """
    _, box, rest = text.rpartition(_BOX)
    depth = 1
    for brace in re.finditer(r"(?<!\\)[{}]", rest) if box else ():
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return _ESCAPED.sub(r"\1", _STYLED.sub(r"\1", _STYLED.sub(r"\1", rest[: brace.start()]))).strip() or None
    return None


def _first_value(text: str) -> tuple[Any, int] | None:
    """Returns the value that opens the text, and where it ends. Python's literals count too, as models write them."""
    try:
        return _DECODER.raw_decode(text)
    except (ValueError, RecursionError):
        end = max(text.rfind("}", 0, _LONGEST_LITERAL), text.rfind("]", 0, _LONGEST_LITERAL)) + 1
    match top_level(text[:end]):
        case [ast.Expr(value=node)]:
            try:
                return ast.literal_eval(node), end
            except (ValueError, TypeError, RecursionError):
                pass
    return None
