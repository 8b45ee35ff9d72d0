"""95% intervals and tests in which the repeats of a task count as one cluster.

SciPy has none of these for clusters. Without repeats they equal its Wilson interval and its exact binomial
(McNemar) test, which the tests check.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

LEVEL = 0.05
_Z = NormalDist().inv_cdf(1 - LEVEL / 2)
_LARGEST_EXACT_TEST = 5000

# For each task, the sum over its repeats and their number.
Clusters = Sequence[tuple[int, int]]


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def rate(clusters: Clusters, *, pooled: bool = False) -> Estimate:
    """Wilson's interval, at the number of independent trials that the clusters are worth.

    Each task weighs the same, or with `pooled` each trial.
    """
    means = np.array([total / count for total, count in clusters])
    weights = np.array([count if pooled else 1 for _, count in clusters], dtype=float)
    tasks, trials = len(means), sum(count for _, count in clusters)
    share = float(np.average(means, weights=weights))
    size = float(weights.sum() ** 2 / (weights**2).sum())  # if the repeats of a task always agreed
    if trials > tasks > 1 and 0 < share < 1:
        variance = float(((weights * (means - share)) ** 2).sum() / weights.sum() ** 2) * tasks / (tasks - 1)
        worth = share * (1 - share) / variance if variance else trials
        size = max(size, min(worth, trials) * (_Z / _t_quantile(tasks - 1)) ** 2)
    centre = share + _Z**2 / (2 * size)
    reach = _Z * math.sqrt(share * (1 - share) / size + _Z**2 / (4 * size**2))
    scale = 1 + _Z**2 / size
    return Estimate(
        share, min(share, max(0.0, (centre - reach) / scale)), max(share, min(1.0, (centre + reach) / scale))
    )


def paired_difference(clusters: Clusters) -> tuple[Estimate, float]:
    """The mean difference with its interval, and the p-value. The sums are of one arm minus the other.

    The interval is Wald's after adding one task that favours each arm, which keeps it honest when few tasks
    differ. It is widened to reach 0 whenever the exact test finds no difference.
    """
    means = np.array([total / count for total, count in clusters])
    value, differing = float(means.mean()), means[means != 0]
    typical = math.sqrt(float(np.mean(differing**2))) if differing.size else 1.0
    padded = np.append(means, (typical, -typical))
    repeated = any(count > 1 for _, count in clusters)
    reach = (_t_quantile(len(padded) - 1) if repeated else _Z) * float(padded.std()) / math.sqrt(len(padded))
    low, high = min(value, float(padded.mean()) - reach), max(value, float(padded.mean()) + reach)
    p_value = sign_flip_p_value([total for total, _ in clusters])
    if p_value >= LEVEL:
        low, high = min(low, 0.0), max(high, 0.0)
    return Estimate(value, max(low, -1.0), min(high, 1.0)), p_value


def sign_flip_p_value(differences: Sequence[int]) -> float:
    """How often a sum is as far from 0 as this one if each task is as likely to favour either arm."""
    sizes, observed = [abs(each) for each in differences if each], abs(sum(differences))
    if sum(sizes) > _LARGEST_EXACT_TEST:
        return math.erfc(observed / math.sqrt(2 * sum(size**2 for size in sizes)))
    chances = np.ones(1)  # of each total among the tasks that come out positive
    for size in sizes:
        gap = np.zeros(size)
        chances = (np.concatenate([chances, gap]) + np.concatenate([gap, chances])) / 2
    sums = 2 * np.arange(len(chances)) - sum(sizes)
    return min(1.0, float(chances[np.abs(sums) >= observed].sum()))


def _t_quantile(degrees: int) -> float:
    """Student's t by its Cornish-Fisher series, within 1% from 5 degrees of freedom on."""
    return _Z + (_Z**3 + _Z) / (4 * degrees) + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * degrees**2)
