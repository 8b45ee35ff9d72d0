"""Running a Python program against tests that stay in another process."""

from __future__ import annotations

import builtins
import json
from collections.abc import Sequence

from reflexion_gym.core.errors import DataError, ReflexionError
from reflexion_gym.sandbox.host import Limits, run_confined
from reflexion_gym.sandbox.report import WRONG, Failure, Report, ending

_BUILTIN_ERRORS = frozenset(name for name in vars(builtins) if name.endswith(("Error", "Exception", "Iteration")))


def run_python(
    program: str, tests: Sequence[str], *, names: Sequence[str], preamble: str, limits: Limits, trusted: bool = False
) -> Report:
    """Both sides run `preamble` first. Of the program, the tests see only `names`.

    `trusted` tests are a task's own. They are confined too, but may share a process with earlier ones.
    """
    job = {"program": program, "preamble": preamble, "tests": list(tests), "names": list(names), "trusted": trusted}
    finished = run_confined({"kind": "python", "trusted": trusted}, json.dumps(job), limits)
    lines = [json.loads(line) for line in finished.results.splitlines(keepends=True) if line.endswith("\n")]
    if not lines:
        raise ReflexionError(f"The checker did not start ({finished.causes[0]}). Raise memory_mb or cpu_seconds.")
    for status, detail, _ in lines:
        if status == "broken-task":
            raise DataError(f"The task's own prompt or test does not work: {detail}. Correct the task.")
    checker, candidate = finished.causes
    outcomes = [_failure(*line, died_of=candidate, limits=limits) for line in lines[1:]]
    if checker and len(outcomes) <= len(tests):  # Cut off in mid-test, by a limit or by what it was sent.
        outcomes.append(ending(checker, limits))
    elif len(outcomes) <= len(tests) and not any(outcomes):
        outcomes.append(ending("exit", limits))
    return Report(outcomes[0], outcomes[1:])


def _failure(status: str, detail: str, error: str, *, died_of: str, limits: Limits) -> Failure | None:
    match status:
        case "passed":
            return None
        case "failed":
            return Failure(WRONG, detail)
        case "undefined":
            return Failure(f"does not define {detail}")
        case "raised" if error == "EOFError":
            return Failure("raised EOFError, as input() has nothing to read", detail)
        case "raised" if error in _BUILTIN_ERRORS:
            return Failure(f"raised {error}", detail)
        case "raised":
            return Failure("raised an exception", f"{error[:80]}: {detail}")
    return ending(died_of if status == "died" else status, limits)
