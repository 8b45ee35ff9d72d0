"""Seeded simulation of how often intervals cover the truth, and how often equal arms are called different.

python -m benchmarks.statistics_calibration [RUNS]
"""

from __future__ import annotations

import itertools
import sys
from typing import NamedTuple

import numpy as np

from reflexion_gym.analysis.statistics import paired_difference, rate

# Each task's chance of success is drawn from a beta distribution with these parameters.
TASK_MIXES = {"alike": (20, 20), "mixed": (2, 2), "all or nothing": (0.2, 0.2), "mostly solved": (4, 0.6)}
# The better arm solves this share of what the other fails. It does so in every task, or in whole tasks only.
GAIN = 0.25


class Calibration(NamedTuple):
    false_alarms: float
    rate_covered: float
    even_gain_covered: float
    uneven_gain_covered: float


def simulate(tasks: int, repeats: int, mix: str, runs: int) -> Calibration:
    rng = np.random.default_rng([tasks, repeats, list(TASK_MIXES).index(mix)])
    alpha, beta = TASK_MIXES[mix]
    true_rate = alpha / (alpha + beta)
    true_gain = GAIN * (1 - true_rate)
    counts = np.zeros(4)
    for _ in range(runs):
        chances = rng.beta(alpha, beta, tasks)
        gains = (0, 0, GAIN, rng.random(tasks) < GAIN)
        control, *others = (rng.binomial(repeats, chances + gain * (1 - chances)) for gain in gains)
        equal, even, uneven = (paired_difference([(int(each), repeats) for each in arm - control])[0] for arm in others)
        solved = rate([(int(each), repeats) for each in control])
        counts += [
            not equal.low <= 0 <= equal.high,
            solved.low <= true_rate <= solved.high,
            even.low <= true_gain <= even.high,
            uneven.low <= true_gain <= uneven.high,
        ]
    return Calibration(*(counts / runs))


def main() -> None:
    runs = int(sys.argv[1]) if sys.argv[1:] else 2000
    print("tasks repeats mix".ljust(30), *Calibration._fields)
    results = []
    for tasks, repeats, mix in itertools.product((20, 134), (1, 3, 10), TASK_MIXES):
        results.append(simulate(tasks, repeats, mix, runs))
        print(f"{tasks:5} {repeats:7} {mix:16}", *(f"{share:14.1%}" for share in results[-1]))
    for name, shares in zip(Calibration._fields, zip(*results, strict=True), strict=True):
        print(f"{name}: {min(shares):.1%} to {max(shares):.1%}, mean {np.mean(shares):.1%}")


if __name__ == "__main__":
    main()
