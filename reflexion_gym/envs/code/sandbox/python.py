"""Running a Python program against tests that stay in another process."""

from __future__ import annotations

import builtins
import json
import re
import warnings
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder
from typing import Any

from reflexion_gym.core.errors import DataError, ReflexionError, ReflexionWarning
from reflexion_gym.envs.code.sandbox.host import Limits, run_confined
from reflexion_gym.envs.code.sandbox.paths import MORE_PACKAGES
from reflexion_gym.envs.code.sandbox.report import LARGEST_MB, WRONG, Failure, Report, failure_of_early_end

_BUILTIN_ERRORS = frozenset(name for name in vars(builtins) if name.endswith(("Error", "Exception", "Iteration")))
# Signs that a test uses files or changes its process. It then gets a new one, in the program's folder.
_SIGNS_OF_SIDE_EFFECTS = (
    *("open(", "os.", "import os", "from os", "Path", "file", "tmp", "temp", "glob", "shutil", "sqlite", "save"),
    *("load(", "loadtxt", "csv", "pytest", "patch", "sys.", "logging", "asyncio", "async ", "thread", "class Test"),
)
_REMARKS = ("not-plain", "busy", "rewrites")  # lines that are no outcome of a test
_UNPICKLING = ("pickle.load(", "read_pickle(", "allow_pickle=True", "joblib.load(")
_FILE_PROPERTIES = ("st_mode", "mtime", "os.access(", "readlink", "islink", "is_symlink")
_WITHIN_THE_SANDBOX = (
    "Change the test to use only files in its working folder or from tempfile, without links, modes, dates, "
    "processes or the network."
)
_REMEDY = (
    "Change the test to compare plain values, or pass plain_run=True (--env-arg plain_run=true) to run tests and "
    "program in one process, where a program can cheat."
)


class NoVerdict(DataError):
    """The program passes a plain run and not the guarded one. It may be right, or it may have fooled the tests."""


def run_python(
    program: str,
    tests: Sequence[str],
    *,
    names: Sequence[str],
    preamble: str,
    limits: Limits,
    trusted: bool = False,
    plain: bool = False,
) -> Report:
    """Runs a program against tests.

    In the usual, guarded run, the program and the tests have a process each. In a plain run they share one, so the
    program can fool the tests.

    Args:
        program: The program's source.
        tests: The source of each test.
        names: The names that the program must define.
        preamble: Code that runs first, in both processes.
        limits: The limits on CPU time and memory.
        trusted: Whether the tests are the task's own. They are confined too, but may reuse the process of earlier ones.
            If they depend on more than plain arguments and results, they also get a plain run, and the program must
            pass both.
        plain: Whether to make only a plain run.

    Raises:
        NoVerdict: If the program passes the plain run and fails the guarded one.
    """
    job = {"program": program, "preamble": preamble, "tests": list(tests), "names": list(names), "trusted": trusted}
    if trusted and not plain and any(call in test for test in tests for call in _UNPICKLING):
        raise DataError(f"The task's test unpickles a file, by which a program could take it over. {_REMEDY}")
    report, reason = _run(job | {"plain": plain}, limits)
    if not (trusted and reason):
        return report
    if not report.first_failure:  # One process must now hold what two have held within their limits.
        limits = limits._replace(memory_mb=2 * limits.memory_mb)
    try:
        plainly = _run(job | {"plain": True}, limits)[0]
    except ReflexionError:  # In a plain run, the program itself can cause such an error.
        return report
    if report.first_failure and not plainly.first_failure:
        raise NoVerdict(
            f"The program passes only where it could fool the tests, so it has no verdict: {reason}. {_REMEDY}"
        )
    return report if report.first_failure else plainly


def _run(job: dict[str, Any], limits: Limits) -> tuple[Report, str]:
    """Returns the report, and why a plain run is needed too, or "". A program that cheats gets no plain run."""
    texts = (job["preamble"], *job["tests"])
    is_reusable = (
        job["trusted"]
        and not job["plain"]
        and not any(sign in text for text in texts for sign in _SIGNS_OF_SIDE_EFFECTS)
    )
    finished = run_confined(
        {"kind": "python", "is_reusable": is_reusable, "plain": job["plain"]}, json.dumps(job), limits
    )
    lines, (checker, candidate) = list(_lines(finished.results)), finished.causes
    if not lines:
        raise ReflexionError(f"The checker did not start ({checker}). Raise memory_mb or cpu_seconds.")
    for line in lines:
        _raise_if_the_task_is_at_fault(*line, job=job)
    if checker == "process" and job["trusted"] and not job["plain"]:
        raise DataError(f"The task's test starts a process, which the sandbox does not allow. {_WITHIN_THE_SANDBOX}")
    remarks = {status: detail for status, detail, _ in lines if status in _REMARKS}
    lines = [line for line in lines[1:] if line[0] not in _REMARKS]
    outcomes = [_failure(*line, died_of=candidate, limits=limits) for line in lines]
    if len(outcomes) <= len(job["tests"]) and (checker or not any(outcomes)):  # Cut off in mid-test.
        outcomes.append(failure_of_early_end(checker or "exit", limits))
    report, statuses = Report(outcomes[0], outcomes[1:]), {status for status, _, _ in lines}
    if statuses & {"agrees", "protocol"} or ("rewrites" in remarks and report.first_failure):
        return report, ""
    ran_out = {*finished.causes, *statuses} & {"cpu", "hoarding", "memory"}
    return report, remarks.get("not-plain") or (remarks.get("busy", "") if ran_out else "")


def _raise_if_the_task_is_at_fault(status: str, detail: str, error: str, *, job: dict[str, Any]) -> None:
    if status == "broken-task":
        hint = f", or install that package and name it in {MORE_PACKAGES}" * ("ModuleNotFound" in detail)
        raise DataError(f"The task's own prompt or test does not work: {detail}. Correct the task{hint}.")
    if not job["trusted"]:
        return
    if status == "tests-too-large":
        raise DataError(f"The task's test passes the program more than {LARGEST_MB} MB at once. {_REMEDY}")
    if status == "refused" or (error == "PermissionError" and _is_asked_for(detail, "\n".join(job["tests"]))):
        raise DataError(f"The task's test needs what the sandbox refuses: {detail}. {_WITHIN_THE_SANDBOX}")


def _is_asked_for(refusal: str, tests: str) -> bool:
    if path := re.search(r"Permission denied: '(/[^/']+/)", refusal):
        return f"'{path[1]}" in tests or f'"{path[1]}' in tests
    return any(word in tests for word in _FILE_PROPERTIES)


def _is_installed_but_not_offered(detail: str) -> bool:
    """Returns whether the missing package is installed, and warns if so. The user must decide whether to allow it."""
    name = "".join(re.findall(r"^No module named '(\w+)'", detail))
    if is_installed := bool(name and name != "reflexion_gym" and PathFinder.find_spec(name)):
        message = f"A program failed because it imports {name}. To allow that package, name it in {MORE_PACKAGES}."
        warnings.warn(message, ReflexionWarning, stacklevel=1)
    return is_installed


def _lines(results: str) -> Iterator[tuple[str, str, str]]:
    for line in results.splitlines(keepends=True):
        try:
            status, detail, error = map(str, json.loads(line))
        except (ValueError, TypeError):  # It was cut short, or in a plain run the program wrote it.
            continue
        yield status, detail, error


def _failure(status: str, detail: str, error: str, *, died_of: str, limits: Limits) -> Failure | None:
    match status:
        case "passed":
            return None
        case "failed":
            return Failure(WRONG, detail)
        case "undefined":
            return Failure(f"does not define {detail}")
        case "raised" if error in ("SystemExit", "MemoryError"):
            return failure_of_early_end("exit" if error == "SystemExit" else "memory", limits)
        case "raised" if error == "EOFError":
            return Failure("raised EOFError, as input() has nothing to read", detail)
        case "raised" if error == "ModuleNotFoundError" and _is_installed_but_not_offered(detail):
            return Failure("imported a package that is not offered", detail)
        case "raised" if error in _BUILTIN_ERRORS:
            return Failure(f"raised {error}", detail)
        case "raised":
            return Failure("raised an exception", f"{error[:80]}: {detail}")
    return failure_of_early_end(died_of if status == "died" else status, limits)
