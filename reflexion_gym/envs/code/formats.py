"""The formats that programming tasks come in. Each row's fields say which one it is."""

from __future__ import annotations

import ast
import builtins
import functools
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reflexion_gym.core.errors import DataError
from reflexion_gym.envs.code import evalplus
from reflexion_gym.envs.code.examples import leetcode_examples, python_examples, rust_examples
from reflexion_gym.envs.code.task import Brief, CodeTask
from reflexion_gym.files.rows import read_rows
from reflexion_gym.files.writing import Version, file_version
from reflexion_gym.sandbox.rust_checks import parse_checks
from reflexion_gym.text.python_syntax import names_used, parse

Row = Mapping[str, Any]

# EvalPlus runs up to a thousand inputs per task, and one LeetCode reference needs 37 s.
_LONG_TEST_SECONDS = 120
_RUST_STUB = re.compile(r"^(?:pub )?fn (\w+)[^{}]*\{\s*\Z", re.MULTILINE)
# The preamble's `from math import *` would make every pow(base, exponent, modulus) an error.
_RESTORE_POW = "\nfrom builtins import pow\n"
_LEETCODE_IMPORTS = "from typing import *\n"


def read_tasks(path: Path, *, hard_only: bool) -> dict[str, CodeTask]:
    return _read_tasks(path, hard_only, file_version(path))


@functools.lru_cache(maxsize=8)
def _read_tasks(path: Path, hard_only: bool, version: Version) -> dict[str, CodeTask]:
    tasks: dict[str, CodeTask] = {}
    for row in read_rows(path):
        try:
            task_id = str(row["task_id"] if row.get("task_id") is not None or "name" not in row else row["name"])
            if task_id in tasks:
                raise ValueError(f"its id {task_id!r} is used twice")
            if not hard_only or (row.get("meta") or row).get("difficulty", "Hard") == "Hard":
                tasks[task_id] = task_from(row)
        except DataError as error:
            raise DataError(f"{error} docs/code.md lists the formats.") from None
        except (KeyError, ValueError, TypeError, AttributeError, IndexError) as error:
            cause = f"it lacks the field {error}" if isinstance(error, KeyError) else error
            cause = "a field is empty or not in its usual form" if isinstance(error, IndexError) else cause
            raise DataError(f"{row.place}, is no usable task: {cause}. docs/code.md lists the formats.") from None
    if not tasks:
        raise DataError(f"{path} holds no {'Hard ' * hard_only}task. Give another file.")
    return tasks


def task_from(row: Row) -> CodeTask:
    for field in ("test_list", "test_imports", "visible_tests"):
        if not isinstance(listed := row.get(field) or [], list) or not all(isinstance(each, str) for each in listed):
            raise ValueError(f"its {field} must be a list of text")
    if "base_input" in row and not row.get("canonical_solution"):
        raise ValueError("it has inputs, but no canonical_solution to give the expected values")
    if "starter_code" in row or "()." in str(row.get("entry_point")):
        return _leetcode(row)
    if "test_list" in row or "assertion" in row:
        return _mbpp(row)
    if not (_text(row, "test", "").strip() or row.get("visible_tests") or row.get("base_input")):
        raise ValueError("it has no tests")
    return _rust(row) if _RUST_STUB.search(_text(row, "prompt")) else _python_function(row)


def _python_function(row: Row) -> CodeTask:
    """HumanEval, its MultiPL-E and EvalPlus forms, and the paper's LeetCode problems."""
    prompt, test, visible = _text(row, "prompt"), _text(row, "test", ""), row.get("visible_tests") or []
    name = _text(row, "entry_point")
    if not name.isidentifier():  # The paper's LeetCode files have the URL's last part there.
        name = "".join(re.findall(r"^def (\w+)", prompt, re.MULTILINE)[-1:])
    preamble = next((text for text in (prompt, prompt.rstrip() + "\n    pass") if parse(text)), None)
    if not name or preamble is None or not prompt.strip():
        raise ValueError("its prompt is not the start of a Python or Rust function")
    reference = prompt + solution if (solution := _text(row, "canonical_solution", "")) else ""
    brief = Brief("python", name, prompt, preamble, [name], visible or python_examples(prompt, name))
    if "base_input" in row or "def assertion(" in test:
        brief = brief._replace(cpu_seconds=_LONG_TEST_SECONDS)
    if "base_input" in row:
        test = evalplus.against_reference(row, reference, "")
    elif not test.strip():
        brief = brief._replace(preamble=_LEETCODE_IMPORTS + preamble)
        return CodeTask(_fenced(prompt, "python"), brief, "\n".join(visible), visible_only=True)
    else:
        test = _calling_check(evalplus.mended(test), name)
    return CodeTask(_fenced(prompt, "python"), brief, test, reference)


def _rust(row: Row) -> CodeTask:
    prompt, visible = _text(row, "prompt"), row.get("visible_tests") or []
    name = _RUST_STUB.findall(prompt)[0]
    test = _text(row, "test", "").strip()
    if not parse_checks(test or "\n".join(visible), name):
        raise ValueError("its test has no assertion")
    imports = "\n".join(re.findall(r"^use .*;", prompt, re.MULTILINE))
    brief = Brief("rust", name, prompt, imports, [name], visible or rust_examples(prompt, name))
    solution = _text(row, "canonical_solution", "")
    return CodeTask(_fenced(prompt, "rust"), brief, test or "\n".join(visible), solution, visible_only=not test)


def _mbpp(row: Row) -> CodeTask:
    """Only the asserts name the function, so the first is shown."""
    reference = _text(row, "code" if "code" in row else "canonical_solution", "")
    text = _text(row, "text" if "text" in row else "prompt").strip().strip('"').strip()
    if "test_list" in row:
        asserts = row["test_list"]
    else:
        text, _, first = text.partition("\nassert")
        asserts = [f"assert{first}"]
    if not asserts or not all("assert" in each for each in asserts):
        raise ValueError("its test_list must be a list of one or more asserts")
    setup = _text(row, "test_setup_code", "").strip()
    example = "\n".join(filter(None, [setup, asserts[0].strip()]))
    names, modules = _needs(example, reference)
    later = re.findall(r"(?<![\w.'\"])(\w+)\.\w+\(", "\n".join(asserts[1:]))
    later_imports = [f"import {name}" for name in later if name in sys.stdlib_module_names and name not in names]
    imports = [*(row.get("test_imports") or ()), *(f"import {module}" for module in modules)]
    brief = Brief("python", names[0], "", "\n".join(dict.fromkeys(imports)), names, [example])
    test = "\n".join([*later_imports, setup, *asserts])
    if "base_input" in row or row.get("test"):
        test = (
            evalplus.mended(_text(row, "test"))
            if "base_input" not in row
            else evalplus.against_reference(row, reference, example)
        )
        brief = brief._replace(cpu_seconds=_LONG_TEST_SECONDS)
    return CodeTask(f"{text}\nYour code must pass this test:\n{_fenced(example, 'python')}", brief, test, reference)


def _needs(example: str, reference: str) -> tuple[list[str], list[str]]:
    """The names that a test takes from the program, the function first, and the modules that it uses."""
    tree = parse(example)
    if tree is None:
        raise ValueError("its first test is not valid Python")
    defined = set(re.findall(r"^(?:def|class) +(\w+)", reference, re.MULTILINE))
    called = [
        node.func.id
        for node in ast.walk(tree.body[-1])
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
    ]
    assigned = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    free = sorted(names_used(tree) - assigned)
    modules = [name for name in free if name in sys.stdlib_module_names and name not in (*called, *defined)]
    names = [name for name in (*called, *free) if name in defined or not (hasattr(builtins, name) or name in modules)]
    if not names:
        raise ValueError("its first test calls no function of the solution")
    return list(dict.fromkeys(names)), modules


def _leetcode(row: Row) -> CodeTask:
    entry_point, meta = _text(row, "entry_point"), row.get("meta") or {}
    description = _text(row, "problem_description", "") or _text(meta, "question_title")
    stub = (
        _text(row, "starter_code", "")
        or _text(meta, "lang_code", "")
        or _text(row, "query").split("```")[-2].removeprefix("python\n")
    )
    examples = [] if "Node" in stub else leetcode_examples(description, entry_point)
    owner = entry_point.partition("(")[0]
    brief = Brief(
        "python", entry_point, stub, _text(row, "prompt") + _RESTORE_POW, [owner], examples, _LONG_TEST_SECONDS
    )
    statement = f"{description.strip()}\n\n{_fenced(stub, 'python')}"
    return CodeTask(statement, brief, _calling_check(_text(row, "test"), entry_point), _text(row, "completion", ""))


def _calling_check(test: str, entry_point: str) -> str:
    """Some tests only define `check`, or pytest's `test_...` functions."""
    if "assert" not in test:
        raise ValueError("its test has no assertion")
    calls = [f"{name}()" for name in re.findall(r"^def (test\w*)\(\)", test, re.MULTILINE)]
    if not calls and re.search(r"^def check\(", test, re.MULTILINE):
        calls = [f"check({entry_point})"]
    return "\n".join([test, *(call for call in calls if f"\n{call.partition('(')[0]}(" not in test)])


def _text(row: Row, field: str, default: str | None = None) -> str:
    value = row[field] if default is None else row.get(field) or default
    if not isinstance(value, str):
        raise ValueError(f"its {field} must be text")
    return value.replace("\r\n", "\n")


def _fenced(code: str, language: str) -> str:
    return f"```{language}\n{code.strip()}\n```"
