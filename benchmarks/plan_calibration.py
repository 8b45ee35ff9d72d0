"""How often a dry run's range holds the real cost, its smallest gain is found, and a worse agent passes the gate.

python -m benchmarks.plan_calibration [--runs 1000]
"""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Iterator

import numpy as np

from reflexion_gym.evaluation.analysis import statistics
from reflexion_gym.evaluation.analysis.gate import within_margin
from reflexion_gym.evaluation.dry_runs import forecasts

Random = np.random.Generator
_ARMS = 2


def _task_costs(draw: Random, tasks: int, rate: float, spread: float, max_trials: int) -> tuple[np.ndarray, float]:
    """Returns the cost of each task in two arms that share the first trial, and that of a mean trial."""
    sizes, chances = draw.lognormal(7, spread, tasks), draw.beta(2 * rate, 2 * (1 - rate), tasks)
    failed = draw.random(tasks) > chances
    retries = failed * np.minimum(draw.geometric(np.maximum(chances, 1e-6), (_ARMS, tasks)), max_trials - 1)
    costs = sizes * (1 + 1.3 * retries.sum(axis=0))  # A retry also pays for its note.
    return costs, float(costs.sum() / (_ARMS * tasks + retries.sum()))


def range_holds(draw: Random, pilot: int, tasks: int, rate: float, spread: float, max_trials: int) -> bool:
    costs, of_a_trial = _task_costs(draw, pilot, rate, spread, max_trials)
    _, low, high = forecasts.total_of(list(costs), max(*costs, of_a_trial * _ARMS * max_trials), tasks)
    return bool(low <= _task_costs(draw, tasks, rate, spread, max_trials)[0].sum() <= high)


def gain_is_found(draw: Random, pilot: int, tasks: int, loss: float) -> bool | None:
    """Plans a run from a pilot, and then plays one with just the gain that was stated."""
    gain = forecasts.smallest_gain(forecasts.chance_of_a_loss(int(draw.binomial(pilot, loss)), pilot), tasks, 1)
    if gain is None or 2 * loss + gain > 1:
        return None
    differences = draw.choice([1, -1, 0], tasks, p=[loss + gain, loss, 1 - 2 * loss - gain])
    estimate, _ = statistics.paired_difference([(int(each), 1) for each in differences])
    return estimate.low > 0


def passes_the_gate(draw: Random, tasks: int, repeats: int, noise: float, drop: float, margin: float) -> bool:
    """The share `noise` of the tasks are coin tosses for both agents, and the new one loses whole tasks."""
    kinds = draw.choice(3, tasks, p=[noise, drop, 1 - noise - drop])
    base, new = (draw.binomial(repeats, np.array(chances)[kinds]) / repeats for chances in ([0.5, 1, 1], [0.5, 0, 1]))
    return within_margin([(each, 1) for each in new - base], margin).is_no_worse


def _report(name: str, shares: Iterator[float]) -> None:
    listed = list(shares)
    print(f"{name}: {min(listed):.1%} to {max(listed):.1%}, mean {np.mean(listed):.1%}, in {len(listed)} settings")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    runs, draw = range(parser.parse_args().runs), np.random.default_rng(0)
    costs = itertools.product((5, 10, 20, 50), (100, 1000), (0.3, 0.6, 0.9), (0.2, 0.8), (1, 5))
    _report("the range holds the cost", (float(np.mean([range_holds(draw, *each) for _ in runs])) for each in costs))
    plans = itertools.product((20, 50), (50, 134, 500), (0.02, 0.08, 0.2))
    found = ([gain_is_found(draw, *each) for _ in runs[::4]] for each in plans)
    _report("the gain is found", (float(np.mean([one for one in each if one is not None])) for each in found))
    gates = itertools.product((20, 40, 134, 500), (1, 3), (0, 0.1, 0.5), (0.02, 0.05, 0.1))
    passed = ([passes_the_gate(draw, *each, each[-1]) for _ in runs] for each in gates)
    _report("an agent that is worse by the margin passes", (float(np.mean(each)) for each in passed))
    for tasks, margin in itertools.product((134, 500), (0.05, 0.1)):
        share = np.mean([passes_the_gate(draw, tasks, 1, 0.2, 0, margin) for _ in runs])
        print(f"an equal agent, {tasks} tasks, a fifth of them coin tosses, margin {margin}: passes {share:.0%}")


if __name__ == "__main__":
    main()
