"""The size of the report and its times, for 1,000 and for 10,000 tasks, and for a run with very long trials.

Usage: python -m benchmarks.report_speed
"""

from __future__ import annotations

import random
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.browser import chromium
from reflexion_gym import FunctionEnv, Model, Run, ScriptedModel, Verdict, evaluate, load_run
from reflexion_gym.report.page import write_report

_WORDS = [f"{number * 2654435761 % 2**24:x}" for number in range(3000)]
_VISITS = 5
_SEARCH = """async text => {
  const box = document.querySelector('input');
  box.value = text;
  box.dispatchEvent(new Event('input'));
  await new Promise(painted => requestAnimationFrame(() => setTimeout(painted)));
}"""


def words(seed: object, count: int) -> str:
    """They compress about as badly as a model's."""
    return " ".join(random.Random(str(seed)).choices(_WORDS, k=count))


def questions(tasks: int) -> FunctionEnv:
    rows = [{"id": f"task/{number}", "question": words(number, 40)} for number in range(tasks)]
    return FunctionEnv(data=rows, check=lambda row, answer: answer[-1] < "6")


def reply(messages: Sequence[Any]) -> str:
    return f"{words(messages, 30)}\nAnswer: {words(messages, 1)}"


def many_tasks(tasks: int, out: Path) -> Run:
    """Two arms of up to three trials, with their messages and reflections."""
    model = Model(ScriptedModel(reply))
    return evaluate(questions, env_args={"tasks": tasks}, model=model, max_trials=3, workers=1, out=out, progress=False)


def wanderer(observation: str, info: dict[str, Any]) -> str:
    seed = f"{info['seed']}/{info['step']}/{len(info['memory'])}"
    place = random.Random(seed).choice([each for each in info["admissible_commands"] if "go to" in each])
    return f"Thought: {words(seed, 20)}\nAction: {place}"


def long_trials(out: Path) -> Run:
    """134 games in three arms, with 12 trials of 50 steps each."""
    return evaluate(
        "Reflexion-AlfWorld-v0",
        env_args={"split": "generated", "num_tasks": 134, "max_steps": 50},
        agent=wanderer,
        reflector="map",
        evaluator=lambda trial: Verdict(False),
        arms=["reflexion", "last-attempt", "retry"],
        stop_on_loop=False,
        out=out,
        progress=False,
    )


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def visit(browser: Any, path: Path, query: str) -> list[float]:
    page = browser.new_page()
    first_row, trial = page.locator(".grid tbody button").first, page.locator(".trial").first
    times = [
        timed(lambda: (page.goto(path.as_uri()), first_row.wait_for())),
        timed(lambda: page.evaluate(_SEARCH, query)),
        timed(lambda: (first_row.dispatch_event("click"), trial.wait_for())),
    ]
    page.close()
    return times


def measure(browser: Any, run: Run) -> dict[str, float]:
    path = run.path / "report.html"
    building = timed(lambda: write_report([load_run(run.path)], path))
    visits = [visit(browser, path, "1") for _ in range(_VISITS)]
    medians = map(statistics.median, zip(*visits, strict=True))
    return {
        "trials": len(run.trials),
        "MB": path.stat().st_size / 1e6,
        "s to build": building,
        **dict(zip(("s to open", "s to search", "s to open a story"), medians, strict=True)),
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        runs = [many_tasks(tasks, Path(scratch, str(tasks))) for tasks in (1000, 10_000)]
        runs.append(long_trials(Path(scratch, "long")))
        with chromium() as browser:
            small, large, long = (measure(browser, run) for run in runs)
    print(f"{'':18}{'1,000 tasks':>14}{'10,000 tasks':>14}{'ratio':>8}{'long trials':>14}")
    for name in small:
        print(f"{name:18}{small[name]:14,.2f}{large[name]:14,.2f}{large[name] / small[name]:8.1f}{long[name]:14,.2f}")


if __name__ == "__main__":
    main()
