"""How often intervals for mean scores cover the truth, and how often real runs with scores or groups give a false yes.

python -m benchmarks.score_calibration [--samples 2000] [--runs 200]
"""

from __future__ import annotations

import argparse
import itertools
import tempfile
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from reflexion_gym import Arm, FunctionEnv, evaluate
from reflexion_gym.evaluation.analysis import statistics
from reflexion_gym.evaluation.dry_runs import forecasts

Random = np.random.Generator


class Scores(NamedTuple):
    """A way to draw scores, and their true mean."""

    draw: Callable[[Random, int], np.ndarray]
    mean: float


def beta(a: float, b: float) -> Scores:
    return Scores(lambda random, size: random.beta(a, b, size), a / (a + b))


def rarely(rare: float, usual: float, chance: float) -> Scores:
    return Scores(
        lambda random, size: np.where(random.random(size) < chance, rare, usual), usual + chance * (rare - usual)
    )


SHAPES = [
    *(beta(*each) for each in ((1, 1), (5, 5), (8, 1), (0.5, 4), (0.1, 1.5), (2, 0.15), (0.2, 0.2))),
    *(rarely(0, 0.9, chance) for chance in (0.01, 0.03, 0.06, 0.1, 0.13, 0.16, 0.25)),
    *(rarely(1, 0.02, chance) for chance in (0.03, 0.1, 0.14)),
    *(rarely(0, 0.5, chance) for chance in (0.05, 0.15)),
    rarely(0, 0.99, 0.13),
]
CONTROLS = [beta(2, 2), rarely(0, 0.8, 0), rarely(1, 0.1, 0.05)]


def coverage(random: Random, tasks: int, ours: Scores, theirs: Scores | None, samples: int) -> float:
    """Returns how often the interval of a mean, or of its difference from `theirs`, holds the truth."""
    covered = 0
    for _ in range(samples):
        values = ours.draw(random, tasks) - (theirs.draw(random, tasks) if theirs else 0)
        clusters = [(each, 1) for each in values.tolist()]
        _, low, high = statistics.paired_score_difference(clusters)[0] if theirs else statistics.mean_score(clusters)
        covered += low <= ours.mean - (theirs.mean if theirs else 0) <= high
    return covered / samples


def forecast_is_met(random: Random, pilot: int, tasks: int, spread: float) -> bool:
    """Plans a run from a pilot, and then draws one with just the gain that was stated."""
    gain = forecasts.smallest_score_gain(random.normal(0, spread, pilot).tolist(), tasks, 1) or 1
    differences = random.normal(gain, spread, tasks).clip(-1, 1).tolist()
    return statistics.paired_score_difference([(each, 1) for each in differences])[0].low > 0


class Study(NamedTuple):
    """What each of two arms earns on each task. `documents` has the passage that each task asks about, if any."""

    ours: np.ndarray
    theirs: np.ndarray
    documents: np.ndarray | None = None


def on_documents(random: Random, *, has_scores: bool) -> Study:
    """Twelve documents have 2 to 10 questions each, and each arm happens to be good or bad at a whole document."""
    documents = np.repeat(np.arange(12), random.integers(2, 11, 12))
    levels = random.beta(0.4, 0.4, (2, 12))[:, documents]
    earned = (levels + random.normal(0, 0.05, levels.shape)).clip(0, 1) if has_scores else random.binomial(1, levels)
    return Study(earned[0], earned[1], documents)


def planted(random: Random) -> Study:
    theirs = random.beta(2, 3, 100) * 0.8
    return Study(random.beta(2, 3, 100) * 0.8 + 0.2, theirs)


STUDIES: dict[str, Callable[[Random], Study]] = {
    "equal arms, skewed scores, 20 tasks": lambda random: Study(*random.beta(0.3, 2, (2, 20))),
    "equal means, steady gains against rare losses, 40 tasks": lambda random: Study(
        rarely(0, 0.9, 1 / 9).draw(random, 40), np.full(40, 0.8)
    ),
    "equal arms, successes on 12 documents": lambda random: on_documents(random, has_scores=False),
    "equal arms, scores on 12 documents": lambda random: on_documents(random, has_scores=True),
    "a planted gain of 0.2, 100 tasks": planted,
}


def says_yes(study: Study) -> bool:
    """Plays a real run, in which nobody names the groups."""

    def passage(document: int) -> str:
        return " ".join(f"word{each}" for each in np.random.default_rng(document).integers(10**5, size=120))

    def agent(earned: np.ndarray) -> Callable[[str, dict[str, Any]], str]:
        return lambda observation, info: str(earned[int(info["task_id"]) - 1])

    passages = [""] * len(study.ours) if study.documents is None else map(passage, study.documents)
    rows = [{"question": f"{text} Question {number}?"} for number, text in enumerate(passages)]
    arms = {
        "a": Arm(strategy="retry", agent=agent(study.ours), baseline="b"),
        "b": Arm(strategy="retry", agent=agent(study.theirs)),
    }
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        env = lambda: FunctionEnv(data=rows, check=lambda row, answer: float(answer))  # noqa: E731
        compared = evaluate(env, arms=arms, max_trials=1, out=folder, progress=False).compare("a", "b")
    return bool(compared["different"] and compared["difference"] > 0)


def _report(name: str, shares: Iterator[float]) -> None:
    listed = list(shares)
    print(
        f"{name}: {min(listed):.1%} to {max(listed):.1%}, mean {np.mean(listed):.1%}, in {len(listed)} settings",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=2000, help="for each setting of an interval")
    parser.add_argument("--runs", type=int, default=200, help="real runs for each study")
    given, random = parser.parse_args(), np.random.default_rng(0)
    for tasks in (20, 100) if given.samples else ():
        means = (coverage(random, tasks, shape, None, given.samples) for shape in SHAPES)
        _report(f"{tasks} tasks, a mean is covered", means)
        differences = (coverage(random, tasks, *pair, given.samples) for pair in itertools.product(SHAPES, CONTROLS))
        _report(f"{tasks} tasks, a difference is covered", differences)
    plans = itertools.product((10, 20), (50, 200), (0.05, 0.2, 0.4)) if given.samples else ()
    if met := [np.mean([forecast_is_met(random, *each) for _ in range(given.samples // 4)]) for each in plans]:
        _report("a forecast gain is found", map(float, met))
    for name, study_of in STUDIES.items() if given.runs else ():
        yeses = sum(says_yes(study_of(random)) for _ in range(given.runs))
        print(f"{name}: {yeses} of {given.runs} real runs say yes", flush=True)


if __name__ == "__main__":
    main()
