"""The checker's process. It holds the tests, and only it can report a result."""

from __future__ import annotations

import contextlib
import json
import random
import reprlib
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from .cases import TEST_FILE, BrokenTask, run_cases, take_over_runners
from .plain_tests import code_within
from .programs import PlainProgram, SeparateProgram
from .source_analysis import OWN_MODULES

Program = PlainProgram | SeparateProgram
ResultLine = tuple[str, ...]

_RESULTS = 5
_PASSED = ("passed",)
_shown = reprlib.Repr()
_shown.maxlist = _shown.maxtuple = _shown.maxset = _shown.maxdict = 30
_shown.maxstring = _shown.maxother = 200


def check() -> bool:
    """Reads the job from standard input, and writes one line for loading the program and one for each test.

    Returns whether the job ended in good order.
    """
    with open(0, "rb") as file:
        job = json.loads(file.read())
    module = types.ModuleType("tests")
    sys.modules.update(dict.fromkeys(OWN_MODULES, module))
    random.seed(0)
    with open(_RESULTS, "w", buffering=1) as results, contextlib.ExitStack() as undoing:

        def report(status: str, *details: str) -> None:
            results.write(json.dumps([status, *details, "", ""][:3]) + "\n")

        program = PlainProgram(vars(module), job) if job["plain"] else SeparateProgram(vars(module), job, report)
        undoing.callback(program.close)
        undoing.callback(sys.setrecursionlimit, sys.getrecursionlimit())
        for outcome in _outcomes(job, module, program, undoing):
            report(*outcome)
        return not program.end_cause


def _outcomes(
    job: dict[str, Any], module: types.ModuleType, program: Program, undoing: contextlib.ExitStack
) -> Iterator[ResultLine]:
    try:
        exec(compile(job["preamble"], "preamble.py", "exec", dont_inherit=True), vars(module))
    except Exception as error:  # noqa: BLE001
        yield "broken-task", f"{error!r:.200}"
        return
    yield ("started",)
    tests = list(map(_compiled, job["tests"]))
    valid = [test for test in tests if isinstance(test, types.CodeType)]
    identifiers = {name for test in valid for name in _identifiers(test)}

    def load() -> ResultLine:
        defined = program.load(valid, identifiers, undoing)
        module.__name__ = "__main__"
        take_over_runners(module, identifiers, undoing)
        return next((("undefined", name) for name in job["names"] if name not in defined), _PASSED)

    def run(source: str, test: types.CodeType | SyntaxError) -> ResultLine:
        if isinstance(test, SyntaxError):
            raise test
        try:
            exec(test, vars(module))
        except SystemExit as ending:
            if ending.code or program.explanation_of(ending) is not None:
                raise
        if job["trusted"]:
            run_cases(module, source)
            if not program.was_used:
                raise BrokenTask("it never calls the solution")
        return _PASSED

    yield (loading := _attempt(program, False, load))
    for source, test in zip(job["tests"], tests, strict=True):
        if program.end_cause or loading != _PASSED:
            return
        yield _attempt(program, job["trusted"], run, source, test)


def _compiled(test: str) -> types.CodeType | SyntaxError:
    try:
        return compile(test, TEST_FILE, "exec", dont_inherit=True)
    except SyntaxError as error:
        return error


def _identifiers(test: types.CodeType) -> Iterator[str]:
    for code in code_within(test):
        yield from (*code.co_names, *code.co_varnames, *code.co_cellvars)


def _attempt(program: Program, trusted: bool, work: Callable[..., ResultLine], *arguments: Any) -> ResultLine:
    program.begin_test()
    try:
        outcome = work(*arguments)
    except BaseException as error:  # noqa: BLE001
        outcome = () if program.end_cause else _failure(error, program, trusted)
    return (program.end_cause,) if program.end_cause else outcome


def _failure(error: BaseException, program: Program, trusted: bool) -> ResultLine:
    if (explanation := program.explanation_of(error)) is not None:
        return "raised", explanation, type(error).__name__
    if isinstance(error, BrokenTask):
        return "broken-task", str(error)
    is_missing = isinstance(error, ImportError) and error.name not in OWN_MODULES
    if trusted and (is_missing or (isinstance(error, SyntaxError) and error.filename == TEST_FILE)):
        return "broken-task", f"{error!r:.200}"
    if trusted and isinstance(error, PermissionError) and isinstance(program, SeparateProgram):
        return "refused", str(error)[:200]
    returned = "".join(f"returned {_show(_shown.repr, value)}" for value in program.returned)
    if isinstance(error, AssertionError):
        return "failed", returned
    return "failed", f"{returned}{', and ' if returned else ''}the test raised {_show(repr, error)[:200]}"


def _show(how: Callable[[Any], str], value: Any) -> str:
    try:
        return how(value)
    except BaseException:  # noqa: BLE001
        return f"<{type(value).__name__} object>"
