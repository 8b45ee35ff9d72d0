"""How a stream with `examples` grows from 1,000 to 10,000 tasks, and whether a playbook keeps to its bound.

python -m benchmarks.stream_scale FOLDER_WITH_BANKING77_TRAIN_CSV
"""

from __future__ import annotations

import multiprocessing
import random
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.memory import peak_kb
from reflexion_gym import FunctionEnv, Past, Run, Strategy, Trial, evaluate
from reflexion_gym.plumbing.files.rows import read_rows
from reflexion_gym.strategies import Examples, Playbook

recall_seconds: list[float] = []


class TimedExamples(Examples):
    def recall(self, opening: Trial, past: Past) -> str:
        start, memory = time.perf_counter(), super().recall(opening, past)
        recall_seconds.append(time.perf_counter() - start)
        return memory


def instant_model(messages: Sequence[Any]) -> str:
    asked = messages[-1]["content"]
    draw = random.Random(asked)
    if "playbook of short lessons" not in asked:
        return f"Action: {draw.choice(['right', 'wrong'])}"
    verb = draw.choice(["ADD", "ADD", "ADD", f"EDIT {draw.randint(1, 20)}", f"REMOVE {draw.randint(1, 20)}"])
    return f"{verb}: " + " ".join(draw.choices(asked.split(), k=draw.randint(5, 200)))


def messages_env(file: Path) -> FunctionEnv:
    rows = [{"id": number, "question": row["text"]} for number, row in enumerate(read_rows(file))]
    return FunctionEnv(data=rows, check=lambda row, answer: "right" in answer)


def stream(data: Path, strategy: Strategy, tasks: int, out: Path) -> Run:
    warnings.simplefilter("ignore")
    settings: dict[str, Any] = {"limit": tasks, "max_trials": 1, "out": out, "progress": False}
    return evaluate(
        messages_env, env_args={"file": data / "train.csv"}, model=instant_model, arms=[strategy], **settings
    )


def measure(data: Path, tasks: int, out: Path) -> dict[str, float]:
    start = time.perf_counter()
    stream(data, TimedExamples(), tasks, out)
    return {
        "seconds": time.perf_counter() - start,
        "peak MB": peak_kb() / 1e3,
        "folder MB": sum(path.stat().st_size for path in out.rglob("*") if path.is_file()) / 1e6,
        "ms for one of the last 100 recalls": 1e3 * statistics.mean(recall_seconds[-100:]),
    }


def main() -> None:
    data, fresh = Path(sys.argv[1]), multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        figures = []
        for tasks in (1_000, 10_000):
            with ProcessPoolExecutor(1, fresh) as process:
                figures.append(process.submit(measure, data, tasks, Path(folder, str(tasks))).result())
        for name, few in figures[0].items():
            print(f"{name}: {few:.2f} and {figures[1][name]:.2f}, {figures[1][name] / few:.1f} times")
        playbook = Playbook()
        shown = [
            each.memory.strip().split("\n- ")[1:] for each in stream(data, playbook, 1_000, Path(folder, "p")).trials
        ]
        print(
            f"playbook over {len(shown):,} tasks: at most {max(map(len, shown))} lessons of {playbook.max_lessons}, "
            f"and {max(len(each) for lessons in shown for each in lessons)} characters of {playbook.max_characters}"
        )


if __name__ == "__main__":
    main()
