"""Rust assertions, taken apart into what the candidate may see and what it may not."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any, NamedTuple

from reflexion_gym.sandbox.rust_syntax import bracketed, literal, split, tokens_of, without_comments

_ASSERTION = re.compile(r"(assert|assert_eq|assert_ne)\s*!\s*\(")
_NEAR = re.compile(r"\((?P<difference>.*)\)\s*\.abs\(\)\s*<=?\s*(?P<tolerance>[\w.:+-]+)", re.DOTALL)
_EPSILON = 2.220446049250313e-16


class Check(NamedTuple):
    """Only `setup` and `call` are compiled."""

    setup: str
    call: str
    expected: Any
    equal: bool = True
    tolerance: float | None = None

    def accepts(self, printed: str) -> bool:
        try:
            actual = literal(printed)
        except ValueError:
            return False
        if self.tolerance is not None:
            return actual[0] == "float" and bool(abs(actual[1] - self.expected[1]) <= self.tolerance)
        return bool(actual == self.expected) == self.equal


def parse_checks(source: str, entry_point: str) -> list[Check]:
    """From statements, or from a `fn main` around them. Raises `ValueError` for an assertion that cannot be split."""
    if (main := re.search(r"\bfn main\s*\(\s*\)", source)) and (body := bracketed(source, main.end())):
        source = body[0]
    checks, setup, callers = [], "", {entry_point}
    for statement in split(without_comments(source), ";"):
        assertion = _ASSERTION.match(statement)
        if assertion and (inside := bracketed(statement)) and inside[1] == len(statement):
            checks.append(_check(assertion[1], split(inside[0], ","), callers)._replace(setup=setup))
            setup = ""
        elif any(token.startswith(("assert", "panic")) for token in tokens_of(statement)):
            raise ValueError(f"an assertion stands inside other code: {statement[:80]}")
        else:
            setup += f"{statement}; "
            if (binding := re.match(r"let (?:mut )?(\w+)", statement)) and callers & set(tokens_of(statement)):
                callers.add(binding[1])
    return checks


def _check(macro: str, arguments: list[str], callers: Collection[str]) -> Check:
    def calls(expression: str) -> bool:
        return any(token in callers for token in tokens_of(expression))

    def compared(sides: list[str], **how: Any) -> Check:
        if len(sides) != 2 or calls(sides[0]) == calls(sides[1]):
            raise ValueError(f"one side must call the function and the other be a literal: {', '.join(sides)[:80]}")
        call, expected = sides if calls(sides[0]) else sides[::-1]
        return Check("", call, literal(expected), **how)

    if macro != "assert":
        return compared(arguments[:2], equal=macro == "assert_eq")
    condition = arguments[0] if arguments else ""
    if near := _NEAR.fullmatch(condition):
        tolerance = _EPSILON if near["tolerance"].endswith("EPSILON") else float(literal(near["tolerance"])[1])
        call, *expected = split(near["difference"], "-")
        value = near["difference"].strip()[len(call) :].strip()[1:] if expected else ""
        check = compared([call, value], tolerance=tolerance)
        if check.expected[0] != "float":
            raise ValueError(f"only floats are compared with a tolerance: {condition[:80]}")
        return check
    for operator in ("==", "!="):
        if len(sides := split(condition, operator)) > 1:
            return compared(sides, equal=operator == "==")
    if len(split(condition, "<", ">", "<=", "&", "|")) > 1:
        raise ValueError(f"only equality can be checked outside the program: {condition[:80]}")
    return compared([condition.removeprefix("!"), "false" if condition.startswith("!") else "true"])
