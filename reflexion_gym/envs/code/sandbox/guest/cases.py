"""Running the `unittest` classes and pytest-style functions that a task's test has defined and not called itself."""

from __future__ import annotations

import contextlib
import os
import sys
import types
from collections.abc import Collection
from typing import Any

from .source_analysis import globals_read

TEST_FILE = "test.py"
_PYTEST_OPTIONS = (
    "-c",
    os.devnull,
    "--noconftest",
    "-p",
    "no:cacheprovider",
    "-p",
    "no:faulthandler",
    "-p",
    "no:terminal",
)
_PYTEST_HOOKS = {"setup_function", "teardown_function", "setup_module", "teardown_module"}
_COROUTINE = 0x80
_PASSED = "__passed__"  # marks a class whose cases have run


class BrokenTask(BaseException):
    """The tests are at fault, and not the program."""


def take_over_runners(module: types.ModuleType, identifiers: Collection[str], undoing: contextlib.ExitStack) -> None:
    """Replaces `unittest.main` and other test runners, which would look for a file or only print the failures."""

    def replace(owner: Any, name: str, function: Any) -> None:
        undoing.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, function)

    if "pytest" in identifiers and "main" in identifiers:
        with contextlib.suppress(ImportError):
            replace(__import__("pytest"), "main", lambda *_, **__: 0)  # Its cases are run afterwards.
    if "unittest" in identifiers:
        import unittest

        def main(*_: Any, **__: Any) -> Any:
            return types.SimpleNamespace(result=_run_suite(unittest.TestLoader().loadTestsFromModule(module))[0])

        replace(unittest, "main", main)
        replace(unittest.TextTestRunner, "run", lambda _, suite: _run_suite(suite)[0])


def run_cases(module: types.ModuleType, source: str) -> None:
    """Raises the error of the first case that fails."""
    unittest = sys.modules.get("unittest")
    own = {name: value for name, value in vars(module).items() if _is_case(name, value, unittest)}
    if not own:
        return
    classes = [value for value in own.values() if isinstance(value, type)]
    suites = [cls for cls in classes if unittest and issubclass(cls, unittest.TestCase)]
    mixins = [cls for cls in classes if cls not in suites and any(issubclass(suite, cls) for suite in suites)]
    called = globals_read(source)
    done = [value for name, value in own.items() if (_PASSED in vars(value) if value in classes else name in called)]
    own = {name: value for name, value in own.items() if value not in done and value not in mixins}
    others, ran = [value for value in own.values() if value not in suites], len(done)
    has_fixtures = not _PYTEST_HOOKS.isdisjoint(vars(module))
    if own and ("pytest" in source or (others and has_fixtures) or not all(map(_needs_no_arguments, others))):
        ran += _run_with_pytest(module, own)
    else:
        if unittest and (due := [suite for suite in suites if suite not in done]):
            ran += _run_suite(unittest.TestSuite(map(unittest.TestLoader().loadTestsFromTestCase, due)))[1]
        for function in others:
            function() if not function.__code__.co_flags & _COROUTINE else __import__("asyncio").run(function())
        ran += len(others)
    if not ran:
        raise BrokenTask("none of its test cases ran")


def _is_case(name: str, value: Any, unittest: Any) -> bool:
    if type(value) is types.FunctionType:
        written = getattr(value, "__wrapped__", value)
        return name.startswith("test") and "__main__" in (value.__module__, getattr(written, "__module__", ""))
    if not isinstance(value, type) or value.__module__ != "__main__":
        return False
    has_tests = name.startswith("Test") and any(each.startswith("test") for each in dir(value))
    return has_tests or bool(unittest and issubclass(value, unittest.TestCase))


def _needs_no_arguments(case: Any) -> bool:
    return not isinstance(case, type) and case.__code__.co_argcount == len(case.__defaults__ or ())


def _run_suite(suite: Any) -> tuple[Any, int]:
    """Runs a `unittest` suite, and returns its result and the number of passed cases. Raises at the first failure."""
    import unittest

    errors: list[BaseException] = []
    passed = []

    class Result(unittest.TestResult):
        def addError(self, test: Any, err: Any) -> None:
            errors.append(err[1])
            self.stop()

        addFailure = addError

        def addSubTest(self, test: Any, subtest: Any, err: Any) -> None:
            if err:
                self.addError(test, err)

        def addUnexpectedSuccess(self, test: Any) -> None:
            errors.append(AssertionError())

        def addSuccess(self, test: Any) -> None:
            passed.append(test)

    suite.run(result := Result())
    if errors:
        raise errors[0]
    for test in passed:
        setattr(type(test), _PASSED, True)
    return result, len(passed)


def _run_with_pytest(module: types.ModuleType, cases: Collection[str]) -> int:
    try:
        import pytest
        from _pytest.config import main
    except ImportError:
        raise BrokenTask("it needs pytest, which is not installed") from None

    errors: list[BaseException] = []
    passed = []

    class InMemory(pytest.Module):  # type: ignore[misc]
        """Gives pytest the tests from memory, because the program could read them from a file."""

        def _getobj(self) -> types.ModuleType:
            return module

        def istestfunction(self, thing: object, name: str) -> bool:
            return name in cases and super().istestfunction(thing, name)

    class Plugin:
        def pytest_collection(self, session: Any) -> bool:
            session.items = list(session.genitems(InMemory.from_parent(session, path=session.path / TEST_FILE)))
            return True

        def pytest_collectreport(self, report: Any) -> None:
            if report.failed:
                errors.append(BrokenTask(f"pytest cannot collect it ({str(report.longrepr)[-200:]})"))

        @pytest.hookimpl(hookwrapper=True, tryfirst=True)  # type: ignore[untyped-decorator]
        def pytest_runtest_makereport(self, call: Any) -> Any:
            report = (yield).get_result()
            if report.failed and call.excinfo and call.excinfo.errisinstance(pytest.FixtureLookupError):
                errors.append(BrokenTask(f"it asks for the unknown fixture {call.excinfo.value.argname}"))
            elif report.failed:
                errors.append(call.excinfo.value if call.excinfo else AssertionError())
            elif report.passed and call.when == "call":
                passed.append(report)

    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    options = [
        *_PYTEST_OPTIONS,
        "--rootdir",
        os.getcwd(),
        "--basetemp",
        "pytest",
        "--capture=no",
        "--assert=plain",
        "-x",
    ]
    status = main(options, plugins=[Plugin()])
    if errors:
        raise errors[0]
    if status not in (0, 5):
        raise AssertionError if status in (1, 2) else BrokenTask(f"pytest ended with status {status}")
    return len(passed)
