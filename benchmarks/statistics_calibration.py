"""Seeded simulation of how often equal arms give a winner, intervals cover the truth, and a real gain is found.

python -m benchmarks.statistics_calibration [RUNS]
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from reflexion_gym.evaluation.analysis import statistics
from reflexion_gym.evaluation.analysis.statistics import Clusters, Estimate

# Each task's chance of success is drawn from a beta distribution with these parameters.
TASK_MIXES = {
    "alike": (20, 20),
    "mixed": (2, 2),
    "all or nothing": (0.2, 0.2),
    "mostly solved": (4, 0.6),
    "near 0": (0.5, 24.5),
    "near 1, a few hopeless": (0.3, 0.02),
}
# The better arm solves this share of what the other fails. It does so in every task, or in whole tasks only.
GAIN = 0.25
# Errors hit this share of the failures of every arm but the baseline, as when a reflector raises.
ERROR_SHARE = 0.1
# For each arm's tasks: the successes, and the outcomes that errors have left unknown.
Arm = tuple[Any, Any]


class Setting(NamedTuple):
    tasks: int
    repeats: int
    mix: str
    arms: int = 2
    errors: bool = False


class Calibration(NamedTuple):
    false_winners: float
    rate_covered: float
    even_gain_covered: float
    uneven_gain_covered: float
    power: float


def simulate(setting: Setting, runs: int) -> Calibration:
    tasks, repeats, mix, arms, errors = setting
    rng = np.random.default_rng([tasks, repeats, list(TASK_MIXES).index(mix), arms, errors])
    alpha, beta = TASK_MIXES[mix]
    true_rate = alpha / (alpha + beta)
    true_gain = GAIN * (1 - true_rate)

    def play(chances: Any, gain: Any = 0, error_share: float = ERROR_SHARE * errors) -> Arm:
        solved = rng.binomial(repeats, chances + gain * (1 - chances))
        return solved, rng.binomial(repeats - solved, error_share)

    def clusters(totals: Any) -> Clusters:
        return [(total, repeats) for total in totals.tolist()]

    def against(control: Any, arm: Arm) -> tuple[Estimate, float]:
        return statistics.difference_with_unknowns(clusters(arm[0] - control), clusters(sum(arm) - control))

    counts = np.zeros(len(Calibration._fields))
    for _ in range(runs):
        chances = rng.beta(alpha, beta, tasks)
        control, equal = play(chances, error_share=0)[0], [play(chances) for _ in range(arms - 1)]
        compared = [against(control, arm) for arm in equal]
        # One arm is better, and the others stay equal.
        even, uneven = (
            corrected([against(control, play(chances, gain)), *compared[1:]])[0]
            for gain in (GAIN, rng.random(tasks) < GAIN)
        )
        solved = statistics.rate_with_unknowns(clusters(equal[0][0]), clusters(sum(equal[0])))
        counts += [
            any(not each.low <= 0 <= each.high for each in corrected(compared)),
            solved.low <= true_rate <= solved.high,
            even.low <= true_gain <= even.high,
            uneven.low <= true_gain <= uneven.high,
            even.low > 0,
        ]
    return Calibration(*(counts / runs))


def corrected(compared: Sequence[tuple[Estimate, float]]) -> list[Estimate]:
    estimates, p_values = zip(*compared, strict=True)
    return list(map(statistics.fitted_to, estimates, statistics.holm(p_values)))


def main() -> None:
    runs = int(sys.argv[1]) if sys.argv[1:] else 1000
    designs = ((2, False), (2, True), (4, True), (8, False))
    grid = itertools.product((8, 20, 134), (1, 3, 20), TASK_MIXES, designs)
    settings = [Setting(tasks, repeats, mix, *design) for tasks, repeats, mix, design in grid]
    print(*Setting._fields, *Calibration._fields)
    with ProcessPoolExecutor() as pool:
        results = list(pool.map(simulate, settings, itertools.repeat(runs)))
    for setting, result in zip(settings, results, strict=True):
        print("{:4} {:3} {:23} {} {:1}".format(*setting), *(f"{share:7.1%}" for share in result))
    for name, shares in zip(Calibration._fields, zip(*results, strict=True), strict=True):
        print(f"{name}: {min(shares):.1%} to {max(shares):.1%}, mean {np.mean(shares):.1%}")


if __name__ == "__main__":
    main()
