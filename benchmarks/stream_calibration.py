"""Seeded simulation of streams in which memory is worth nothing on average, but one note can sway all later tasks.

python -m benchmarks.stream_calibration [RUNS]
"""

from __future__ import annotations

import itertools
import sys
from typing import NamedTuple

import numpy as np

from reflexion_gym.evaluation.analysis import statistics

# What the memory does to a task's chance of success. Each has a mean of 0.
SWAYS = ("per stream", "drifting", "rare bad note")


class Setting(NamedTuple):
    tasks: int
    streams: int
    sway: str


class Winners(NamedTuple):
    by_stream: float
    by_task_alone: float


def sways(rng: np.random.Generator, setting: Setting) -> np.ndarray:
    tasks, streams, sway = setting
    if sway == "per stream":
        return np.repeat(rng.uniform(-0.25, 0.25, (streams, 1)), tasks, axis=1)
    if sway == "drifting":
        return rng.normal(0, 0.25 / tasks**0.5, (streams, tasks)).cumsum(axis=1).clip(-0.25, 0.25)
    # Memory helps a little, but in a third of the streams a note at a random place spoils all that follow.
    spoilt = (rng.random((streams, 1)) < 1 / 3) & (np.arange(tasks) >= rng.integers(0, tasks + 1, (streams, 1)))
    return 0.05 - 0.3 * spoilt


def simulate(setting: Setting, runs: int, gain: float = 0) -> Winners:
    tasks, streams, sway = setting
    rng, winners = np.random.default_rng([tasks, streams, SWAYS.index(sway)]), np.zeros(2)
    for _ in range(runs):
        chances = rng.uniform(0.25, 0.75, tasks)
        effect = rng.permuted(sways(rng, setting), axis=1) + gain  # Each stream has its own order of tasks.
        difference = (rng.random(effect.shape) < chances + effect).astype(int) - (rng.random(effect.shape) < chances)
        by_task = statistics.paired_difference([(total, streams) for total in difference.sum(axis=0).tolist()])
        clusters = [(total, tasks) for total in difference.sum(axis=1).tolist()]
        estimates = statistics.difference_in_streams(by_task, clusters, clusters)[0], by_task[0]
        winners += [not each.low <= 0 <= each.high for each in estimates]
    return Winners(*(winners / runs))


def main() -> None:
    runs = int(sys.argv[1]) if sys.argv[1:] else 2000
    settings = list(itertools.starmap(Setting, itertools.product((20, 200), (2, 3, 6, 10, 20), SWAYS)))
    results = [simulate(setting, runs) for setting in settings]
    print(*Setting._fields, *Winners._fields, "gain_of_0.2_found")
    for setting, result in zip(settings, results, strict=True):
        found = simulate(setting, runs // 4, gain=0.2).by_stream
        print("{:4} {:3} {:14}".format(*setting), *(f"{share:7.1%}" for share in (*result, found)))
    for name, shares in zip(Winners._fields, zip(*results, strict=True), strict=True):
        print(f"{name}: {min(shares):.1%} to {max(shares):.1%}, mean {np.mean(shares):.1%}")


if __name__ == "__main__":
    main()
