"""The grader on every reference solution and on recorded GPT-4 solutions.

python -m benchmarks.code_grading CODE_DATA [PART_OF_A_FILE_NAME...]
"""

from __future__ import annotations

import sys
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from reflexion_gym.envs.code.env import LeetCodeHardEnv
from reflexion_gym.envs.code.task_files import read_tasks
from reflexion_gym.plumbing.files.rows import read_rows

WITH_REFERENCES = (
    "HumanEval.jsonl.gz",
    "paper/humaneval-py_hardest50.jsonl",
    "*mbpp.json*",
    "evalplus/*",
    "leetcode/Leet*",
)
REGRADES = {
    "regrade/humaneval-py-reflexion.jsonl": "HumanEval.jsonl.gz",
    "regrade/mbpp-py-reflexion.jsonl": "paper/mbpp-py.jsonl",
    "regrade/humaneval-rs-hardest50-reflexion.jsonl": "paper/humaneval-rs-hardest50.jsonl",
    "regrade/mbpp-rs-reflexion.jsonl": "paper/mbpp-rs.jsonl",
}


def grade(tasks: Path, solutions: Mapping[str, str]) -> dict[str, tuple[bool, str]]:
    """Success and feedback by task, through plain `reset` and `step`."""

    def play(task_id: str) -> tuple[bool, str]:
        env = LeetCodeHardEnv(data=tasks)  # It takes every format, and of LeetCode's problems the Hard ones.
        env.reset(options={"task_id": task_id})
        info = env.step(solutions[task_id])[4]
        return info["success"], info["feedback"]

    with ThreadPoolExecutor(2) as pool:
        return dict(zip(solutions, pool.map(play, solutions), strict=True))


def failing_references(path: Path, every: int = 1) -> dict[str, str]:
    tasks = list(read_tasks(path, hard_only=True).tasks.items())[::every]
    graded = grade(path, {task_id: task.reference for task_id, task in tasks})
    return {task_id: feedback for task_id, (success, feedback) in graded.items() if not success}


def disagreements(data: Path, name: str, every: int = 1) -> dict[str, str]:
    rows = {row["task_id"]: row for row in list(read_rows(data / name))[::every]}
    graded = grade(data / REGRADES[name], {task_id: row["solution"] for task_id, row in rows.items()})
    return {task_id: said for task_id, (success, said) in graded.items() if success != rows[task_id]["regraded_solved"]}


def main() -> None:
    data, wanted = Path(sys.argv[1]), sys.argv[2:] or [""]
    names = [path.relative_to(data).as_posix() for pattern in WITH_REFERENCES for path in sorted(data.glob(pattern))]
    for name in (name for name in (*names, *REGRADES) if any(part in name for part in wanted)):
        start = time.perf_counter()
        odd = disagreements(data, name) if name in REGRADES else failing_references(data / name)
        total = len(list(read_rows(data / name)) if name in REGRADES else read_tasks(data / name, hard_only=True).tasks)
        print(f"{name}: {total - len(odd)} of {total} as expected, {time.perf_counter() - start:.1f} s", flush=True)
        for task_id, feedback in odd.items():
            print(f"  {task_id}: {feedback}", flush=True)


if __name__ == "__main__":
    main()
