"""Whether a new run is shown to be no worse than a base run, by a margin."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean, pvariance
from typing import Literal, NamedTuple

from reflexion_gym.core.errors import ConfigError, DataError
from reflexion_gym.evaluation.analysis import statistics
from reflexion_gym.evaluation.analysis.comparisons import comparisons
from reflexion_gym.evaluation.analysis.results import Outcomes, Side
from reflexion_gym.evaluation.analysis.scores import Figures, by_stream
from reflexion_gym.evaluation.records.trials import Job

Answer = Literal["no worse", "too few tasks", "worse"]

_WHOLE = 60  # Shares of a task's repeats become whole numbers for the exact test.


class Shown(NamedTuple):
    """Whether the new side is shown to be no worse, and about how many tasks that takes, if any number would do."""

    is_no_worse: bool
    tasks_needed: int | None


def within_margin(differences: Sequence[float], margin: float) -> Shown:
    """Tests that the mean of the tasks' differences, new minus base, is above minus the margin.

    The variance is that of an agent which is worse by just the margin, so a few tasks that all agree prove nothing.
    """
    mean, gained = fmean(differences), fmean(max(each, 0) for each in differences)
    variance = max(pvariance(differences), 2 * gained + margin - margin**2)
    needed = math.floor(variance * (statistics.Z / (mean + margin)) ** 2) + 1 if mean + margin > 1e-9 else None
    return Shown(needed is not None and len(differences) >= needed, needed)


def is_worse(differences: Sequence[float]) -> bool:
    whole = [round(each * _WHOLE) for each in differences]
    return sum(whole) < 0 and statistics.sign_flip_p_value(whole) < statistics.LEVEL


def gate(base: Side, new: Side, margin: float) -> Figures:
    """Returns the answer with its figures. A task of the base that the new side lacks or broke on is its failure.

    An error of the base counts as solved towards "no worse", and as unsolved towards "worse".
    """
    (compared,) = comparisons([(new, base)])
    if compared["not_compared"]:
        raise ConfigError(f"The runs cannot be compared, as {compared['not_compared']}.")
    before, played = base.results.outcomes(base.arm), new.results.outcomes(new.arm)
    if not before:
        raise DataError(f"{base.label} has no finished task. Resume it first.")
    tasks = list(dict.fromkeys(job.task_id for job in before))
    after = {job: played.get(job) for job in _planned(new, tasks)}
    rates, highest, lowest = _rates(after, unknown=False), _rates(before, unknown=True), _rates(before, unknown=False)
    at_worst, at_best = (_by_unit(rates, each, base.results.units) for each in (highest, lowest))
    shown, has_dropped = within_margin(at_worst, margin), is_worse(at_best)
    in_streams = any(side.results.repeats_are_units(side.arm) for side in (base, new))
    low, high = _across_streams(before, after) if in_streams else (math.inf, -math.inf)
    answer: Answer = "too few tasks"
    if shown.is_no_worse and low > -margin:
        answer = "no worse"
    elif has_dropped and high < 0:
        answer = "worse"
    return {
        "answer": answer,
        "base": _counts(base, before),
        "new": _counts(new, after),
        "margin": margin,
        "tasks": len(at_worst),
        "difference": fmean(at_best),
        "tasks_needed": None if shown.is_no_worse else shown.tasks_needed,
        "needs_more_streams": answer == "too few tasks" and (shown.is_no_worse or has_dropped),
        "worse": [
            {"task_id": task, "base": lowest[task], "new": rates[task], "error": _error_on(new, task, after)}
            for task in tasks
            if rates[task] < lowest[task]
        ],
        "better": [task for task in tasks if rates[task] > highest[task]],
        "also_differs": compared["also_differs"],
    }


def _planned(side: Side, tasks: Sequence[str]) -> list[Job]:
    return [Job(task, repeat) for task in tasks for repeat in range(side.results.manifest.repeats_of(task))]


def _rates(outcomes: Outcomes, *, unknown: bool) -> dict[str, float]:
    by_task = defaultdict(list)
    for job, solved in outcomes.items():
        by_task[job.task_id].append(unknown if solved is None else solved)
    return {task: fmean(each) for task, each in by_task.items()}


def _by_unit(new: Mapping[str, float], base: Mapping[str, float], units: Mapping[str, str]) -> list[float]:
    """Returns each task's difference. The copies of a task are one."""
    differences = defaultdict(list)
    for task, rate in base.items():
        differences[units[task]].append(new[task] - rate)
    return list(map(fmean, differences.values()))


def _across_streams(before: Outcomes, after: Outcomes) -> tuple[float, float]:
    jobs = [job for job in before if job in after]
    worst = by_stream({job: bool(after[job]) - (before[job] is not False) for job in jobs})
    best = by_stream({job: bool(after[job]) - bool(before[job]) for job in jobs})
    return statistics.across_streams(worst, best) if len(worst) > 1 else (-math.inf, math.inf)


def _counts(side: Side, outcomes: Outcomes) -> Figures:
    values = list(outcomes.values())
    return {"name": side.label, "solved": values.count(True), "of": len(values), "unknown": values.count(None)}


def _error_on(side: Side, task: str, outcomes: Outcomes) -> str | None:
    unknown = [job for job in _planned(side, [task]) if outcomes[job] is None]
    return (side.results.error_message(side.arm, unknown[0]) or "It has no outcome.") if unknown else None
