"""Tests made from the examples in a task's statement.

A few examples are wrong. They are kept, because finding them would take the reference solution.
"""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Iterator

from reflexion_gym.envs.code.sandbox.rust_checks import parse_checks
from reflexion_gym.envs.code.sandbox.rust_syntax import bracketed
from reflexion_gym.replies.python_syntax import is_literal, parse

_YIELDS = re.compile(r"\s*(?:#\s*)?(?:==>|=>|->|➞|==|=|returns|should return)\s*")
_JSON_WORDS = re.compile(r'"(?:\\.|[^"\\])*"|\b(?:true|false|null)\b')
_IN_AND_OUT = re.compile(r"^\s*Input:?\s*(\w+ = .*?)\s*\n\s*Output:?\s*(.+)", re.MULTILINE)


def python_examples(statement: str, name: str) -> list[str]:
    """Returns asserts made from doctests, and from lines such as `f(1) == 2` or `f(1) => 2`."""
    tests = []
    for call, value in _calls_and_values(statement, name):
        readings = [value, value.rstrip("."), _as_python(value)]
        tests += [test for reading in readings if (test := _literal_test(call, reading))][:1]
    return list(dict.fromkeys(tests))


def rust_examples(statement: str, name: str) -> list[str]:
    tests = []
    for call, value in _calls_and_values(re.sub(r"(?m)^\s*///?", "", statement), name):
        with contextlib.suppress(ValueError):
            if len(parse_checks(test := f"assert_eq!({call}, {value});", name)) == 1:
                tests.append(test)
    return list(dict.fromkeys(tests))


def leetcode_examples(description: str, entry_point: str) -> list[str]:
    """Returns asserts made from `Input:` and `Output:` lines, unless the output has decimals, which are rounded."""
    pairs = [(_as_python(inputs), _as_python(output)) for inputs, output in _IN_AND_OUT.findall(description)]
    exact = [(inputs, output) for inputs, output in pairs if not re.search(r"\d\.\d", output)]
    return [test for inputs, output in exact if (test := _literal_test(f"{entry_point}({inputs})", output))]


def _calls_and_values(statement: str, name: str) -> Iterator[tuple[str, str]]:
    lines = statement.split("\n")
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        start = re.search(rf"\b{re.escape(name)}\(", line)
        closed = start and _closing(line, start.start())
        if not start or not closed or re.search(r"\b(?:def|fn) $", line[: start.start()]):
            continue
        call, rest = line[start.start() : closed], line[closed:]
        if yields := _YIELDS.match(rest):
            yield call, rest[yields.end() :].strip()
        elif line[: start.start()].strip() == ">>>" and not rest.partition("#")[0].strip():
            yield call, following.strip()


def _closing(line: str, start: int) -> int | None:
    # Python's single-quoted strings may hold brackets, so they are blanked out first.
    masked = re.sub(r"""\"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""", lambda text: "_" * len(text[0]), line[start:])
    inside = bracketed(masked)
    return inside and start + inside[1]


def _literal_test(call: str, value: str) -> str | None:
    tree = parse(f"assert {call} == {value}")
    match tree and tree.body:
        case [ast.Assert(test=ast.Compare(left=ast.Call() as made, comparators=[expected]), msg=None) as test]:
            if all(map(is_literal, [expected, *made.args, *(keyword.value for keyword in made.keywords)])):
                return ast.unparse(test)
    return None


def _as_python(text: str) -> str:
    return _JSON_WORDS.sub(lambda word: {"true": "True", "false": "False", "null": "None"}.get(word[0], word[0]), text)
