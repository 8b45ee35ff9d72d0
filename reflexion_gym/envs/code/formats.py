"""The formats that programming tasks come in. Each row's fields say which one it is."""

from __future__ import annotations

import ast
import builtins
import re
import sys
from collections.abc import Mapping
from typing import Any

from reflexion_gym.envs.code import evalplus
from reflexion_gym.envs.code.examples import leetcode_examples, python_examples, rust_examples
from reflexion_gym.envs.code.io_tests import io_task
from reflexion_gym.envs.code.task import CodeTask, PublicTask
from reflexion_gym.envs.code.written_tests import names_bound
from reflexion_gym.replies.python_syntax import definitions, names_used, parse

RawRow = Mapping[str, Any]

# EvalPlus runs up to a thousand inputs per task, and one LeetCode reference needs 37 s.
_LONG_TEST_SECONDS = 120
_RUST_STUB = re.compile(r"^(?:pub )?fn (\w+)[^{}]*\{\s*\Z", re.MULTILINE)
_DEFINITION = re.compile(r"^(?:async def|def|class) (\w+)", re.MULTILINE)
_BODIES = ("\n    pass", "\n        pass")  # for a prompt that ends in the signature of a function or a method
# HumanEvalPack offers these to every task, and a lone rustc has none of them.
_OTHER_CRATES = re.compile(r"^use (?:rand|regex|md5)\b.*;\n", re.MULTILINE)
_OTHER_LANGUAGES = {
    *("ada", "adb", "bash", "c", "c#", "c++", "clj", "clojure", "cpp", "cs", "csharp", "d", "dart", "elixir", "erlang"),
    *("fortran", "go", "go_test.go", "golang", "groovy", "haskell", "hs", "java", "javascript", "jl", "js", "julia"),
    *("kotlin", "lua", "matlab", "ml", "ocaml", "perl", "php", "pl", "r", "racket", "rb", "rkt", "ruby", "scala", "sh"),
    *("shell", "sql", "swift", "ts", "typescript", "zig"),
}
# The preamble's `from math import *` would make every pow(base, exponent, modulus) an error.
_RESTORE_POW = "\nfrom builtins import pow\n"
_LEETCODE_IMPORTS = "from typing import *\n"


def task_from(row: RawRow) -> CodeTask:
    for language in (str(row.get(name)).lower() for name in ("language", "lang", "programming_language")):
        if language in _OTHER_LANGUAGES:
            raise ValueError(f"its language is {language}, and only Python and Rust are graded")
    if task := io_task(row, str(row.get("prompt") or row.get("text") or "")):
        return task
    for field in ("test_list", "test_imports", "visible_tests"):
        if not isinstance(listed := row.get(field) or [], list) or not all(isinstance(each, str) for each in listed):
            raise ValueError(f"its {field} must be a list of text")
    if "base_input" in row and not row.get("canonical_solution"):
        raise ValueError("it has inputs, but no canonical_solution to give the expected values")
    is_described = row.get("problem_description") or row.get("meta")
    if row.get("starter_code") or (is_described and "()." in str(row.get("entry_point"))):
        return _leetcode(row)
    if row.get("test_list") and _is_start_of_code(_text(row, "prompt", "")) and not row.get("test"):
        return _completion(row, "\n".join(row["test_list"]))
    if "test_list" in row or "assertion" in row:
        return _mbpp(row)
    if not (_text(row, "test", "").strip() or row.get("visible_tests") or row.get("base_input")):
        raise ValueError('it has no tests. If they have another name, give it as in columns={"test": "my_tests"}')
    return _completion(row, _text(row, "test", ""))


def _is_start_of_code(prompt: str) -> bool:
    return bool(_RUST_STUB.search(prompt) or (_DEFINITION.search(prompt) and _preamble(prompt)))


def _preamble(prompt: str) -> str | None:
    return next((text for text in (prompt, *(prompt.rstrip() + end for end in _BODIES)) if parse(text)), None)


def _completion(row: RawRow, test: str) -> CodeTask:
    prompt = _text(row, "prompt" if "prompt" in row or "text" not in row else "text")
    for rust in (prompt, prompt + _text(row, "declaration", "")):  # HumanEval-X keeps the signature apart.
        if _RUST_STUB.search(rust):
            return _rust(row, _OTHER_CRATES.sub("", rust), test.strip())
    is_prose = prompt.strip() and not _DEFINITION.match(prompt.lstrip()) and not _preamble(prompt)
    return _described(row, prompt, test) if is_prose and test.strip() else _python_function(row, prompt, test)


def _described(row: RawRow, prompt: str, test: str) -> CodeTask:
    """Returns a task whose prompt is prose, and whose test is a script."""
    if parse(test) is None:
        raise ValueError("its test is not valid Python, and only Python and Rust are graded")
    reference = _text(row, "code" if "code" in row else "canonical_solution", "")
    name = _text(row, "entry_point", "") or next(iter(_called_and_undefined(test)), "")
    if not name.isidentifier():
        raise ValueError("its tests do not show which function they call, so it needs an entry_point")
    statement = prompt.strip() + f"\nName it `{name}`." * (not re.search(rf"\b{name}\b", prompt))
    return CodeTask(statement, PublicTask("python", name, "", "", [name], []), _calling_check(test, name), reference)


def _called_and_undefined(test: str) -> list[str]:
    tree = parse(test)
    assert tree is not None
    functions = [node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    given = {*names_bound(tree), *definitions(test), *functions, *vars(builtins)}
    names = re.findall(r"from solution import (\w+)", test) + re.findall(r"(?m)^\s*check\((\w+)\)", test)
    calls = sorted((node for node in ast.walk(tree) if isinstance(node, ast.Call)), key=lambda node: node.lineno)
    return names + [call.func.id for call in calls if isinstance(call.func, ast.Name) and call.func.id not in given]


def _python_function(row: RawRow, prompt: str, test: str) -> CodeTask:
    """Returns a task in the format of HumanEval, of its MultiPL-E and EvalPlus forms, or of the paper's LeetCode."""
    visible, name = row.get("visible_tests") or [], _text(row, "entry_point", "").rpartition(".")[2]
    if not name.isidentifier():  # The paper's LeetCode files have the URL's last part there.
        name = "".join(_DEFINITION.findall(prompt)[-1:])
    preamble = _preamble(prompt)
    if not name or preamble is None or not prompt.strip():
        raise ValueError("its prompt is not the start of a Python or Rust function")
    reference = prompt + solution if (solution := _text(row, "canonical_solution", "")) else ""
    owner = _owner_of_method(name, preamble)
    name = f"{owner}().{name}" if owner else name
    brief = PublicTask("python", name, prompt, preamble, [owner or name], visible or python_examples(prompt, name))
    if "base_input" in row or "def assertion(" in test:
        brief = brief._replace(cpu_seconds=_LONG_TEST_SECONDS)
    if "base_input" in row:
        test = evalplus.against_reference(row, reference, "")
    elif not test.strip():
        brief = brief._replace(preamble=_LEETCODE_IMPORTS + preamble)
        return CodeTask(_fenced(prompt, "python"), brief, "\n".join(visible), visible_only=True)
    else:
        test = _calling_check(evalplus.corrected(test), name)
    return CodeTask(_fenced(prompt, "python"), brief, test, reference)


def _owner_of_method(name: str, preamble: str) -> str:
    if name in _DEFINITION.findall(preamble):
        return ""
    classes = [node for node in ast.parse(preamble).body if isinstance(node, ast.ClassDef)]
    return next((cls.name for cls in classes if any(getattr(each, "name", "") == name for each in cls.body)), "")


def _rust(row: RawRow, prompt: str, test: str) -> CodeTask:
    name, visible = _RUST_STUB.findall(prompt)[0], row.get("visible_tests") or []
    imports = "\n".join(re.findall(r"^use .*;", prompt, re.MULTILINE))
    brief = PublicTask("rust", name, prompt, imports, [name], visible or rust_examples(prompt, name))
    solution = _text(row, "canonical_solution", "")
    return CodeTask(_fenced(prompt, "rust"), brief, test or "\n".join(visible), solution, visible_only=not test)


def _mbpp(row: RawRow) -> CodeTask:
    """Returns an MBPP task. Its statement shows the first assert, because nothing else names the function."""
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
    brief = PublicTask("python", names[0], "", "\n".join(dict.fromkeys(imports)), names, [example])
    test = "\n".join([*later_imports, setup, *asserts])
    if "base_input" in row or row.get("test"):
        test = (
            evalplus.corrected(_text(row, "test"))
            if "base_input" not in row
            else evalplus.against_reference(row, reference, example)
        )
        brief = brief._replace(cpu_seconds=_LONG_TEST_SECONDS)
    return CodeTask(f"{text}\nYour code must pass this test:\n{_fenced(example, 'python')}", brief, test, reference)


def _needs(example: str, reference: str) -> tuple[list[str], list[str]]:
    """Returns the names that a test takes from the program, with the function first, and the modules that it uses."""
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


def _leetcode(row: RawRow) -> CodeTask:
    entry_point, meta = _text(row, "entry_point"), row.get("meta") or {}
    description = _text(row, "problem_description", "") or _text(meta, "question_title")
    stub = (
        _text(row, "starter_code", "")
        or _text(meta, "lang_code", "")
        or _text(row, "query").split("```")[-2].removeprefix("python\n")
    )
    examples = [] if "Node" in stub else leetcode_examples(description, entry_point)
    owner = entry_point.partition("(")[0]
    brief = PublicTask(
        "python", entry_point, stub, _text(row, "prompt") + _RESTORE_POW, [owner], examples, _LONG_TEST_SECONDS
    )
    statement = f"{description.strip()}\n\n{_fenced(stub, 'python')}"
    return CodeTask(statement, brief, _calling_check(_text(row, "test"), entry_point), _text(row, "completion", ""))


def _calling_check(test: str, entry_point: str) -> str:
    """Returns the test, with a call added for each `check` or `test...` function that it only defines.

    The sandbox would find the `test...` functions by itself. Their calls stay, because stored runs know a task by a
    hash that covers them.
    """
    if "assert" not in test and "raise" not in test:
        raise ValueError("its test has no assertion")
    is_simple = not any(word in test for word in ("pytest", "unittest", "__main__", "def setup_", "def teardown_"))
    calls = [f"{name}()" for name in re.findall(r"^def (test\w*)\(\)", test, re.MULTILINE) if is_simple]
    if (check := re.search(r"^def check\((\)?)", test, re.MULTILINE)) and len(re.findall(r"\bcheck\(", test)) == 1:
        calls.append("check()" if check[1] else f"check({entry_point})")
    return "\n".join([test, *(call for call in calls if f"\n{call.partition('(')[0]}(" not in test)])


def _text(row: RawRow, field: str, default: str | None = None) -> str:
    value = row[field] if default is None else row.get(field) or default
    if not isinstance(value, str):
        raise ValueError(f"its {field} must be text")
    return value.replace("\r\n", "\n")


def _fenced(code: str, language: str) -> str:
    return f"```{language}\n{code.strip()}\n```"
