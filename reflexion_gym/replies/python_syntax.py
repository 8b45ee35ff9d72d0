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
    """Returns the code's syntax tree, or `None` if it does not parse.

    Args:
        source: Python code, which may be invalid.
    """
    with _lock:
        try:
            return ast.parse(source, _NAME)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None


def top_level(source: str) -> list[ast.stmt]:
    """Returns the code's top-level statements, or none if it does not parse.

    Args:
        source: Python code, which may be invalid.
    """
    tree = parse(source)
    return tree.body if tree else []


def names_used(tree: ast.AST) -> set[str]:
    """Returns the names that the code reads or assigns.

    Args:
        tree: Parsed code.
    """
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def is_literal(node: ast.AST) -> bool:
    """Returns whether an expression is a plain value, such as a number or a list of strings.

    Args:
        node: The expression.
    """
    try:
        ast.literal_eval(node)
    except (ValueError, TypeError, RecursionError):
        return False
    return True


def definitions(source: str) -> dict[str, str]:
    """Returns the source of each top-level import, function, class and constant, by the name that it binds.

    Args:
        source: Python code, which may be invalid.
    """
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
    """Returns whether the code is a module with functions or classes of its own, and not a function's body.

    Args:
        tree: Parsed code.
    """
    return any(isinstance(node, _SCOPES) for node in tree.body) and not returns(tree)


def returns(tree: ast.Module) -> bool:
    """Returns whether the code has a `return` outside its functions and classes.

    Args:
        tree: Parsed code.
    """
    loose = (inner for node in tree.body if not isinstance(node, _SCOPES) for inner in ast.walk(node))
    return any(isinstance(each, ast.Return) for each in loose)


def does_nothing(statement: ast.stmt) -> bool:
    """Returns whether a statement is a placeholder: `pass`, a constant or `raise NotImplementedError`.

    Args:
        statement: The statement.
    """
    match statement:
        case ast.Pass() | ast.Expr(value=ast.Constant()):
            return True
        case ast.Raise(exc=ast.Name(id=name) | ast.Call(func=ast.Name(id=name))):
            return name == "NotImplementedError"
    return False
