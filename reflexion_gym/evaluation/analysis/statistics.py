"""95% intervals and tests in which the tasks of a group, with their repeats, count as one cluster.

SciPy and statsmodels have none of these for clusters, and are too heavy for the base install. The tests check ours
against theirs wherever they have the method.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

LEVEL = 0.05
Z = NormalDist().inv_cdf(1 - LEVEL / 2)
_LARGEST_EXACT_TEST, _FEWEST_FOR_NORMAL = 5000, 50
_T_QUANTILES = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571}  # by degrees of freedom
_POISSON_BOUNDS = (0.0, 0.0513, 0.3554, 0.8177)  # one-sided 95%, after 0 to 3 events

_SCORE_STEPS = 1000  # The exact test takes whole numbers, so the largest difference in scores becomes this one.

# For each group, the sum over its tasks and their repeats, and the number of those.
Clusters = Sequence[tuple[float, int]]


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


Estimator = Callable[[Clusters], Estimate]
Test = Callable[[Clusters], tuple[Estimate, float]]


def mean_of(clusters: Clusters) -> float:
    """Returns the sum over the count. Every figure is such a mean, so it equals the counts that stand beside it."""
    return sum(total for total, _ in clusters) / sum(count for _, count in clusters)


def _as_equal_clusters(clusters: Clusters) -> np.ndarray:
    """Returns a value for each cluster, so that their plain mean and its variance are those of `mean_of`.

    Where all clusters have one size, these are their own means.
    """
    totals, counts = np.array(clusters, dtype=float).T
    if counts.min() == counts.max():
        return np.asarray(totals / counts)
    mean = mean_of(clusters)
    return np.asarray(mean + (totals - mean * counts) / counts.mean())


def rate(clusters: Clusters) -> Estimate:
    """Returns the share of successes, with Wilson's interval at the clusters' effective sample size."""
    share, size = mean_of(clusters), min(_effective_size(clusters), sum(count for _, count in clusters))
    return Estimate(share, _lower_bound(share, size, len(clusters)), 1 - _lower_bound(1 - share, size, len(clusters)))


def mean_score(clusters: Clusters) -> Estimate:
    """Returns the mean of scores from 0 to 1. They vary less than successes do, so they can count as more tasks.

    Wilson's interval is a little short for scores of only two values, so it gets half the correction for continuity.
    """
    mean, size = mean_of(clusters), _effective_size(clusters)
    below, above = (_lower_bound(max(0.0, each - 0.25 / size), size, len(clusters)) for each in (mean, 1 - mean))
    return Estimate(mean, below, 1 - above)


def _effective_size(clusters: Clusters) -> float:
    """Returns the number of independent successes and failures whose mean would be as certain as that of these."""
    means = np.array([total / count for total, count in clusters])
    weights = np.array([count for _, count in clusters], dtype=float)
    size = float(weights.sum() ** 2 / (weights**2).sum())  # if the repeats of a task always agreed
    # The sample may have missed the few tasks that always or never succeed, so we suppose two of each.
    padded, padding = np.append(means, (0, 1)), np.append(weights / weights.mean(), (2, 2))
    centre = float(np.average(padded, weights=padding))
    return size * (centre * (1 - centre) / float(np.average((padded - centre) ** 2, weights=padding)))


def _lower_bound(share: float, size: float, tasks: int) -> float:
    """Wilson's is too high after only a few successes, so there it is Poisson's (Brown, Cai and DasGupta, 2001)."""

    def wilson(share: float) -> float:
        reach = Z * math.sqrt(share * (1 - share) / size + Z**2 / (4 * size**2))
        return min(share, max(0.0, (share + Z**2 / (2 * size) - reach) / (1 + Z**2 / size)))

    few = _POISSON_BOUNDS[: 3 if tasks <= 50 else 4]
    if share * size >= len(few):
        return wilson(share)
    bounds = [*few, size * wilson(min(1.0, len(few) / size))]
    return min(wilson(share), float(np.interp(share * size, range(len(bounds)), bounds)) / size)


def paired_difference(clusters: Clusters) -> tuple[Estimate, float]:
    """The mean difference with its interval, and the p-value. The sums are of one arm minus the other.

    The interval is Wald's after adding one task that only each arm solves, which keeps it honest when few tasks
    differ. It is widened to reach 0 whenever the exact test finds no difference.
    """
    means = _as_equal_clusters(clusters)
    value, repeated = mean_of(clusters), any(count > 1 for _, count in clusters)

    def bounds(added: float) -> tuple[float, float]:
        padded = np.append(means, (added, -added))
        reach = (t_quantile(len(padded) - 1) if repeated else Z) * float(padded.std()) / math.sqrt(len(padded))
        return min(value, float(padded.mean()) - reach), max(value, float(padded.mean()) + reach)

    (low, high), p_value = bounds(1), sign_flip_p_value([total for total, _ in clusters])
    if p_value < LEVEL and repeated:
        # Whole tasks would hide a small, steady gain, so towards 0 the added ones differ as much as the others do.
        near_low, near_high = bounds(_typical_size(clusters))
        low, high = (max(low, near_low), high) if value > 0 else (low, min(high, near_high))
    return fitted_to(Estimate(value, max(low, -1.0), min(high, 1.0)), p_value), p_value


def paired_score_difference(clusters: Clusters) -> tuple[Estimate, float]:
    """The mean difference in scores with its interval, and the p-value. The sums are of one arm minus the other.

    Many small gains can stand against a rare large loss, which a sample may miss and the exact test does not allow for.
    So the interval is Student's after adding one task that each arm wins outright, and the p-value must agree with it.
    """
    value, padded = round(mean_of(clusters), 12), np.append(_as_equal_clusters(clusters), (1, -1))
    centre = float(padded.mean())
    reach = t_quantile(len(padded) - 1) * float(padded.std(ddof=1)) / math.sqrt(len(padded))
    p_of_interval = math.erfc(Z * abs(centre) / reach / math.sqrt(2))
    p_value = max(p_of_interval, sign_flip_p_value([total for total, _ in clusters]))
    low, high = min(value, centre - reach), max(value, centre + reach)
    return fitted_to(Estimate(value, max(low, -1.0), min(high, 1.0)), p_value), p_value


def _typical_size(clusters: Clusters) -> float:
    """Returns the root mean square of the differences that are not 0."""
    return math.sqrt(float(np.mean([(total / count) ** 2 for total, count in clusters if total])))


def rate_with_unknowns(worst: Clusters, best: Clusters, estimate_of: Estimator = rate) -> Estimate:
    """Returns the rate with unknown outcomes as failures (`worst`). Its interval also covers them as successes."""
    estimate = estimate_of(worst)
    return estimate if worst == best else estimate._replace(high=max(estimate.high, estimate_of(best).high))


def difference_with_unknowns(worst: Clusters, best: Clusters, test: Test = paired_difference) -> tuple[Estimate, float]:
    """Returns what holds however the unknown outcomes would have gone. Its value is the one nearest to 0."""
    least, p_least = test(worst)
    most, p_most = (least, p_least) if worst == best else test(best)
    value = min(max(least.value, 0.0), most.value)
    p_value = max(p_least, p_most) if value else 1.0
    return fitted_to(Estimate(value, min(least.low, most.low), max(least.high, most.high)), p_value), p_value


def across_streams(worst: Clusters, best: Clusters) -> tuple[float, float]:
    """Student's interval for the mean of two or more streams, whichever way the unknown outcomes would have gone."""

    def bound(clusters: Clusters, side: int) -> float:
        means = _as_equal_clusters(clusters)
        return float(means.mean() + side * t_quantile(len(means) - 1) * means.std(ddof=1) / math.sqrt(len(means)))

    return bound(worst, -1), bound(best, 1)


def rate_in_streams(by_task: Estimate, worst: Clusters, best: Clusters) -> Estimate:
    """Widens the interval so that it also holds for other orders of the tasks. Here each cluster is a stream."""
    low, high = across_streams(worst, best)
    return Estimate(by_task.value, max(0.0, min(by_task.low, low)), min(1.0, max(by_task.high, high)))


def difference_in_streams(by_task: tuple[Estimate, float], worst: Clusters, best: Clusters) -> tuple[Estimate, float]:
    """Returns a difference that must show both between tasks and between streams. Each cluster is a stream."""
    (value, task_low, task_high), p_value = by_task
    low, high = across_streams(worst, best)
    p_value = max(p_value, *(sign_flip_p_value([total for total, _ in each]) for each in (worst, best)))
    return fitted_to(Estimate(value, max(-1.0, min(task_low, low)), min(1.0, max(task_high, high))), p_value), p_value


def streams_needed(comparisons: int) -> int:
    """Returns the fewest streams with which the exact test can find a difference. All of them must then agree."""
    return math.floor(math.log2(2 * max(comparisons, 1) / LEVEL)) + 1


def rarest_seen(streams: int) -> float:
    """Returns the share of streams that an event must strike, for so many to be 95% sure of meeting it."""
    return float(1 - LEVEL ** (1 / streams))


def fitted_to(estimate: Estimate, p_value: float) -> Estimate:
    """Widens the interval to include 0 if the test finds no difference, so that the two never disagree."""
    return estimate if p_value < LEVEL else Estimate(estimate.value, min(estimate.low, 0.0), max(estimate.high, 0.0))


def holm(p_values: Sequence[float]) -> list[float]:
    """Returns the p-values, raised so that the chance of any false finding among them is that of a single test."""
    order = np.argsort(p_values)
    corrected = np.empty(len(p_values))
    corrected[order] = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(p_values), 0, -1))
    return [min(1.0, float(each)) for each in corrected]


def sign_flip_p_value(differences: Sequence[float]) -> float:
    """Returns the chance of a sum as far from 0 as this one, if each task is as likely to favour either arm."""
    whole = _as_whole_numbers(differences)
    sizes, observed = [abs(each) for each in whole if each], abs(sum(whole))
    if sum(sizes) > _LARGEST_EXACT_TEST and len(sizes) > _FEWEST_FOR_NORMAL:
        return math.erfc(observed / math.sqrt(2 * sum(size**2 for size in sizes)))
    chances = np.ones(1)  # of each total among the tasks that come out positive
    for size in sizes:
        gap = np.zeros(size)
        chances = (np.concatenate([chances, gap]) + np.concatenate([gap, chances])) / 2
    sums = 2 * np.arange(len(chances)) - sum(sizes)
    return min(1.0, float(chances[np.abs(sums) >= observed].sum()))


def _as_whole_numbers(differences: Sequence[float]) -> list[int]:
    are_whole = all(abs(each - round(each)) < 1e-9 for each in differences)
    scale = 1 if are_whole else _SCORE_STEPS / max(map(abs, differences))
    return [round(each * scale) for each in differences]


def t_quantile(degrees: int) -> float:
    """Student's t. Past the table, its Cornish-Fisher series is within 1%."""
    series = Z + (Z**3 + Z) / (4 * degrees) + (5 * Z**5 + 16 * Z**3 + 3 * Z) / (96 * degrees**2)
    return _T_QUANTILES.get(degrees, series)
