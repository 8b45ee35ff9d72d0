"""A model's Python tests, in whatever style it wrote them, as short scripts that each end in one assert."""

from __future__ import annotations

import ast
import contextlib
import re
import sys
import textwrap
from collections.abc import Iterator, Sequence

from reflexion_gym.envs.code.programs import code_blocks
from reflexion_gym.replies.python_syntax import names_used, parse, top_level

_LONGEST_TEST_LINES = 12
_STATEMENT = re.compile(r"[\s>*`\d.)-]*(?=assert\b|self\.assert|\w+ = )")
_CONDITIONS = {
    "assertEqual": "{0} == {1}",
    "assertEquals": "{0} == {1}",
    **{f"assert{kind}Equal": "{0} == {1}" for kind in ("List", "Tuple", "Set", "Dict", "MultiLine")},
    "assertSequenceEqual": "list({0}) == list({1})",
    "assertCountEqual": "sorted({0}, key=repr) == sorted({1}, key=repr)",
    "assertNotEqual": "{0} != {1}",
    "assertTrue": "{0}",
    "assertFalse": "not {0}",
    "assertIs": "{0} is {1}",
    "assertIsNot": "{0} is not {1}",
    "assertIsNone": "{0} is None",
    "assertIsNotNone": "{0} is not None",
    "assertIn": "{0} in {1}",
    "assertNotIn": "{0} not in {1}",
    "assertIsInstance": "isinstance({0}, {1})",
    "assertGreater": "{0} > {1}",
    "assertGreaterEqual": "{0} >= {1}",
    "assertLess": "{0} < {1}",
    "assertLessEqual": "{0} <= {1}",
    "assertAlmostEqual": "round({0} - {1}, {places}) == 0",
}
_RAISES = "try:\n{body}\nexcept {error}:\n    pass\nelse:\n    assert False, 'nothing was raised'"


def python_tests(reply: str, function: str) -> list[str]:
    """Returns the tests in the reply. Asserts inside `function`, which is the function under test, are ignored."""
    trees = [parse(textwrap.dedent(block)) for block in code_blocks(reply) or [reply]]
    with contextlib.suppress(RecursionError):
        statements = [node for tree in trees if tree for node in tree.body] if all(trees) else []
        for body in (statements, _statements_among_prose(reply)):
            if tests := list(_scripts(_AsAsserts().visit(ast.Module(list(body), [])).body, [], function)):
                return tests
    return []


def _statements_among_prose(reply: str) -> Iterator[ast.stmt]:
    lines = reply.split("\n")
    for start, line in enumerate(lines):
        if not (opening := _STATEMENT.match(line)):
            continue
        for end in range(start + 1, start + 1 + _LONGEST_TEST_LINES):
            text = "\n".join([line[opening.end() :], *lines[start + 1 : end]])
            if tree := parse(textwrap.dedent(text).rstrip("` ")):
                yield tree.body[0]
                break


class _AsAsserts(ast.NodeTransformer):
    """Rewrites `unittest` and `pytest.raises` as plain statements."""

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        return ast.Assert(self.visit(node.test))

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        is_own = isinstance(node.value, ast.Name) and node.value.id in ("self", "cls")
        return ast.Name(f"self_{node.attr}", node.ctx) if is_own else self.generic_visit(node)

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        match self.generic_visit(node):
            case ast.Expr(value=ast.Call(func=ast.Name(id=name), args=args, keywords=keywords)):
                given = [f"({ast.unparse(each)})" for each in args]
                named = {keyword.arg: ast.unparse(keyword.value) for keyword in keywords}
                condition = _CONDITIONS.get(name.removeprefix("self_"), "")
                if name == "self_assertRaises" and len(given) > 1:
                    return _raises(f"{given[1]}({', '.join(given[2:])})", given[0]) or node
                if "delta" in named and "{places}" in condition:
                    condition = "abs({0} - {1}) <= {delta}"
                if condition and len(given) >= 1 + ("{1}" in condition):
                    places = named.get("places", given[2] if len(given) > 2 else "7")
                    test = condition.format(*given, places=places, delta=named.get("delta"))
                    return _statement(f"assert {test}") or node
        return node

    def visit_With(self, node: ast.With) -> ast.AST | list[ast.stmt]:
        self.generic_visit(node)
        match node.items[0].context_expr:
            case ast.Call(func=function, args=[error, *_]) if re.search("[Rr]aises", ast.unparse(function)):
                return _raises(ast.unparse(ast.Module(node.body, [])), ast.unparse(error)) or node
            case ast.Call(func=ast.Name(id="self_subTest")):
                return node.body
        return node


def _scripts(body: Sequence[ast.stmt], earlier: Sequence[ast.stmt], function: str) -> Iterator[str]:
    setup = list(earlier)
    for node in body:
        match node:
            case ast.ClassDef(body=members):
                methods = [each for each in members if isinstance(each, ast.FunctionDef)]
                fixtures = [line for each in methods if each.name.startswith("setUp") for line in each.body]
                yield from _scripts(members, [*setup, *fixtures], function)
            case ast.FunctionDef(name=name, body=inner) if name != function:
                yield from _scripts(inner, setup, function)
            case ast.If(body=inner) if "__name__" in names_used(node.test):
                yield from _scripts(inner, setup, function)
            case ast.FunctionDef():
                pass
            case _ if any(isinstance(each, ast.Assert) for each in ast.walk(node)):
                yield "\n".join(map(ast.unparse, [*_needed_by(node, setup, function), node]))
            case _:
                setup.append(node)


def _needed_by(test: ast.stmt, setup: Sequence[ast.stmt], function: str) -> list[ast.stmt]:
    """The earlier statements that set or may change what the test reads."""
    variables = {name for statement in setup for name in names_bound(statement)} - {function}
    needed: list[ast.stmt] = []
    wanted = names_used(test) & variables
    for statement in reversed(setup):
        bound, used = names_bound(statement), names_used(statement)
        sets_anew = isinstance(statement, ast.Assign | ast.Import | ast.ImportFrom) and bound
        if wanted & (bound if sets_anew else used) and not ast.unparse(statement).startswith(("print(", "self_assert")):
            needed.insert(0, statement)
            read = {each.id for each in ast.walk(statement) if isinstance(each, ast.Name) and _is_read(each)}
            wanted = (wanted - bound if sets_anew else wanted) | (read & variables)
    return needed


def names_bound(tree: ast.AST) -> set[str]:
    """Returns the names that the code assigns, takes as arguments, or imports from the standard library."""
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                names.add(name)
            case ast.Import(names=[ast.alias(name=module)]) | ast.ImportFrom(module=str(module)):
                if module.partition(".")[0] in sys.stdlib_module_names:
                    names |= {(alias.asname or alias.name).partition(".")[0] for alias in node.names}
    return names


def _is_read(name: ast.Name) -> bool:
    return isinstance(name.ctx, ast.Load)


def _raises(body: str, error: str) -> ast.stmt | None:
    return _statement(_RAISES.format(body=textwrap.indent(body, "    "), error=error))


def _statement(source: str) -> ast.stmt | None:
    return next(iter(top_level(source)), None)
