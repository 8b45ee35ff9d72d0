"""evaluate() under load: throughput against a slow server, time against size, and a summary's memory.

python -m benchmarks.evaluation_scale
"""

from __future__ import annotations

import json
import multiprocessing
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.chat_server import serving
from reflexion_gym import Model, evaluate

ENV = "Reflexion-AlfWorld-v0"
LATENCY, WORKERS = 0.5, 64


def serve(urls: multiprocessing.SimpleQueue[str]) -> None:
    def respond(request: dict[str, Any]) -> str:
        time.sleep(LATENCY)
        return "Thought: I look around.\nAction: look"

    with serving(respond) as server:
        urls.put(server.url)
        time.sleep(600)


def throughput(out: Path) -> None:
    urls: multiprocessing.SimpleQueue[str] = multiprocessing.SimpleQueue()
    server = multiprocessing.Process(target=serve, args=(urls,), daemon=True)
    server.start()
    start = time.perf_counter()
    evaluate(
        ENV,
        model=Model("openai:stand-in", base_url=urls.get()),
        env_args={"split": "generated", "num_tasks": 2 * WORKERS, "max_steps": 10},
        stop_on_loop=False,
        max_trials=2,
        workers=WORKERS,
        out=out,
        progress=False,
    )
    elapsed = time.perf_counter() - start
    server.kill()
    calls = len((out / "spending.jsonl").read_bytes().splitlines())
    ideal = calls * LATENCY / WORKERS
    print(f"{WORKERS} workers, {calls:,} calls: {elapsed:.1f} s, ideal {ideal:.1f} s, {ideal / elapsed:.1%} of ideal")


def random_run(out: Path, tasks: int, steps: int) -> tuple[int, float]:
    start = time.perf_counter()
    run = evaluate(
        ENV,
        agent="random",
        reflector="map",
        env_args={"split": "generated", "num_tasks": tasks, "max_steps": steps},
        max_trials=5,
        out=out,
        progress=False,
    )
    run.summary()
    return len(run.trials), time.perf_counter() - start


def summary_memory(out: Path) -> None:
    code = (
        "import sys, reflexion_gym; from benchmarks.memory import peak_kb;"
        "run = reflexion_gym.load_run(sys.argv[1]); str(run.summary()); print([len(run.trials), peak_kb()])"
    )
    start = time.perf_counter()
    trials, kilobytes = json.loads(subprocess.check_output([sys.executable, "-c", code, out]))
    size = (out / "trials.jsonl").stat().st_size / 1e6
    print(
        f"summary of {trials:,} trials ({size:.0f} MB): {kilobytes / 1e3:.0f} MB, {time.perf_counter() - start:.1f} s"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        throughput(folder / "throughput")
        (few, short), (many, long) = (random_run(folder / str(tasks), tasks, 10) for tasks in (1_010, 10_100))
        print(f"{few:,} trials: {short:.1f} s; {many:,} trials: {long:.1f} s; {long / short:.1f} times the time")
        summary_memory(folder / "10100")


if __name__ == "__main__":
    main()
