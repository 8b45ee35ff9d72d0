"""What the source of a task shows about the names that its prompt, its tests and the program share."""

from __future__ import annotations

import ast
import builtins
import contextlib
import re
import symtable
from collections.abc import Collection, Iterator

_UNFINISHED = re.compile(r"todo|fixme|implement|your code", re.IGNORECASE)
_IMPORT = re.compile(r"^(?:from (\w+)[\w.]* )?import ([\w., ]+)$", re.MULTILINE)
OWN_MODULES = ("tests", "__main__", "solution")  # A test may import the program by any of them.


def global_symbols(*sources: str) -> Iterator[symtable.Symbol]:
    for source in sources:
        with contextlib.suppress(SyntaxError):
            scopes = [top := symtable.symtable(source, "test.py", "exec")]
            for scope in scopes:
                scopes += scope.get_children()
                yield from (symbol for symbol in scope.get_symbols() if scope is top or symbol.is_global())


def globals_read(*sources: str) -> set[str]:
    return {symbol.get_name() for symbol in global_symbols(*sources) if symbol.is_referenced()}


def imports_for(program: str, tests: str, defined: Collection[str]) -> Iterator[str]:
    """The tests' imports of names that the program uses and does not import itself."""
    for line in _IMPORT.finditer(tests):
        bound = {part.split()[-1].partition(".")[0] for part in line[2].split(",") if part.strip()}
        lacking = [name for name in bound if name not in defined and re.search(rf"\b{name}\b", program)]
        if lacking and {line[1], *re.findall(r"\w+", line[2])}.isdisjoint(OWN_MODULES):
            yield line[0]


def tested_alone(names: set[str], *tests: str) -> set[str]:
    """Returns those of `names` that some assertion uses with nothing else but builtins, and so tests directly."""
    found = set()
    for test in tests:
        with contextlib.suppress(SyntaxError):
            for node in ast.walk(ast.parse(test)):
                is_call = isinstance(node, ast.Call) and getattr(node.func, "attr", "").startswith("assert")
                if is_call or isinstance(node, ast.Assert):
                    used = globals_read(ast.unparse(node)) - {"self"}
                    found |= used & names if used <= {*names, *vars(builtins)} else set()
    return found


def stubs(preamble: str) -> set[str]:
    """The functions, classes and constants that the prompt leaves for the program to write."""
    lines = preamble.splitlines()

    def is_empty(node: ast.stmt, is_marked: bool = False) -> bool:
        match node:
            case ast.Pass() | ast.Expr(value=ast.Constant()):
                return True
            case ast.Return(value=None | ast.Constant() | ast.List(elts=[]) | ast.Dict(keys=[])):
                return is_marked
        return isinstance(node, ast.Raise) and "NotImplementedError" in ast.unparse(node)

    def is_stub(node: ast.stmt) -> bool:
        match node:
            case ast.ClassDef():
                return any(map(is_stub, node.body)) or (not node.bases and all(map(is_empty, node.body)))
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                is_marked = any(map(_UNFINISHED.search, lines[node.lineno : node.end_lineno]))
                return all(is_empty(each, is_marked) for each in node.body)
        return False

    found = set()
    for node in ast.parse(preamble).body:
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant(value=value)) if value in (None, ...):
                found.add(name)
            case ast.ClassDef() | ast.FunctionDef() | ast.AsyncFunctionDef() if is_stub(node):
                found.add(node.name)
    return found
