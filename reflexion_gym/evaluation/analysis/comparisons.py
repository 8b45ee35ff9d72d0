"""One arm against another, paired by task."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from reflexion_gym.evaluation.analysis import statistics
from reflexion_gym.evaluation.analysis.baselines import other_differences
from reflexion_gym.evaluation.analysis.comparability import why_incomparable
from reflexion_gym.evaluation.analysis.copied_answers import answers_in_memory
from reflexion_gym.evaluation.analysis.results import Bounds, Side
from reflexion_gym.evaluation.analysis.scores import Figures, by_stream, by_unit, usage_of
from reflexion_gym.evaluation.records.manifest import Measure
from reflexion_gym.evaluation.records.trials import Job

_UNTESTED = dict.fromkeys(("difference", "difference_range", "interval", "p_value", "p_corrected"))
_TESTS: dict[Measure, statistics.Test] = {
    "success": statistics.paired_difference,
    "score": statistics.paired_score_difference,
}


class Differences(NamedTuple):
    """One arm minus another on each job, at the `least` and at the `most` that unknown outcomes allow."""

    least: dict[Job, float]
    most: dict[Job, float]

    @classmethod
    def between(cls, ours: Bounds, theirs: Bounds) -> Differences:
        jobs = [job for job in ours if job in theirs]
        return cls(
            {job: ours[job][0] - theirs[job][1] for job in jobs}, {job: ours[job][1] - theirs[job][0] for job in jobs}
        )

    @property
    def known(self) -> dict[Job, float]:
        return {job: least for job, least in self.least.items() if least == self.most[job]}


def comparisons(
    pairs: Sequence[tuple[Side, Side]],
    at_trial: int | None = None,
    measure: Measure | None = None,
    *,
    assume_same: bool = False,
) -> list[Figures]:
    """Returns the figures of each pair, as its first side minus its second, with Holm's correction for their number."""
    compared = [_comparison(a, b, at_trial, measure, assume_same=assume_same) for a, b in pairs]
    with_p = [each for each in compared if each["p_value"] is not None]
    for each, corrected in zip(with_p, statistics.holm([each["p_value"] for each in with_p]), strict=True):
        _correct(each, corrected, len(with_p))
    for each in compared:
        _count_streams(each, sum(not other["not_compared"] for other in compared))
    return compared


def unplanned_comparison(a: Side, b: Side, at_trial: int | None, measure: Measure | None = None) -> Figures:
    """Returns a comparison that the user picked afterwards. It is corrected for all pairs of the run's arms."""
    arms = len(a.results.rules)
    return _corrected_for(max(1, arms * (arms - 1) // 2), _comparison(a, b, at_trial, measure))


def single_comparison(
    a: Side, b: Side, measure: Measure | None = None, task_ids: Collection[str] | None = None
) -> Figures:
    """Returns a comparison that was fixed beforehand and so needs no correction, on all tasks or only on these."""
    return _corrected_for(1, _comparison(a, b, None, measure, None if task_ids is None else set(task_ids)))


def _corrected_for(pairs: int, compared: Figures) -> Figures:
    if compared["p_value"] is not None:
        _correct(compared, min(1.0, compared["p_value"] * pairs), pairs)
    _count_streams(compared, pairs)
    return compared


def measures_of(a: Side, b: Side, asked: Measure | None) -> list[Measure]:
    """Returns the measure that a comparison of the two is about, and then the other one if they have scores."""
    runs = a.results, b.results
    if not any(run.has_scores for run in runs) or not all(run.has_usable_scores for run in runs):
        return ["success"]
    chosen = asked or a.results.manifest.measure or b.results.manifest.measure
    return ["success", "score"] if chosen == "success" else ["score", "success"]


def shared_units(a: Side, b: Side) -> Mapping[str, str]:
    """Returns each task's group. Of two runs that group their tasks differently, the one with fewer groups decides."""
    tasks = a.results.units.keys() & b.results.units.keys()
    coarser = min(a.results.units, b.results.units, key=lambda units: len({units[task] for task in tasks}))
    return {**a.results.units, **b.results.units, **coarser}


def _comparison(
    a: Side,
    b: Side,
    at_trial: int | None,
    asked: Measure | None,
    task_ids: Collection[str] | None = None,
    *,
    assume_same: bool = False,
) -> Figures:
    trials = [side.results.limit(side.arm) for side in (a, b)]
    if any(side.results.manifest.imported for side in (a, b)):
        at_trial = min(filter(None, [*trials, at_trial]))
    if at_trial:
        trials = [min(limit or at_trial, at_trial) for limit in trials]
    about, *others = measures = measures_of(a, b, asked)
    bounds = {each: [side.results.bounds(side.arm, each, trials=at_trial) for side in (a, b)] for each in measures}
    if task_ids is not None:
        for pair in bounds.values():
            pair[0] = {job: reached for job, reached in pair[0].items() if job.task_id in task_ids}
    differences = {each: Differences.between(*pair) for each, pair in bounds.items()}
    jobs, known, units = list(differences[about].least), differences[about].known, shared_units(a, b)
    in_streams = any(side.results.repeats_are_units(side.arm) for side in (a, b))
    rules = [side.results.rules[side.arm] for side in (a, b)]
    repeats = set(Counter(job.task_id for job in jobs).values())
    totals = {each: [sum(side[job][0] for job in jobs) for side in pair] for each, pair in bounds.items()}
    scores = [total / len(jobs) for total in totals["score"]] if others and jobs else [None, None]
    figures: Figures = {
        "a": a.label,
        "b": b.label,
        "about": about,
        "measure": " against ".join(dict.fromkeys(side.results.counting(side.arm, at_trial) for side in (a, b))),
        "max_trials": trials,
        "tokens_per_task": rules[0].tokens if rules[0].tokens == rules[1].tokens else None,
        "tasks": len({job.task_id for job in jobs}),
        "distinct_tasks": len({units[job.task_id] for job in jobs}),
        "pairs": len(jobs),
        "repeats": repeats.pop() if len(repeats) == 1 else None,  # if every task has as many
        "streams": len({job.repeat for job in jobs}) if in_streams else None,
        "solved_a": totals["success"][0],
        "solved_b": totals["success"][1],
        "score_a": scores[0],
        "score_b": scores[1],
        "left_out_for_errors": len(jobs) - len(known),  # of the next four counts
        "only_a": sum(each > 0 for each in differences["success"].known.values()),
        "only_b": sum(each < 0 for each in differences["success"].known.values()),
        "ahead": sum(each > 0 for each in known.values()),
        "behind": sum(each < 0 for each in known.values()),
        **_UNTESTED,
        "other": None,
        "measures_disagree": False,
        "corrected_for": 0,
        "different": False,
        "token_ratio": _token_ratio(a, b, list(known), at_trial),
        "also_differs": [*other_differences(a, b, at_trial), *_other_tasks(a, b, jobs)],
        "not_compared": _obstacle(a, b, jobs, at_trial) or (None if assume_same else why_incomparable(a, b)),
        "answers_from_feedback": sum(answers_in_memory(side.results, side.arm, at_trial).stated for side in (a, b)),
    }
    if not jobs or figures["not_compared"]:
        return figures
    figures |= tested(differences[about], about, units, in_streams=in_streams)
    for other in others:
        figures["other"] = {"about": other, **tested(differences[other], other, units, in_streams=in_streams)}
        figures["measures_disagree"] = _goes_against(figures["difference"], differences[other], other, units)
    return figures


def tested(differences: Differences, measure: Measure, units: Mapping[str, str], *, in_streams: bool) -> Figures:
    """Returns the mean difference, with an interval and a p-value that are not corrected for other comparisons."""
    worst, best = (by_unit(each, units) for each in differences)
    estimate, p_value = statistics.difference_with_unknowns(worst, best, _TESTS[measure])
    figures = {"difference": estimate.value, "difference_range": [statistics.mean_of(worst), statistics.mean_of(best)]}
    if in_streams:
        if len(streams := by_stream(differences.least)) == 1:
            return {**figures, "interval": None, "p_value": None}
        estimate, p_value = statistics.difference_in_streams((estimate, p_value), streams, by_stream(differences.most))
    return {**figures, "interval": list(estimate[1:]), "p_value": p_value}


def _goes_against(lead: float, differences: Differences, measure: Measure, units: Mapping[str, str]) -> bool:
    """Returns whether the arm that leads is detectably worse in this other measure. Errors must not hide that."""
    estimate, _ = _TESTS[measure](by_unit(differences.least if lead > 0 else differences.most, units))
    return estimate.high < 0 < lead or lead < 0 < estimate.low


def _correct(compared: Figures, p_value: float, number: int) -> None:
    _, low, high = statistics.fitted_to(statistics.Estimate(compared["difference"], *compared["interval"]), p_value)
    compared |= {"p_corrected": p_value, "corrected_for": number, "interval": [low, high]}
    compared["different"] = high < 0 or (low > 0 and not compared["measures_disagree"])


def _count_streams(compared: Figures, comparisons: int) -> None:
    """Adds how many streams it takes to name a winner among so many comparisons, and whether this has too few."""
    needed = None if compared["streams"] is None else statistics.streams_needed(comparisons)
    compared["streams_needed"] = needed
    compared["too_few_streams"] = needed is not None and compared["streams"] < needed and not compared["different"]


def _obstacle(a: Side, b: Side, jobs: Sequence[Job], at_trial: int | None) -> str | None:
    """Returns why the two cannot be compared, if that is so."""
    for side in (a, b):
        if side.arm in side.results.manifest.leaking_arms:
            return f"the memory of {side.label} leaks into trials that should start without it"
    oracles = [side for side in (a, b) if side.results.counting(side.arm, at_trial) == "oracle"]
    if len(oracles) == 1 and a.results.rules[a.arm].oracle != b.results.rules[b.arm].oracle:
        other = b if oracles[0] is a else a
        return (
            f"the truth tells {oracles[0].label} when to stop and any of its trials counts (oracle), while one "
            f"attempt of {other.label} counts (pass@1). Give both the same evaluator"
        )
    if a.results.manifest.env.name != b.results.manifest.env.name and _other_tasks(a, b, jobs):
        return "their envs give the same ids to other tasks. Run both on one env"
    return None


def _other_tasks(a: Side, b: Side, jobs: Sequence[Job]) -> list[str]:
    hashes = ([side.results.manifest.tasks[task_id] for side in (a, b)] for task_id in {job.task_id for job in jobs})
    changed = sum(all(pair) and pair[0] != pair[1] for pair in hashes)
    return [f"the data or prompt of {changed} tasks"] if changed else []


def _token_ratio(a: Side, b: Side, jobs: Sequence[Job], trials: int | None) -> float | None:
    ours, theirs = (usage_of(side.results.chain(side.arm, job)[:trials] for job in jobs) for side in (a, b))
    return ours.total_tokens / theirs.total_tokens if ours and theirs and theirs.total_tokens else None
