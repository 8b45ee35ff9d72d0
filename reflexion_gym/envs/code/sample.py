"""Twelve small tasks of our own, in both languages. They are no benchmark."""

from __future__ import annotations

import functools
import json
from typing import Any, NamedTuple

from reflexion_gym.envs.code.formats import task_from
from reflexion_gym.envs.code.task import CodeTask

_RUST_TYPES = {"int": "i64", "str": "String", "bool": "bool", "list[int]": "Vec<i64>", "list[str]": "Vec<String>"}


class _Sample(NamedTuple):
    name: str
    parameters: dict[str, str]
    returns: str
    description: str
    cases: list[tuple[Any, ...]]  # the arguments, then the result; the first case is shown


_SAMPLES = (
    _Sample(
        "longest_streak",
        {"readings": "list[int]"},
        "int",
        "Return the length of the longest run of neighbouring readings in which each is above the one before.",
        [([1, 2, 5, 3, 4], 3), ([], 0), ([7], 1), ([4, 4, 4], 1), ([3, 2, 1, 2, 3, 4], 4), ([-2, -1, -1, 0], 2)],
    ),
    _Sample(
        "initials",
        {"name": "str"},
        "str",
        "Return the capitalised first letter of each part of a name. Spaces and hyphens separate parts.",
        [("north-east gate", "NEG"), ("", ""), ("  old   mill ", "OM"), ("a--b", "AB"), ("Tower", "T")],
    ),
    _Sample(
        "minutes_between",
        {"start": "str", "end": "str"},
        "int",
        "Return the minutes from one HH:MM time to the next moment at which the clock shows the other, or 0 if equal.",
        [("09:30", "11:00", 90), ("23:50", "00:10", 20), ("12:00", "12:00", 0), ("00:01", "00:00", 1439)],
    ),
    _Sample(
        "trips_needed",
        {"weights": "list[int]", "capacity": "int"},
        "int",
        "Boxes board a lift in order, as many as fit. Return the number of trips, or -1 if a box is too heavy.",
        [([3, 4, 2], 6, 2), ([], 5, 0), ([5, 5], 5, 2), ([1, 9], 8, -1), ([1, 5, 1], 5, 3), ([2, 2, 2], 6, 1)],
    ),
    _Sample(
        "as_ranges",
        {"pages": "list[int]"},
        "str",
        "Write page numbers in rising order, once each, with three or more in a row shortened to first-last.",
        [([1, 2, 3, 7], "1-3,7"), ([], ""), ([5, 4], "4,5"), ([9, 9, 8, 10, 1], "1,8-10"), ([2], "2")],
    ),
    _Sample(
        "is_rotation",
        {"first": "str", "second": "str"},
        "bool",
        "Tell whether moving none, or some, letters from the front of the first text to its end gives the second.",
        [("lemon", "monle", True), ("", "", True), ("ab", "aba", False), ("abc", "acb", False), ("aa", "a", False)],
    ),
    _Sample(
        "share_out",
        {"total": "int", "people": "int"},
        "list[int]",
        "Split a total of zero or more coins as evenly as possible. Those who get more come last.",
        [(7, 3, [2, 2, 3]), (0, 2, [0, 0]), (2, 4, [0, 0, 1, 1]), (9, 3, [3, 3, 3]), (5, 1, [5])],
    ),
    _Sample(
        "second_highest",
        {"scores": "list[int]", "fallback": "int"},
        "int",
        "Return the second highest of the different scores, or the fallback if there is none.",
        [([4, 9, 7], 0, 7), ([5, 5], -1, -1), ([], 3, 3), ([9, 9, 2], 0, 2), ([-5, -2, -9], 0, -5)],
    ),
    _Sample(
        "apply_backspaces",
        {"typed": "str"},
        "str",
        "Each < erases the character before it, if there is one. Return what remains.",
        [("cat<r", "car"), ("<<a", "a"), ("ab<<<", ""), ("", ""), ("a<b<c", "c"), ("abc<<d", "ad")],
    ),
    _Sample(
        "most_common_words",
        {"text": "str"},
        "list[str]",
        "Return the words that occur most often, ignoring case, in lower case and sorted. Spaces separate words.",
        [("to be or To go", ["to"]), ("", []), ("b a", ["a", "b"]), ("x  Y y X z", ["x", "y"])],
    ),
    _Sample(
        "deepest_nesting",
        {"text": "str"},
        "int",
        "Return how deeply the round brackets in a text nest, or -1 if they do not match.",
        [("a(b(c))()", 2), ("", 0), (")(", -1), ("(()", -1), ("()()", 1), ("((()))", 3)],
    ),
    _Sample(
        "days_until_warmer",
        {"temperatures": "list[int]"},
        "list[int]",
        "For each day, return the days until a warmer one. The list repeats forever; use 0 if none is warmer.",
        [([3, 5, 4], [1, 0, 2]), ([], []), ([2, 2], [0, 0]), ([9, 1, 2, 3], [0, 1, 1, 1]), ([1, 1, 2], [2, 1, 0])],
    ),
)


@functools.cache
def sample_tasks(language: str) -> dict[str, CodeTask]:
    row = _python_row if language == "python" else _rust_row
    return {f"sample/{sample.name}": task_from({"entry_point": sample.name, **row(sample)}) for sample in _SAMPLES}


def _python_row(sample: _Sample) -> dict[str, str]:
    cases = [(f"{sample.name}({', '.join(map(repr, arguments))})", repr(result)) for *arguments, result in sample.cases]
    parameters = ", ".join(f"{name}: {kind}" for name, kind in sample.parameters.items())
    docstring = f'    """{sample.description}\n\n    >>> {cases[0][0]}\n    {cases[0][1]}\n    """\n'
    return {
        "prompt": f"def {sample.name}({parameters}) -> {sample.returns}:\n{docstring}",
        "test": "\n".join(f"assert {call} == {result}" for call, result in cases),
    }


def _rust_row(sample: _Sample) -> dict[str, str]:
    cases = [
        (f"{sample.name}({', '.join(map(_rust, arguments))})", _rust(result)) for *arguments, result in sample.cases
    ]
    parameters = ", ".join(f"{name}: {_RUST_TYPES[kind]}" for name, kind in sample.parameters.items())
    comment = f"/// {sample.description}\n/// >>> {cases[0][0]}\n/// {cases[0][1]}\n"
    return {
        "prompt": f"{comment}fn {sample.name}({parameters}) -> {_RUST_TYPES[sample.returns]} {{\n",
        "test": "\n".join(f"assert_eq!({call}, {result});" for call, result in cases),
    }


def _rust(value: Any) -> str:
    if isinstance(value, list):
        return f"vec![{', '.join(map(_rust, value))}]"
    return f"String::from({json.dumps(value)})" if isinstance(value, str) else json.dumps(value)
