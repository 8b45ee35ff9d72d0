"""A programming task, with its public and its hidden part kept apart."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from reflexion_gym.envs.code.sandbox.host import Limits
from reflexion_gym.envs.code.sandbox.python import run_python
from reflexion_gym.envs.code.sandbox.report import Report
from reflexion_gym.envs.code.sandbox.rust import run_rust
from reflexion_gym.envs.code.sandbox.rust_checks import parse_checks

# The entry point of a task whose program reads standard input. To its tests, the program is that function.
SCRIPT = "program_output"
_AS_FUNCTION = """
def {name}(text):
    import os, sys, threading
    with open("input", "w") as file:
        file.write(text)
    for number, name, mode in ((0, "input", os.O_RDONLY), (1, "output", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)):
        descriptor = os.open(name, mode)
        if descriptor != number:  # It is that number if an earlier run has closed it.
            os.dup2(descriptor, number)
            os.close(descriptor)
    sys.stdin = sys.__stdin__ = open(0, closefd=False)
    sys.stdout = sys.__stdout__ = stream = open(1, "w", closefd=False)
    try:
        exec(compile({program!r}, "solution.py", "exec"), {{"__name__": "__main__"}})
    except SystemExit as ending:
        if ending.code:
            raise
    for thread in threading.enumerate():
        if thread is not threading.current_thread() and not thread.daemon:
            thread.join()
    for each in (sys.stdout, stream):
        if not each.closed:
            each.flush()
    with open("output", errors="replace") as file:
        return "\\n".join(line.rstrip() for line in file.read().rstrip().splitlines())
"""


class PublicTask(NamedTuple):
    """The public part of a task, which an agent or an evaluator may know. A trial holds it as its `context`."""

    language: str
    entry_point: str  # an expression, such as `add` or `Solution().add`
    stub: str  # the code that a bare function body completes, if there is any
    preamble: str  # imports and helpers that every program starts with
    names: Sequence[str]  # what tests take from the program
    examples: Sequence[str]  # tests from the task's statement
    cpu_seconds: int = Limits().cpu_seconds
    memory_mb: int = Limits().memory_mb

    @property
    def function_name(self) -> str:
        return self.entry_point.rpartition(".")[2]

    def run(self, program: str, tests: Sequence[str], *, trusted: bool = False, plain: bool = False) -> Report:
        limits = Limits(self.cpu_seconds, self.memory_mb)
        if self.entry_point == SCRIPT:
            program = _AS_FUNCTION.format(name=SCRIPT, program=program)
        if self.language == "python":
            return run_python(
                program, tests, names=self.names, preamble=self.preamble, limits=limits, trusted=trusted, plain=plain
            )
        checks = [check for test in tests for check in parse_checks(test, self.entry_point)]
        return run_rust(program, checks, preamble=self.preamble, limits=limits)


class CodeTask(NamedTuple):
    statement: str
    brief: PublicTask
    hidden_test: str
    reference: str = ""  # for checking the grader; it never decides a verdict
    visible_only: bool = False  # whether the hidden test is just the statement's examples

    def why_ungradable(self) -> str:
        """Returns why the task cannot be graded, or "" if no reason shows without running it."""
        if self.brief.language == "python":
            return ""
        try:
            return "" if parse_checks(self.hidden_test, self.brief.entry_point) else "its test has no assertion"
        except ValueError as error:
            return f"its test would put the answer within the program's reach ({error})"
