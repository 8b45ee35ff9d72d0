"""From a pilot's figures to those of a larger run. `benchmarks/plan_calibration.py` checks both."""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, stdev

import numpy as np

from reflexion_gym.evaluation.analysis.statistics import LEVEL, Estimate, Z, streams_needed, t_quantile

_POWER = 0.8
_SIMULATED_RUNS = 4000
_GAINS = [step / 200 for step in range(1, 201)]


def total_of(costs: Sequence[float], costliest: float, tasks: float) -> Estimate:
    """Returns what this number of new `tasks` will cost in all, given the `costs` of two or more tasks.

    Costs are skewed, so the range is a t interval on a log scale. A small pilot may have met no task that takes all its
    trials, so one that costs `costliest` is added to the spread.
    """
    mean = fmean(costs)
    if not mean or not tasks:
        return Estimate(0, 0, 0)
    error = stdev([*costs, costliest]) / mean * math.sqrt(1 / len(costs) + 1 / tasks)
    factor = math.exp(t_quantile(len(costs) - 1) * error)
    return Estimate(mean * tasks, mean * tasks / factor, mean * tasks * factor)


def chance_of_a_loss(losses: int, pairs: int) -> float:
    """Returns how often only the baseline solves a task. It is never 0, since a small pilot cannot show that."""
    return (losses + 0.5) / (pairs + 1)


def smallest_score_gain(differences: Sequence[float], groups: int, comparisons: int) -> float | None:
    """Returns the smallest gain in mean score that is found in four of five runs, given a pilot's `differences`.

    A small pilot tends to show too little spread, so we add one standard error of that spread.
    """
    spread = stdev(differences) * (1 + 1 / math.sqrt(2 * (len(differences) - 1)))
    threshold = NormalDist().inv_cdf(1 - LEVEL / comparisons / 2) * t_quantile(groups + 1) / Z

    def is_found(gain: float) -> bool:
        padded = groups + 2  # The test adds one task that each arm wins outright.
        variance = ((groups - 1) * spread**2 + 2 + 2 * gain**2 * groups / padded) / (padded - 1)
        unlucky = gain - NormalDist().inv_cdf(_POWER) * spread / math.sqrt(groups)
        return unlucky * groups / padded > threshold * math.sqrt(variance / padded)

    return next(filter(is_found, _GAINS), None) if groups >= streams_needed(comparisons) else None


def smallest_gain(loss: float, tasks: int, comparisons: int) -> float | None:
    """Returns the smallest gain that the sign test finds in four of five runs. `chance_of_a_loss` gives `loss`."""
    threshold = NormalDist().inv_cdf(1 - LEVEL / comparisons / 2)

    def is_found(gain: float) -> bool:
        shares = [loss + gain, loss, max(0.0, 1 - 2 * loss - gain)]
        wins, losses, _ = np.random.default_rng(0).multinomial(tasks, shares, _SIMULATED_RUNS).T
        return bool(np.mean(wins - losses - 1 > threshold * np.sqrt(wins + losses)) >= _POWER)

    possible = [gain for gain in _GAINS if 2 * loss + gain < 1]
    place = bisect.bisect_left(possible, True, key=is_found)
    return possible[place] if place < len(possible) else None
