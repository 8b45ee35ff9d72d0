"""Whether a new run is shown to be no worse than a base run, by a margin."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np

from reflexion_gym.core.errors import ConfigError, DataError
from reflexion_gym.evaluation.analysis import statistics
from reflexion_gym.evaluation.analysis.comparisons import comparisons, measures_of, shared_units
from reflexion_gym.evaluation.analysis.results import Bounds, Side
from reflexion_gym.evaluation.analysis.scores import Figures, by_stream
from reflexion_gym.evaluation.records.manifest import Measure
from reflexion_gym.evaluation.records.trials import Job

Answer = Literal["no worse", "too few tasks", "worse"]

_UNKNOWN = (0, 1)


class Shown(NamedTuple):
    """Whether the new side is shown to be no worse, and about how many tasks that takes, if any number would do."""

    is_no_worse: bool
    tasks_needed: int | None


def within_margin(groups: statistics.Clusters, margin: float) -> Shown:
    """Tests that the mean of the tasks' differences, new minus base, is above minus the margin.

    The variance is that of an agent which is worse by just the margin, so a few tasks that all agree prove nothing.
    """
    totals, sizes = np.array(groups, dtype=float).T
    tasks, mean = sizes.sum(), statistics.mean_of(groups)
    gained = np.maximum(totals, 0).sum() / tasks
    seen = ((totals - mean * sizes) ** 2).sum() / tasks
    variance = max(seen, (2 * gained + margin - margin**2) * (sizes**2).sum() / tasks)
    needed = math.floor(variance * (statistics.Z / (mean + margin)) ** 2) + 1 if mean + margin > 1e-9 else None
    return Shown(needed is not None and bool(tasks >= needed), needed)


def gate(
    base: Side,
    new: Side,
    margin: float,
    *,
    measure: Measure | None = None,
    trials: int | None = None,
    assume_same: bool = False,
) -> Figures:
    """Returns the answer with its figures. It is "worse" if either measure says so, and else that of the main one."""
    (compared,) = comparisons([(new, base)], trials, assume_same=assume_same)
    if obstacle := compared["not_compared"] or _unequal_limits(base, new, trials):
        raise ConfigError(f"The runs cannot be compared, as {obstacle}.")
    if not base.results.jobs:
        raise DataError(f"{base.label} has no finished task. Resume it first.")
    bounds = {each: _bounds(base, new, each, trials) for each in measures_of(base, new, measure)}
    main, *others = (_gate_by(each, base, new, *pair, margin) for each, pair in bounds.items())
    if main["answer"] != "worse" and others and others[0]["answer"] == "worse":
        main, others = others[0], [main]
    other = {key: others[0][key] for key in ("about", "answer", "difference")} if others else None
    scores = bounds.get("score", (None, None))
    return {
        **main,
        "base": _reached(base, bounds["success"][0], scores[0]),
        "new": _reached(new, bounds["success"][1], scores[1]),
        "other": other,
        "margin": margin,
        "also_differs": compared["also_differs"],
        "graded_by": new.results.manifest.graded_by,
    }


def _unequal_limits(base: Side, new: Side, trials: int | None) -> str | None:
    limits = [side.results.limit(side.arm) for side in (base, new)]
    limits = [min(limit or trials, trials) for limit in limits] if trials else limits
    if limits[0] != limits[1]:
        before, after = (limit or "any number of" for limit in limits)
        return (
            f"{base.label} had {before} trials for a task, and {new.label} had {after}. Give both the same max_trials, "
            f"or count only the first with --trials {min(filter(None, limits))}"
        )
    if base.results.manifest.tokens_per_task != new.results.manifest.tokens_per_task:
        return "they had different tokens_per_task. Give both the same"
    return None


def _gate_by(measure: Measure, base: Side, new: Side, before: Bounds, after: Bounds, margin: float) -> Figures:
    """Returns the answer by one measure. A task of the base that the new side lacks or broke on is its failure.

    An error of the base counts as solved towards "no worse", and as unsolved towards "worse".
    """
    (lowest, highest), (reached, _) = _task_means(before), _task_means(after)
    at_worst, at_best = (_by_unit(reached, each, shared_units(base, new)) for each in (highest, lowest))
    shown, has_dropped = within_margin(at_worst, margin), _has_dropped(at_best, measure)
    in_streams = any(side.results.repeats_are_units(side.arm) for side in (base, new))
    low, high = _across_streams(before, after) if in_streams else (math.inf, -math.inf)
    answer: Answer = "too few tasks"
    if shown.is_no_worse and low > -margin:
        answer = "no worse"
    elif has_dropped and high < 0:
        answer = "worse"
    return {
        "answer": answer,
        "about": measure,
        "tasks": len(at_worst),
        "difference": statistics.mean_of(at_best),
        "tasks_needed": None if shown.is_no_worse else shown.tasks_needed,
        "needs_more_streams": answer == "too few tasks" and (shown.is_no_worse or has_dropped),
        "worse": [
            {"task_id": task, "base": lowest[task], "new": reached[task], "error": _error_on(new, task, after)}
            for task in lowest
            if reached[task] < lowest[task]
        ],
        "better": [task for task in lowest if reached[task] > highest[task]],
    }


def _has_dropped(groups: statistics.Clusters, measure: Measure) -> bool:
    if measure == "score":
        return statistics.paired_score_difference(groups)[0].high < 0
    totals = [total for total, _ in groups]
    return sum(totals) < 0 and statistics.sign_flip_p_value(totals) < statistics.LEVEL


def _bounds(base: Side, new: Side, measure: Measure, trials: int | None) -> tuple[Bounds, Bounds]:
    """Returns what both sides reached on the base's tasks. What the new side has not played is unknown."""
    before, played = (side.results.bounds(side.arm, measure, trials=trials) for side in (base, new))
    tasks = dict.fromkeys(job.task_id for job in before)
    return before, {job: played.get(job, _UNKNOWN) for task in tasks for job in _planned(new, task)}


def _planned(side: Side, task: str) -> list[Job]:
    return [Job(task, repeat) for repeat in range(side.results.manifest.repeats_of(task))]


def _task_means(bounds: Bounds) -> tuple[dict[str, float], dict[str, float]]:
    """Returns the least and the most that each task has reached, as the mean of its repeats."""
    by_task = defaultdict(list)
    for job, reached in bounds.items():
        by_task[job.task_id].append(reached)
    least, most = (
        {task: round(fmean(each[side] for each in own), 9) for task, own in by_task.items()} for side in (0, 1)
    )
    return least, most


def _by_unit(new: Mapping[str, float], base: Mapping[str, float], units: Mapping[str, str]) -> statistics.Clusters:
    """Returns the sum and the number of the tasks' differences in each group."""
    differences: dict[str, list[float]] = defaultdict(list)
    for task, reached in base.items():
        differences[units[task]].append(new[task] - reached)
    return [(sum(each), len(each)) for each in differences.values()]


def _across_streams(before: Bounds, after: Bounds) -> tuple[float, float]:
    jobs = [job for job in before if job in after]
    worst, best = (by_stream({job: after[job][0] - before[job][side] for job in jobs}) for side in (1, 0))
    return statistics.across_streams(worst, best) if len(worst) > 1 else (-math.inf, math.inf)


def _reached(side: Side, successes: Bounds, scores: Bounds | None) -> Figures:
    return {
        "name": side.label,
        "solved": sum(least for least, _ in successes.values()),
        "of": len(successes),
        "unknown": sum(least != most for least, most in successes.values()),
        "score": fmean(least for least, _ in scores.values()) if scores else None,
    }


def _error_on(side: Side, task: str, bounds: Bounds) -> str | None:
    for job in _planned(side, task):
        if (side.arm, job) in side.results.refused or bounds[job][0] != bounds[job][1]:
            return side.results.error_message(side.arm, job) or "It has no outcome."
    return None
