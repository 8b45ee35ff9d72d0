"""Grading HumanEval's 164 solutions beside EvalPlus's own checker, on the same inputs and the same cores.

    pip install --no-deps evalplus==0.3.1 psutil && python -m benchmarks.evalplus_speed CODE_DATA

The expected values are worked out beforehand for both, as EvalPlus does itself.
"""

from __future__ import annotations

import copy
import functools
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import gymnasium as gym
from evalplus.eval import untrusted_check

import reflexion_gym  # noqa: F401
from reflexion_gym.plumbing.files.rows import read_rows

ROUNDS = 7
Task = dict[str, Any]


def with_expected(row: Task) -> Task:
    program, name, scope = row["prompt"] + row["canonical_solution"], row["entry_point"], dict[str, Any]()
    exec(program, scope)
    expected = [scope[name](*copy.deepcopy(inputs)) for inputs in row["base_input"]]
    test = f"for inputs, expected in {list(zip(row['base_input'], expected, strict=True))}:\n"
    test += f"    assert {name}(*inputs) == expected"
    if name == "find_zero":  # EvalPlus takes any root.
        test = test.replace(f"{name}(*inputs) == expected", f"abs(poly(*inputs, {name}(*inputs))) <= {row['atol']}")
    kept = {key: row[key] for key in ("task_id", "prompt", "entry_point", "atol")}
    return {**kept, "test": test, "program": program, "inputs": row["base_input"], "expected": expected}


@functools.cache
def _env(path: Path) -> gym.Env[str, str]:
    return gym.make("Reflexion-HumanEval-v0", data=path)


def ours(path: Path, task: Task) -> bool:
    _env(path).reset(options={"task_id": task["task_id"]})
    return bool(_env(path).step(task["program"])[4]["success"])


def theirs(task: Task) -> bool:
    given = (task[key] for key in ("program", "inputs", "entry_point", "expected", "atol"))
    status, _ = untrusted_check("humaneval", *given, ref_time=[0.01] * len(task["inputs"]), fast_check=True)
    return bool(status == "pass")


def compare(graders: Sequence[Callable[[Task], bool]], tasks: list[Task], cores: Sequence[int]) -> None:
    os.sched_setaffinity(0, cores)
    with ProcessPoolExecutor(len(cores)) as first, ProcessPoolExecutor(len(cores)) as second:
        rounds, passed = [], []
        for _ in range(ROUNDS):
            for pool, grade in zip((first, second), graders, strict=True):
                start = time.perf_counter()
                passed.append(sum(pool.map(grade, tasks, chunksize=4)))
                rounds.append(time.perf_counter() - start)
    mine, other = statistics.median(rounds[::2]), statistics.median(rounds[1::2])
    print(
        f"{len(cores)} cores: ours {mine:.2f} s ({min(passed[::2])} passed), EvalPlus {other:.2f} s "
        f"({min(passed[1::2])} passed), {other / mine:.2f} times as fast"
    )


def main() -> None:
    tasks = list(map(with_expected, read_rows(Path(sys.argv[1], "evalplus", "HumanEvalPlus.jsonl.gz"))))
    print(f"{len(tasks)} tasks, {sum(len(task['inputs']) for task in tasks)} inputs")
    cores = sorted(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as folder:
        rows = [{key: task[key] for key in ("task_id", "prompt", "entry_point", "test")} for task in tasks]
        (path := Path(folder, "tasks.json")).write_text(json.dumps(rows))
        for count in (1, 2):
            compare([functools.partial(ours, path), theirs], tasks, cores[:count])


if __name__ == "__main__":
    main()
