"""The program as the tests see it: in another process, or for a plain run in their own."""

from __future__ import annotations

import builtins
import contextlib
import re
import sys
import types
from collections.abc import Callable, Collection, Sequence
from importlib import import_module
from typing import Any

from . import source_analysis
from .candidate import explain, line_in_program, run_program
from .crossing.kinds import VALUE_BASES, Parts
from .crossing.stand_ins import is_stand_in
from .link import CheckerPeer
from .plain_tests import what_tests_also_use
from .process_state import StateWatcher

_ALIASES = {"np": "numpy", "numpy": "numpy", "pd": "pandas", "pandas": "pandas", "pytest": "pytest"}


class PlainProgram:
    """The program in a plain run. It shares the tests' namespace, so it can fool them."""

    end_cause, was_used = "", True
    returned: Sequence[Any] = ()

    def __init__(self, namespace: dict[str, Any], job: dict[str, Any]) -> None:
        self._namespace, self._job, self._is_loading = namespace, job, True

    def load(
        self, tests: Sequence[types.CodeType], identifiers: Collection[str], undoing: contextlib.ExitStack
    ) -> Collection[str]:
        self._namespace["__name__"] = "solution"
        defined = run_program(self._namespace, "", self._job["program"], self._job["names"])
        self._is_loading, self.was_used = False, not set(identifiers).isdisjoint(defined)
        return defined

    def begin_test(self) -> None:
        pass

    def explanation_of(self, error: BaseException) -> str | None:
        """Returns the error's message and line, or `None` if it did not come from the program."""
        return explain(error) if self._is_loading or line_in_program(error) else None

    def close(self) -> None:
        pass


class SeparateProgram:
    """The program in a guarded run. It is in another process, and the tests get copies and stand-ins."""

    def __init__(self, namespace: dict[str, Any], job: dict[str, Any], report: Callable[[str, str], None]) -> None:
        self._namespace, self._job = namespace, job
        self._report = report
        self._link = CheckerPeer(namespace, report)
        self._fetched: dict[str, Any] = {}
        self._on_offer: set[str] = set()
        self._patched: set[str] = set()
        self._turns_before = 0

    @property
    def end_cause(self) -> str:
        return self._link.end_cause

    @property
    def returned(self) -> Sequence[Any]:
        return self._link.returned

    @property
    def was_used(self) -> bool:
        return self._link.turns > self._turns_before or not all(map(is_stand_in, self._fetched.values()))

    def load(
        self, tests: Sequence[types.CodeType], identifiers: Collection[str], undoing: contextlib.ExitStack
    ) -> Collection[str]:
        """Loads the program, and gives the tests the names that they need from it.

        The tests keep their own builtins, and their own copy of all that the preamble defines in full.
        """
        link, namespace, job = self._link, self._namespace, self._job
        names, text = tuple(job["names"]), "\n".join(job["tests"])
        given = [name for name, value in namespace.items() if getattr(value, "__module__", "") == "tests"]
        may_have_stubs = any(isinstance(namespace[name], type) or name not in names for name in given) or any(
            namespace[name] is None or namespace[name] is ... for name in namespace.keys() & identifiers
        )
        stubs = source_analysis.stubs(job["preamble"]) if may_have_stubs else set()
        in_both = set(re.findall(r"^class (\w+)", text, re.MULTILINE)) if "class " in text else set()
        in_both &= set(re.findall(r"^class (\w+)", job["program"], re.MULTILINE))
        link.twins = frozenset(
            {name for name in given if isinstance(namespace[name], type)} - {*stubs, *names} | in_both
        )
        link.holder = names[0] if f"{names[0]}()." in text else ""
        link.comparisons.functions = {names[0]} - (
            {*stubs} - {link.holder} if isinstance(namespace.get(names[0]), type) else set()
        )
        link.expected_errors = set(identifiers)

        defined, values = link.ask("load", job["preamble"], job["program"], names, tuple(link.twins))
        theirs = {name for name in defined if type(name) is str and not name.startswith("__")}
        kept = {name: value for name, value in namespace.items() if name not in stubs and name not in names}
        if job["trusted"]:
            if used := what_tests_also_use(text, tests, kept, job["program"], theirs - {*names} - _modules_in(kept)):
                link.not_plain(f"the tests use {used}")
            self._report_redefined_helpers(theirs.intersection(identifiers) - link.twins - stubs - {*names}, kept)
        if lacking := tuple(source_analysis.imports_for(job["program"], text, {*theirs, *namespace})):
            link.ask("import", *lacking)
        self._keep(names, values)
        self._on_offer = theirs - {*namespace, *vars(builtins)} | (theirs & stubs - {*names})
        if self._on_offer.intersection(identifiers):
            self._fetch(sorted(self._on_offer & source_analysis.globals_read(*job["tests"])), text)
        namespace["__getattr__"] = self._import
        state_watcher = StateWatcher(text, identifiers, undoing)
        self._patched = {name for name in theirs if state_watcher.may_patch(name)}
        self._fetch(sorted(self._patched & self._on_offer - {*self._fetched}))
        link.on_send, link.on_variable = lambda: state_watcher.state_changes(self._replaced()), self._update
        return theirs

    def begin_test(self) -> None:
        self._link.returned, self._link.raised, self._turns_before = [], None, self._link.turns

    def explanation_of(self, error: BaseException) -> str | None:
        raised = self._link.raised
        if raised and raised[0] is error:
            return raised[1]
        return None

    def close(self) -> None:
        self._link.end_cause = self._link.end_cause or "closed"
        self._link.channel.close()

    def _report_redefined_helpers(self, shared: set[str], kept: dict[str, Any]) -> None:
        """Reports a builtin or helper of the tests that the program redefines. To pass only with that is cheating."""
        helpers = {
            name for name in shared if type(kept.get(name)) is types.FunctionType and kept[name].__module__ == "tests"
        }
        rewritten = helpers | (shared & vars(builtins).keys())
        if rewritten and not source_analysis.tested_alone(rewritten, *self._job["tests"]):
            self._report("rewrites", min(rewritten))

    def _keep(self, names: Sequence[str], values: Parts) -> None:
        self._fetched |= (new := dict(zip(names, values, strict=True)))
        self._namespace |= new

    def _fetch(self, names: Sequence[str], text: str = "") -> None:
        if names:
            self._keep(names, self._link.ask("fetch", *names))
        for name in names:
            is_module = name in _ALIASES or name in sys.stdlib_module_names
            if is_module and f"{name}." in text and type(self._fetched[name]) not in (*VALUE_BASES, type):
                # The tests count on the program's import, and must not get a forged `math.isclose`.
                if type(self._fetched[name]) is not types.ModuleType:
                    self._report("rewrites", name)
                self._namespace[name] = import_module(_ALIASES.get(name, name))

    def _import(self, name: str) -> Any:
        """For `from solution import name`."""
        if name not in self._on_offer:
            raise AttributeError(name)
        self._fetch([name])
        return self._namespace[name]

    def _update(self, name: str, value: Any) -> None:
        if self._namespace.get(name) is self._fetched[name] and not callable(self._fetched[name]):
            self._keep([name], (value,))

    def _replaced(self) -> Parts:
        """Returns the program's variables that the tests have patched by name.

        No other variable is sent, or a program could define `expected` and be sent the tests' value of it.
        """
        now, before = self._namespace, self._fetched
        names = self._patched & before.keys() & now.keys()
        return tuple(("solution", name, now[name]) for name in sorted(names) if now[name] is not before[name])


def _modules_in(namespace: dict[str, Any]) -> set[str]:
    return {name for name, value in namespace.items() if type(value) is types.ModuleType}
