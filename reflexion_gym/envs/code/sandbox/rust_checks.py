"""Rust assertions, taken apart into what the candidate may see and what it may not."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from reflexion_gym.envs.code.sandbox.rust_syntax import bracketed, literal, split, tokens_of, without_comments

_ASSERTION = re.compile(r"(assert|assert_eq|assert_ne)\s*!\s*\(")
_NEAR = re.compile(r"\((?P<difference>.*)\)\s*\.abs\(\)\s*<=?\s*(?P<tolerance>[\w.:+-]+)", re.DOTALL)
_TEST_FUNCTION = re.compile(r"(?:#\[[^\]]*\]\s*)*?#\[test\]\s*(?:#\[[^\]]*\]\s*)*(?:pub )?fn \w+\s*\(\s*\)")
_CONSTANT = re.compile(r"let (\w+)\s*(?::[^=]*)?=(.*)", re.DOTALL)
_EPSILON = 2.220446049250313e-16


class Check(NamedTuple):
    """One assertion. Only `setup` and `call` are compiled, so the program never sees `expected`."""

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
    """Returns the assertions in bare statements, in a `fn main`, or in `#[test]` functions.

    Raises `ValueError` for an assertion that cannot be split into a call and an expected value.
    """
    if _TEST_FUNCTION.search(source):
        source = without_comments(source)
        # A module may test any function of the program.
        callers = {entry_point, *re.findall(r"(?<![\w.:!])([a-z_]\w*)\s*\(", source)}
        return _checks_in(_flattened(source), callers)
    if (main := re.search(r"\bfn main\s*\(\s*\)", source)) and (body := bracketed(source, main.end())):
        source = body[0]
    return _checks_in(source, {entry_point})


def _flattened(module: str) -> str:
    """Returns a test module's imports and helpers, followed by the statements of all its tests."""
    if (opening := re.search(r"\bmod \w+\s*(?=\{)", module)) and (inside := bracketed(module, opening.end())):
        if _TEST_FUNCTION.search(module[: opening.start()] + module[inside[1] :]):
            raise ValueError("its tests stand in more than one module")
        module = inside[0]
    bodies = []
    while (test := _TEST_FUNCTION.search(module)) and (body := bracketed(module, test.end())):
        if "should_panic" in test[0]:
            raise ValueError("a test expects a panic")
        bodies += [] if "#[ignore" in test[0] else [body[0]]
        module = module[: test.start()] + module[body[1] :]
    return ";".join([re.sub(r"\buse (?:super|crate)::[^;]*;", "", module), *bodies])


def _checks_in(source: str, callers: set[str]) -> list[Check]:
    checks, setup = [], ""
    known: dict[str, str] = {}  # the values of constants, by name
    held_back: dict[str, str] = {}  # their statements, which are compiled only if a call needs them

    def declared_for(code: str) -> str:
        return "".join(f"{held_back.pop(name)}; " for name in dict.fromkeys(tokens_of(code)) if name in held_back)

    for statement in split(without_comments(source), ";"):
        assertion, tokens = _ASSERTION.match(statement), tokens_of(statement)
        if assertion and (inside := bracketed(statement)) and inside[1] == len(statement):
            check = _check(assertion[1], split(inside[0], ","), callers, known)
            checks.append(check._replace(setup=setup + declared_for(check.call)))
            setup, changed = "", check.call
        elif any(token.startswith(("assert", "panic")) for token in tokens):
            raise ValueError(f"an assertion stands inside other code: {statement[:80]}")
        elif (constant := _CONSTANT.fullmatch(statement)) and _is_literal(constant[2]):
            held_back[constant[1]], known[constant[1]], changed = statement, constant[2], ""
            callers.discard(constant[1])
        else:
            setup, changed = f"{setup}{declared_for(statement)}{statement}; ", statement
            if binding := re.match(r"let (?:mut )?(\w+)", statement):
                known.pop(binding[1], None)
                callers.update([binding[1]] if callers & set(tokens) else ())
        callers.update(re.findall(r"&\s*mut (\w+)", changed))
    return checks


def _is_literal(source: str) -> bool:
    try:
        literal(source)
    except ValueError:
        return False
    return True


def _check(macro: str, arguments: list[str], callers: Collection[str], known: Mapping[str, str]) -> Check:
    def calls(expression: str) -> bool:
        return any(token in callers for token in tokens_of(expression))

    def compared(sides: list[str], **how: Any) -> Check:
        if len(sides) != 2 or calls(sides[0]) == calls(sides[1]):
            raise ValueError(f"one side must call the function and the other be a literal: {', '.join(sides)[:80]}")
        call, expected = sides if calls(sides[0]) else sides[::-1]
        return Check("", call, literal(known.get(expected.strip(), expected)), **how)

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
