"""The native engine against the stock one, through gym.make, in one run. Needs the extra `alfworld`.

python -m benchmarks.alfworld_speed ALFWORLD_DATA
"""

from __future__ import annotations

import argparse
import copy
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import gymnasium as gym

import reflexion_gym  # noqa: F401
from reflexion_gym.envs.alfworld import official

ENV = "Reflexion-AlfWorld-v0"
STEPS = 30


def seconds(work: Callable[..., object], *args: Any, **kwargs: Any) -> float:
    start = time.perf_counter()
    work(*args, **kwargs)
    return time.perf_counter() - start


def random_walk(env: gym.Env[str, str], task_id: str) -> list[str]:
    rng = random.Random(task_id)
    commands: list[str] = []
    info = env.reset(options={"task_id": task_id})[1]
    while len(commands) < STEPS and not info["success"]:
        verb = rng.choice(sorted({command.split()[0] for command in info["admissible_commands"]}))
        commands.append(rng.choice([command for command in info["admissible_commands"] if command.startswith(verb)]))
        info = env.step(commands[-1])[4]
    return commands


def engine_times(data: str, engine: str, walks: dict[str, list[str]], rounds: int) -> dict[str, float]:
    """Mean seconds over the games, in the median round. Every load reads and parses its file anew."""
    env = gym.make(ENV, data=data, engine=engine)
    env.reset(seed=1)  # Imports and other one-time costs stay out, for both engines.
    env.step("look")

    def one_round() -> tuple[float, float, float]:
        load = again = stepping = 0.0
        for task_id, commands in walks.items():
            official._load_world.cache_clear()
            load += seconds(env.reset, options={"task_id": task_id})
            again += seconds(env.reset, options={"task_id": task_id})
            stepping += seconds(list, map(env.step, commands))
        return load / len(walks), again / len(walks), stepping / sum(map(len, walks.values()))

    medians = map(statistics.median, zip(*(one_round() for _ in range(rounds)), strict=True))
    return dict(zip(("load plus reset", "reset of a loaded game", "step"), medians, strict=True))


def megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6


def live_envs(arguments: dict[str, Any]) -> float:
    envs = [gym.make(ENV, **arguments) for _ in range(1000)]
    for seed, env in enumerate(envs):
        env.step(env.reset(seed=seed)[1]["admissible_commands"][0])
    return megabytes()


def many_resets(arguments: dict[str, Any]) -> tuple[float, float]:
    env, readings = gym.make(ENV, **arguments), []
    for resets in (2_000, 100_000):
        for _ in range(resets):
            env.step(env.reset()[1]["admissible_commands"][0])
        readings.append(megabytes())
    return readings[0], readings[1]


def in_new_process(function: Callable[[dict[str, Any]], Any], **arguments: Any) -> Any:
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, arguments).result()


def import_seconds(module: str) -> float:
    code = f"import time; start = time.perf_counter(); import {module}; print(time.perf_counter() - start)"
    return float(subprocess.check_output([sys.executable, "-c", code]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    data = parser.parse_args().data
    env: Any = gym.make(ENV, data=data)
    walks = {task_id: random_walk(env, task_id) for task_id in env.unwrapped.task_ids[::9]}
    native, stock = engine_times(data, "native", walks, 21), engine_times(data, "textworld", walks, 1)
    print(f"{len(walks)} games, {sum(map(len, walks.values()))} steps")
    for name, ours in native.items():
        print(
            f"{name}: native {ours * 1e6:,.1f} us, stock {stock[name] * 1e3:,.1f} ms, {stock[name] / ours:,.0f} times"
        )
    print(f"deepcopy of an env: {statistics.median(seconds(copy.deepcopy, env) for _ in range(500)) * 1e6:.0f} us")

    imports = [(import_seconds("gymnasium"), import_seconds("reflexion_gym")) for _ in range(21)]
    theirs, ours = map(statistics.median, zip(*imports, strict=True))
    print(f"import: gymnasium {theirs * 1e3:.0f} ms, reflexion_gym {ours * 1e3:.0f} ms, {ours / theirs:.2f} times")

    print(f"1,000 live envs on official games: {in_new_process(live_envs, data=data):.0f} MB in all")
    print("100,000 resets: {:.1f} MB before, {:.1f} MB after".format(*in_new_process(many_resets, data=data)))


if __name__ == "__main__":
    main()
