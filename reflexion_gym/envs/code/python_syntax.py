"""Parsing Python that may be anything, without running it."""

from __future__ import annotations

import ast
import threading
import warnings

# ast.parse is not thread-safe in some Python 3.11 releases.
_lock = threading.Lock()
_NAME = "<generated>"
warnings.filterwarnings("ignore", module=_NAME)


def parse(source: str) -> ast.Module | None:
    with _lock:
        try:
            return ast.parse(source, _NAME)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None


def names_used(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def is_literal(node: ast.AST) -> bool:
    try:
        ast.literal_eval(node)
    except (ValueError, TypeError, RecursionError):
        return False
    return True
