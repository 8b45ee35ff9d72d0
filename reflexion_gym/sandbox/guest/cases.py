"""Running the `unittest` classes and pytest-style functions that a task's test has defined and not called itself."""

from __future__ import annotations

import ast
import contextlib
import os
import sys
import types
from collections.abc import Collection
from typing import Any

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
_COROUTINE = 0x80


class BrokenTask(BaseException):
    """The tests are at fault, and not the program."""


def silence_runners(identifiers: Collection[str], undoing: contextlib.ExitStack) -> None:
    """A test may end in `unittest.main()`. That would look for a file, and its cases are run afterwards anyway."""
    for name in {"unittest", "pytest"}.intersection(identifiers) if "main" in identifiers else ():
        with contextlib.suppress(ImportError):
            module = __import__(name)
            undoing.callback(setattr, module, "main", module.main)
            vars(module)["main"] = lambda *positional, **named: 0


def run_cases(module: types.ModuleType, source: str) -> None:
    """Raises the error of the first case that fails."""
    unittest = sys.modules.get("unittest")
    own = {name: value for name, value in vars(module).items() if _is_case(name, value, unittest)}
    if own:
        called = {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}
        own = {name: value for name, value in own.items() if isinstance(value, type) or name not in called}
    if not own:
        return
    suites = [
        value for value in own.values() if unittest and isinstance(value, type) and issubclass(value, unittest.TestCase)
    ]
    others = [value for value in own.values() if value not in suites]
    if "pytest" in source or not all(map(_needs_no_arguments, others)):
        ran = _run_with_pytest(module, own)
    else:
        ran = _run_with_unittest(suites) if suites else 0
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


def _run_with_unittest(classes: list[Any]) -> int:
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

    unittest.TestSuite(map(unittest.TestLoader().loadTestsFromTestCase, classes)).run(Result())
    if errors:
        raise errors[0]
    return len(passed)


def _run_with_pytest(module: types.ModuleType, cases: Collection[str]) -> int:
    try:
        import pytest
        from _pytest.config import main
    except ImportError:
        raise BrokenTask("it needs pytest, which is not installed") from None

    errors: list[BaseException] = []
    passed = []

    class InMemory(pytest.Module):  # type: ignore[misc]
        """A file would lie within the program's reach."""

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
