"""Deciding whether tests are plain, which means that they depend only on plain arguments and results.

Such tests give the same verdict in two processes as in one. The lists here name what is known to be harmless. A test
that uses anything else is still graded, and gets a plain run as well.
"""

from __future__ import annotations

import builtins
import opcode
import re
import types
from collections.abc import Collection, Iterable, Iterator
from typing import Any

_PLAIN_MODULES = {
    *("bisect", "cmath", "collections", "copy", "functools", "heapq", "itertools", "json", "math", "numpy", "operator"),
    *("random", "re", "string", "typing", "builtins", "tests"),
    *("_bisect", "_collections", "_functools", "_heapq", "_operator"),
}
_INTROSPECTION = {
    *("breakpoint", "compile", "delattr", "dir", "eval", "exec", "getattr", "globals", "hasattr", "hash", "id"),
    *("input", "locals", "memoryview", "open", "setattr", "vars"),
}
_PLAIN_DUNDERS = {"__name__", "__doc__"}  # of the tests' own module
_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
_IMPORT = re.compile(r"\bfrom +(\w+)[\w.]* +import\b|\bimport +([\w., ]+)")
_CLASS = re.compile(r"^\s*class \w", re.MULTILINE)
_IDENTITY = re.compile(r"\bis (?!(?:not )?(?:None|True|False|bool|int|float|str|list|tuple|dict)\b)")
_IS = opcode.opmap["IS_OP"]


def code_within(code: types.CodeType) -> Iterator[types.CodeType]:
    """Yields the code, and that of every function inside it."""
    yield code
    for constant in code.co_consts:
        if type(constant) is types.CodeType:
            yield from code_within(constant)


def what_tests_also_use(
    text: str, tests: Iterable[types.CodeType], given: dict[str, Any], program: str, defined: Collection[str]
) -> str | None:
    """Returns something that the tests use beside calls of the program, or `None` if there is nothing.

    `given` is what they have of the prompt, and `defined` are the program's names other than those under test.
    """
    codes = [code for test in tests for code in code_within(test)]
    names = {name for code in codes for name in code.co_names}
    if "class " in text and _CLASS.search(text):
        return "a class of their own"
    if any(_IS in code.co_code[::2] for code in codes) and _IDENTITY.search(text):
        return "the identity of objects"
    if shared := names.intersection(defined):
        return f"the name {min(shared)}, which the program defines too"
    modules = _imported(text)
    pending = list(names)
    for name in pending:  # It grows by what the prompt's helpers use.
        if name in _INTROSPECTION or (name.startswith("__") and name not in _PLAIN_DUNDERS):
            return name
        value = given.get(name, builtins)
        if name.startswith("__") or value is builtins:
            continue
        if type(value) is types.FunctionType and value.__module__ == "tests":
            inner = {each for code in code_within(value.__code__) for each in code.co_names}
            pending += inner - names
            names |= inner
        elif type(value) is types.ModuleType:
            modules.add(value.__name__)
        elif callable(value) and getattr(value, "__module__", None) != "tests":
            modules.add(getattr(value, "__module__", None) or "builtins")
        else:
            return f"the prompt's {name}, of which the program has its own copy"
    if others := {module.partition(".")[0] for module in modules} - _PLAIN_MODULES:
        return f"the module {min(others)}"
    if "random" in names and "random" in program:
        return "a generator from which the program draws too"
    return None


def is_plain(value: Any) -> bool:
    """Returns whether it is built of numbers, text, lists, tuples and dicts. A copy of a set or of nan can differ."""
    groups: list[Collection[Any]] = [(value,)]
    seen = set()
    for group in groups:
        kinds = set(map(type, group))
        if (float in kinds or complex in kinds) and any(type(each) in _ATOMS and each != each for each in group):
            return False
        if kinds <= _ATOMS:
            continue
        if not kinds - _ATOMS <= {list, tuple, dict}:
            return False
        for each in group:
            if type(each) not in _ATOMS and id(each) not in seen:
                seen.add(id(each))
                groups += (each, each.values()) if type(each) is dict else (each,)
    return True


def _imported(text: str) -> set[str]:
    modules = set()
    for source, listed in _IMPORT.findall(text) if "import " in text else ():
        modules |= {source} if source else {each.split()[0] for each in listed.split(",") if each.strip()}
    return modules
