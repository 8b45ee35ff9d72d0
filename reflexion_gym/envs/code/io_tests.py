"""Programming tasks whose tests are inputs with their outputs, as in APPS, TACO, CodeContests and LiveCodeBench."""

from __future__ import annotations

import ast
import contextlib
import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from reflexion_gym.envs.code.task import SCRIPT, CodeTask, PublicTask
from reflexion_gym.plumbing.files.fields import structured

COLUMNS = ("test_list", "test", "input_output", "public_tests", "private_tests", "generated_tests")
_SCRIPT_TEST = """
import math

def is_same(given, wanted):
    if given == wanted or "." not in wanted:
        return given == wanted
    try:
        return math.isclose(float(given), float(wanted), rel_tol=1e-6, abs_tol=1e-6)
    except ValueError:
        return False

for text, outputs in {cases!r}:
    words = {script}(text).split()
    assert any(len(words) == len(each.split()) and all(map(is_same, words, each.split())) for each in outputs)
"""
_FUNCTION_TEST = """
import math

def is_same(given, wanted):
    if type(wanted) is float and type(given) in (int, float):
        return math.isclose(given, wanted, rel_tol=1e-6, abs_tol=1e-6)
    if type(wanted) is list and type(given) in (list, tuple):
        return len(given) == len(wanted) and all(map(is_same, given, wanted))
    return given == wanted

for arguments, outputs in {cases!r}:
    result = {function}(*arguments)
    assert any(is_same(result, each) for each in outputs)
"""
_READS_INPUT = "Write a whole program that reads standard input and prints the answer."
_PREAMBLE = "from typing import *\n"


class _Case(NamedTuple):
    input: Any
    output: Any


def io_task(row: Mapping[str, Any], statement: str) -> CodeTask | None:
    """Returns the row's task, or `None` if its tests have another form."""
    tables = [_table(row.get(name)) for name in COLUMNS]
    if any(isinstance(table, str) and "assert" in table for table in tables):  # LeetCodeDataset has both forms.
        return None
    cases = [case for table in tables for case in _cases_in(table)]
    if not cases:
        return None
    starter = str(row.get("starter_code") or "")
    named = next((table["fn_name"] for table in tables if isinstance(table, dict) and table.get("fn_name")), None)
    function = named or row.get("entry_point") or next(iter(re.findall(r"^\s*def (?!__)(\w+)", starter, re.M)), None)
    if function is None:
        test = _SCRIPT_TEST.format(script=SCRIPT, cases=_script_cases(cases))
        return CodeTask(
            f"{statement.strip()}\n\n{_READS_INPUT}", PublicTask("python", SCRIPT, "", "", [SCRIPT], []), test
        )
    owner = "Solution" if re.search(r"^class Solution\b", starter, re.MULTILINE) else None
    entry_point = f"{owner}().{function}" if owner else function
    shown = f"```python\n{starter.strip()}\n```" if starter.strip() else f"Name the function `{function}`."
    test = _FUNCTION_TEST.format(function=entry_point, cases=_function_cases(cases))
    brief = PublicTask(
        "python", entry_point, starter.rstrip() and f"{starter.rstrip()}\n", _PREAMBLE, [owner or function], []
    )
    return CodeTask(f"{statement.strip()}\n\n{shown}", brief, test)


def _table(cell: Any) -> Any:
    with contextlib.suppress(ValueError, SyntaxError):
        return structured(cell)
    return cell


def _cases_in(table: Any) -> list[_Case]:
    match table:
        case {"inputs": list(inputs), "outputs": list(outputs)} | {"input": list(inputs), "output": list(outputs)}:
            if len(inputs) != len(outputs):
                raise ValueError(f"it has {len(inputs)} inputs and {len(outputs)} outputs")
            return list(map(_Case, inputs, outputs))
        case [{"input": _, "output": _}, *_]:
            return [_Case(each["input"], each["output"]) for each in table]
    return []


def _script_cases(cases: list[_Case]) -> list[tuple[str, list[str]]]:
    """Returns each input with its right outputs. Where an input is a list of lines, so is its output."""
    listed = []
    for given, output in cases:
        if isinstance(given, list):
            given, output = ("\n".join(map(str, each)) if isinstance(each, list) else each for each in (given, output))
        listed.append((str(given), list(map(str, output)) if isinstance(output, list) else [str(output)]))
    return listed


def _function_cases(cases: list[_Case]) -> list[tuple[list[Any], list[Any]]]:
    """Returns each call's arguments with its right results. Some files wrap every result in a list."""
    are_wrapped = all(isinstance(output, list) and len(output) == 1 for _, output in cases)
    listed = []
    for given, output in cases:
        outputs = [output, *output] if are_wrapped else [output]
        if isinstance(given, str) and isinstance(output, str):  # Both are written as JSON.
            with contextlib.suppress(ValueError):
                outputs = [json.loads(output)]
        listed.append((_arguments(given), outputs))
    return listed


def _arguments(given: Any) -> list[Any]:
    """Returns the arguments of a list, or of a text that has one on each line or commas between them."""
    if not isinstance(given, str):
        return given if isinstance(given, list) else [given]
    with contextlib.suppress(ValueError):
        return [json.loads(line) for line in given.strip().splitlines()]
    try:
        return list(ast.literal_eval(f"[{','.join(given.strip().splitlines())}]"))
    except (ValueError, SyntaxError):
        raise ValueError(f"its input {given!r:.40} is no list of arguments") from None
