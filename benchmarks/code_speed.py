"""Grading HumanEval's references against one `python -I -S` per task, and a Rust task against one `rustc` call.

python -m benchmarks.code_speed CODE_DATA
"""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import gymnasium as gym

import reflexion_gym  # noqa: F401
from reflexion_gym.envs.code.sandbox.rust import toolchain
from reflexion_gym.plumbing.files.rows import read_rows

ENV = "Reflexion-HumanEval-v0"


def compare(name: str, tasks: int, ours: Callable[[], object], theirs: Callable[[], object], rounds: int) -> None:
    def seconds(work: Callable[[], object]) -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    mine, plain = map(statistics.median, zip(*((seconds(ours), seconds(theirs)) for _ in range(rounds)), strict=True))
    print(f"{name}, {tasks} tasks: sandboxed {mine:.2f} s, plain {plain:.2f} s, {plain / mine:.2f} times as fast")


def grader(path: Path, solutions: dict[str, str]) -> Callable[[], None]:
    env = gym.make(ENV, data=path)

    def grade() -> None:
        for task_id, solution in solutions.items():
            env.reset(options={"task_id": task_id})
            if not env.step(solution)[4]["success"]:
                raise AssertionError(f"{task_id} failed")

    return grade


def python(data: Path) -> None:
    rows = list(read_rows(data / "HumanEval.jsonl.gz"))
    solutions = {row["task_id"]: row["prompt"] + row["canonical_solution"] for row in rows}
    scripts = [f"{solutions[row['task_id']]}\n{row['test']}\ncheck({row['entry_point']})" for row in rows]

    def plain() -> None:
        for script in scripts:
            subprocess.run([sys.executable, "-I", "-S", "-c", script], check=True, stdout=subprocess.DEVNULL)

    compare("Python", len(rows), grader(data / "HumanEval.jsonl.gz", solutions), plain, rounds=7)


def rust(data: Path) -> None:
    path = data / "paper" / "humaneval-rs-hardest50.jsonl"
    tests = {row["name"]: row["test"] for row in read_rows(path)}
    recorded = list(read_rows(data / "regrade" / "humaneval-rs-hardest50-reflexion.jsonl"))
    solutions = {row["task_id"]: row["solution"] for row in recorded if row["regraded_solved"]}

    def plain() -> None:
        with tempfile.TemporaryDirectory() as folder:
            for task_id, solution in solutions.items():
                command = [toolchain()["rustc"], "-", "--edition=2021", "--cap-lints=allow", "-o", "task"]
                subprocess.run(command, input=solution + tests[task_id], text=True, cwd=folder, check=True)
                subprocess.run(["./task"], cwd=folder, check=True, stdout=subprocess.DEVNULL)

    compare("Rust", len(solutions), grader(path, solutions), plain, rounds=3)


if __name__ == "__main__":
    python(Path(sys.argv[1]))
    rust(Path(sys.argv[1]))
