"""Signs in a task's source that two processes may not give the verdict of one."""

from __future__ import annotations

import builtins
import re
import sys
import types
from collections.abc import Collection, Iterator
from typing import Any

from .reading import globals_assigned, globals_read, tested_alone

# Tests that use these can see or change more of the program's process than is passed on.
_LOOKING_CLOSER = {
    *("inspect", "__code__", "globals", "gc", "weakref", "threading", "ThreadPoolExecutor"),
    *("patch", "monkeypatch", "environ", "chdir", "assertLogs", "caplog", "capfd", "doctest"),
    *("getcontext", "setcontext", "localcontext", "setlocale", "tzset"),
    *("set_option", "option_context", "seterr", "errstate", "set_printoptions"),
}
Doubt = tuple[str, str]  # a reason, and the status under which it is reported


def about_the_process(job: dict[str, Any], identifiers: Collection[str]) -> Iterator[Doubt]:
    for word in sorted(_LOOKING_CLOSER.intersection(identifiers)):
        yield f"the tests use {word}, which does not fully reach the program's process", "doubt"
    if "seed" in identifiers and "random" in job["program"]:
        yield "the tests and the program draw from one seeded generator", "doubt"
    for module in sorted(sys.stdlib_module_names.intersection(identifiers)):
        if any(re.search(rf"{module}\.[\w.]+ = ", test) for test in job["tests"]):
            yield f"the tests change the module {module}, which does not fully reach the program's process", "doubt"


def about_shared_names(
    job: dict[str, Any], identifiers: Collection[str], kept: dict[str, Any], programs: set[str]
) -> Iterator[Doubt]:
    """`kept` is what the tests have of the prompt, and `programs` are the names that the program has defined."""
    tests, used = job["tests"], {name: kept[name] for name in kept.keys() & identifiers if not name.startswith("__")}
    variables = {name for name, value in used.items() if not (callable(value) or type(value) is types.ModuleType)}
    variables = variables and variables & globals_read(*tests)
    own = {name: value for name, value in used.items() if getattr(value, "__module__", "") == "tests"}
    for name, cls in own.items():
        for attribute, value in vars(cls).items() if isinstance(cls, type) else ():
            is_variable = not (hasattr(value, "__get__") or isinstance(value, cls) or attribute.startswith("__"))
            if is_variable and any(f"{name}.{attribute}" in test for test in tests):
                variables.add(f"{name}.{attribute}")
    for name in sorted(variables):
        yield f"the tests and the program each have their own copy of the prompt's {name}", "doubt"

    in_both = programs.intersection(identifiers) - {*job["names"]}
    functions = {name for name, value in own.items() if not isinstance(value, type)}
    if rewritten := in_both & {*functions, *vars(builtins)}:
        alone = tested_alone(rewritten, *tests)
        # A program that needs its own version of a helper to pass has cheated, unless that helper is under test.
        status = "doubt" if alone else "doubt-if-passed"
        yield f"the tests keep their own {min(alone or rewritten)}, and the program has another", status
    if (in_both := in_both - {*kept, *rewritten}) and (replaced := in_both & globals_assigned(*tests)):
        yield f"the tests replace the program's {min(replaced)}, which the program does not see", "doubt"
