"""The `self-tests` evaluator: the model's own unit tests decide whether to try again."""

from __future__ import annotations

import ast
import builtins
import contextlib
import functools
import re
from collections.abc import Iterator, Sequence
from itertools import chain, repeat

from reflexion_gym.core.call_context import once_per_task
from reflexion_gym.core.errors import ConfigError
from reflexion_gym.core.templates import fill_template
from reflexion_gym.core.trial import Trial, Verdict
from reflexion_gym.envs.code.sandbox.report import WRONG, Failure, Report
from reflexion_gym.envs.code.sandbox.rust import compiles
from reflexion_gym.envs.code.sandbox.rust_checks import parse_checks
from reflexion_gym.envs.code.sandbox.rust_syntax import bracketed
from reflexion_gym.envs.code.task import SCRIPT, PublicTask
from reflexion_gym.envs.code.written_tests import names_bound, python_tests
from reflexion_gym.models.model import ModelLike, as_model
from reflexion_gym.replies.python_syntax import definitions, names_used, parse, top_level

MAX_TESTS = 6
_CPU_SECONDS = 10
_LONGEST_REPLY = 50_000
_FORMS = {"python": "assert {}(...) == ...", "rust": "assert_eq!({}(...), ...);"}
_SCRIPT_FORM = f'assert {SCRIPT}("all of standard input") == "what is printed, without the last line break"'
_NOT_RUN = Failure("was not run, as the program had ended")
_PASSED = "Passed:"
_FAILED_EXAMPLES = "Failed examples from the task:"
_FAILED_OWN = "Failed tests that you wrote (they may be wrong; where one contradicts the task, follow the task):"
_PROMPT = """\
{task}

Do not solve this task. Write up to {count} unit tests for it, one per line, each of the form
{form}
with literal values only. Keep the inputs small, valid and different from the examples, and work out each expected \
value with care. Reply with the tests alone, in one fenced code block, without comments."""


class SelfTests:
    """Passes a program that passes the statement's examples and up to 6 tests that the model writes once per task.

    It never sees a hidden test or a reference solution. Invalid tests are dropped. If no test is left, the program does
    not pass.

    Args:
        model: The model that writes the tests: a model's name, a `Model`, or a function of the messages.
    """

    prompt = _PROMPT

    def __init__(self, model: ModelLike | None) -> None:
        self.model = as_model(model, "The self-tests evaluator")
        self._replies: dict[object, str] = {}

    def __call__(self, trial: Trial) -> Verdict:
        """Runs the tests, and returns a verdict whose feedback lists those that passed and those that failed.

        Args:
            trial: A trial of a programming env. Its last command is the program.
        """
        if not set(PublicTask._fields) <= set(trial.context):
            raise ConfigError("The self-tests evaluator works only on the programming envs. Use another evaluator.")
        brief = PublicTask(**{field: trial.context[field] for field in PublicTask._fields})
        form = _FORMS[brief.language].format(brief.entry_point)
        if brief.entry_point == SCRIPT:
            form = _SCRIPT_FORM
        request = fill_template(self.prompt, {"task": trial.observation, "count": MAX_TESTS, "form": form})
        reply = once_per_task(
            self._replies, (trial.task_id, request), lambda: self.model([{"role": "user", "content": request}]).text
        )
        tests = valid_tests(reply[:_LONGEST_REPLY], brief)
        if not tests:
            return Verdict(False, None, "There is no valid test, so the program could not be checked.")
        brief = brief._replace(cpu_seconds=min(brief.cpu_seconds, _CPU_SECONDS))
        return _verdict(tests, brief.examples, brief.run(trial.steps[-1].command, tests))


def valid_tests(reply: str, brief: PublicTask) -> list[str]:
    """Returns the tests that can be run: first the statement's examples, then those in the reply."""
    written = _python_tests(reply, brief) if brief.language == "python" else _rust_tests(reply, brief)
    new = [test for test in dict.fromkeys(written) if test not in brief.examples]
    if brief.language == "python":
        if any(re.search(r"== (?!True|False)", example) for example in brief.examples):
            new = [test for test in new if not _is_bare_call(test, brief)]  # The result is not a bool.
        return [*(example for example in brief.examples if _python_runs(example, brief)), *new[:MAX_TESTS]]
    typed = _well_typed((*brief.examples, *new[: 2 * MAX_TESTS]), brief.stub, brief.preamble)
    return [test for test in typed if test in brief.examples] + [test for test in typed if test in new][:MAX_TESTS]


def _python_tests(reply: str, brief: PublicTask) -> Iterator[str]:
    return (test for test in python_tests(reply, brief.function_name) if _python_runs(test, brief))


def _is_bare_call(test: str, brief: PublicTask) -> bool:
    match top_level(test):
        case [ast.Assert(test=ast.Call(func=function))]:
            return ast.unparse(function) == brief.entry_point
    return False


def _python_runs(test: str, brief: PublicTask) -> bool:
    """Whether it calls the function and needs nothing that is not there."""
    tree = parse(test)
    if tree is None:
        return False
    given = {*brief.names, *vars(builtins), *definitions(brief.preamble), *names_bound(tree)}
    placeholder = any(isinstance(node, ast.Constant) and node.value is ... for node in ast.walk(tree))
    return f"{brief.entry_point}(" in test.replace(" (", "(") and not placeholder and names_used(tree) <= given


def _rust_tests(reply: str, brief: PublicTask) -> Iterator[str]:
    for start in re.finditer(r"\bassert(?:_eq|_ne)?!\s*\(", reply):
        if inside := bracketed(reply[: start.start() + 2000], start.start()):
            test = reply[start.start() : inside[1]] + ";"
            with contextlib.suppress(ValueError):
                yield from [test] * (len(parse_checks(test, brief.entry_point)) == 1)


@functools.lru_cache(maxsize=256)
def _well_typed(tests: tuple[str, ...], stub: str, preamble: str) -> list[str]:
    """Returns the Rust tests that compile. They are built together, so one that does not would fail them all."""
    verdicts = compiles(f"{stub}\nloop {{}} }}", tests, preamble=preamble) if tests else []
    return [test for test, fine in zip(tests, verdicts, strict=True) if fine]


def _verdict(tests: list[str], examples: Sequence[str], report: Report) -> Verdict:
    if failure := report.load_failure:
        return Verdict(False, 0.0, f"The program {failure.cause}.\n{failure.detail}".strip())
    sections: dict[str, list[str]] = {_PASSED: [], _FAILED_EXAMPLES: [], _FAILED_OWN: []}
    for test, result in zip(tests, chain(report.results, repeat(_NOT_RUN)), strict=False):
        if result is None:
            sections[_PASSED].append(test)
        else:
            sections[_FAILED_EXAMPLES if test in examples else _FAILED_OWN].append(f"{test}\n    {_explain(result)}")
    passed = len(sections[_PASSED])
    lines = [line for title, entries in sections.items() if entries for line in (title, *entries)]
    return Verdict(
        passed == len(tests), passed / len(tests), "\n".join([f"{passed} of {len(tests)} tests passed.", *lines])
    )


def _explain(failure: Failure) -> str:
    if failure.cause == WRONG and failure.detail:
        return f"but it {failure.detail}" if failure.detail.startswith("returned") else f"but {failure.detail}"
    return f"but it {failure.cause}{failure.detail and ': '}{failure.detail}"
