"""How time grows with the number of tasks, and the runner's CPU per task beside Inspect's. The model answers at once.

pip install inspect-ai && python -m benchmarks.runner_cost
"""

from __future__ import annotations

import functools
import gc
import tempfile
import time
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym

from reflexion_gym import Completion, FunctionEnv, ReflexionWrapper, TextSpace, Usage, evaluate

FEW, MANY, ROUNDS = 1_000, 10_000, 2
INSPECT_FEW, INSPECT_MANY = 100, 600
Work = Callable[[int, Path], object]


def model(messages: object) -> Completion:
    return Completion("Action: 1", Usage(10, 2))


def rows(tasks: int) -> list[dict[str, str]]:
    """The model gets every second one right."""
    return [{"question": f"What is {number} modulo 2?", "answer": str(number % 2)} for number in range(tasks)]


def make_env(tasks: int) -> FunctionEnv:
    return FunctionEnv(data=rows(tasks), check=lambda row, answer: answer == row["answer"])


class EndlessEnv(gym.Env[str, str]):
    """It has no task ids, so each seed is a task."""

    observation_space = action_space = TextSpace()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, dict[str, Any]]:
        return f"What is {seed} modulo 2?", {}

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        return "No.", 0.0, True, False, {"success": False}


def wrapper(make: Callable[[int], gym.Env[str, str]], tasks: int, out: Path) -> None:
    env, over = ReflexionWrapper(make(tasks), lambda trial: "A note.", max_trials=2), 0
    while over < tasks:
        env.reset()
        over += env.step("1")[4]["task_over"]


def run(tasks: int, out: Path, **options: Any) -> None:
    options = {"model": model, "max_trials": 2, "progress": False, **options}
    assert evaluate(make_env, env_args={"tasks": tasks}, out=out, **options).summary()["finished"]


def playbook_model(messages: Sequence[Any]) -> Completion:
    """Changes the playbook after every trial."""
    asked = messages[-1]["content"]
    if "playbook of short lessons" not in asked:
        return model(messages)
    mark = zlib.crc32(asked.encode())
    return Completion(f"{'ADD' if mark % 2 else f'EDIT {mark % 20}'}: Lesson {mark}.", Usage(10, 2))


def run_playbook(tasks: int, out: Path) -> None:
    run(tasks, out / "playbook", model=playbook_model, arms=["playbook"], max_trials=1)


def run_inspect(tasks: int, out: Path) -> None:
    import inspect_ai
    from inspect_ai.dataset import Sample
    from inspect_ai.model import ModelOutput, ModelUsage, get_model
    from inspect_ai.scorer import match

    def answer(*request: object) -> Any:
        output = ModelOutput.from_content("mock", model(request).text)
        output.usage = ModelUsage(input_tokens=10, output_tokens=2, total_tokens=12)
        return output

    samples = [Sample(input=row["question"], target=row["answer"]) for row in rows(tasks)]
    task, mock = inspect_ai.Task(dataset=samples, scorer=match()), get_model("mockllm/model", custom_outputs=answer)
    (log,) = inspect_ai.eval(task, model=mock, log_dir=str(out), display="none")
    assert log.results.scores[0].metrics["accuracy"].value == 0.5


def seconds(works: Sequence[Work], tasks: int, clock: Callable[[], float]) -> list[float]:
    """Of each work, one after another in one folder."""
    times = []
    with tempfile.TemporaryDirectory() as folder:
        for work in works:
            gc.collect()
            start = clock()
            work(tasks, Path(folder))
            times.append(clock() - start)
    return times


def growth() -> None:
    cases: dict[str, Work] = {
        "wrapper, listed tasks": functools.partial(wrapper, make_env),
        "wrapper, seeded tasks": functools.partial(wrapper, lambda tasks: EndlessEnv()),
        "evaluate": run,
        "resume of that finished run": run,
        "a playbook stream": run_playbook,
    }
    few, many = (
        map(min, zip(*(seconds(list(cases.values()), tasks, time.perf_counter) for _ in range(ROUNDS)), strict=True))
        for tasks in (FEW, MANY)
    )
    for name, short, long in zip(cases, few, many, strict=True):
        print(
            f"{name}: {short:.2f} s for {FEW:,} tasks, {long:.2f} s for {MANY:,}, {long / short:.1f} times", flush=True
        )


def cpu_per_task(work: Work) -> float:
    """In milliseconds, for each added task, so that starting up does not count."""
    seconds([work], 10, time.process_time)
    sizes = INSPECT_FEW, INSPECT_MANY
    few, many = (min(seconds([work], tasks, time.process_time)[0] for _ in range(ROUNDS)) for tasks in sizes)
    return 1000 * (many - few) / (INSPECT_MANY - INSPECT_FEW)


def main() -> None:
    growth()
    ours, theirs = cpu_per_task(functools.partial(run, arms=["retry"], max_trials=1)), cpu_per_task(run_inspect)
    print(f"CPU per task, one call each: {ours:.2f} ms, Inspect {theirs:.2f} ms, a share of {ours / theirs:.3f}")


if __name__ == "__main__":
    main()
