"""Parsing Python that a model wrote, which may be invalid, without running it."""

from __future__ import annotations

import ast
import threading
import warnings

# ast.parse is not thread-safe in some Python 3.11 releases.
_lock = threading.Lock()
_NAME = "<generated>"
_SCOPES = (ast.FunctionDef, ast.ClassDef)
warnings.filterwarnings("ignore", module=_NAME)


def parse(source: str) -> ast.Module | None:
    with _lock:
        try:
            return ast.parse(source, _NAME)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None


def top_level(source: str) -> list[ast.stmt]:
    """Its statements, or none if it does not parse."""
    tree = parse(source)
    return tree.body if tree else []


def names_used(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def is_literal(node: ast.AST) -> bool:
    try:
        ast.literal_eval(node)
    except (ValueError, TypeError, RecursionError):
        return False
    return True


def definitions(source: str) -> dict[str, str]:
    """Top-level imports, functions, classes and constants, by the names that they bind."""
    found = {}
    for node in top_level(source):
        match node:
            case ast.Import() | ast.ImportFrom():
                names = [(alias.asname or alias.name).partition(".")[0] for alias in node.names if alias.name != "*"]
            case ast.FunctionDef() | ast.ClassDef():
                names = [node.name]
            case ast.Assign(targets=[ast.Name(id=name)]) if name.isupper() or is_literal(node.value):
                names = [name]
            case _:
                continue
        start = min([node.lineno, *(each.lineno for each in getattr(node, "decorator_list", ()))])
        found.update(dict.fromkeys(names, "\n".join(source.split("\n")[start - 1 : node.end_lineno])))
    return found


def only_defines(tree: ast.Module) -> bool:
    """Whether this is a module with functions of its own, and not a function's body."""
    return any(isinstance(node, _SCOPES) for node in tree.body) and not returns(tree)


def returns(tree: ast.Module) -> bool:
    loose = (inner for node in tree.body if not isinstance(node, _SCOPES) for inner in ast.walk(node))
    return any(isinstance(each, ast.Return) for each in loose)


def does_nothing(statement: ast.stmt) -> bool:
    match statement:
        case ast.Pass() | ast.Expr(value=ast.Constant()):
            return True
        case ast.Raise(exc=ast.Name(id=name) | ast.Call(func=ast.Name(id=name))):
            return name == "NotImplementedError"
    return False
