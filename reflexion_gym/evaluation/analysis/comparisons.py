"""One arm against another, paired by task."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from reflexion_gym.evaluation.analysis import statistics
from reflexion_gym.evaluation.analysis.baselines import other_differences
from reflexion_gym.evaluation.analysis.copied_answers import answers_in_memory
from reflexion_gym.evaluation.analysis.results import Side
from reflexion_gym.evaluation.analysis.scores import Figures, by_stream, by_unit, usage_of
from reflexion_gym.evaluation.records.trials import Job

_UNTESTED = dict.fromkeys(("difference", "difference_range", "interval", "p_value", "p_corrected"))


def comparisons(pairs: Sequence[tuple[Side, Side]], at_trial: int | None = None) -> list[Figures]:
    """Returns the figures of each pair, as its first side minus its second, with Holm's correction for their number."""
    compared = [_comparison(a, b, at_trial) for a, b in pairs]
    tested = [each for each in compared if each["p_value"] is not None]
    for each, corrected in zip(tested, statistics.holm([each["p_value"] for each in tested]), strict=True):
        _correct(each, corrected, len(tested))
    for each in compared:
        _count_streams(each, sum(not other["not_compared"] for other in compared))
    return compared


def unplanned_comparison(a: Side, b: Side, at_trial: int | None) -> Figures:
    """Returns a comparison that the user picked afterwards. It is corrected for all pairs of the run's arms."""
    compared, arms = _comparison(a, b, at_trial), len(a.results.rules)
    pairs = max(1, arms * (arms - 1) // 2)
    if compared["p_value"] is not None:
        _correct(compared, min(1.0, compared["p_value"] * pairs), pairs)
    _count_streams(compared, pairs)
    return compared


def _comparison(a: Side, b: Side, at_trial: int | None) -> Figures:
    trials = [side.results.limit(side.arm) for side in (a, b)]
    if any(side.results.manifest.imported for side in (a, b)):
        at_trial = min(filter(None, [*trials, at_trial]))
    if at_trial:
        trials = [min(limit or at_trial, at_trial) for limit in trials]
    ours, theirs = (side.results.outcomes(side.arm, trials=at_trial) for side in (a, b))
    jobs = [job for job in ours if job in theirs]
    known = [job for job in jobs if ours[job] is not None and theirs[job] is not None]
    least = {job: (ours[job] is True) - (theirs[job] is not False) for job in jobs}
    most = {job: (ours[job] is not False) - (theirs[job] is True) for job in jobs}
    worst, best = by_unit(least, a.results.units), by_unit(most, a.results.units)
    streams = by_stream(least) if any(side.results.repeats_are_units(side.arm) for side in (a, b)) else None
    measures = dict.fromkeys(side.results.measure(side.arm, at_trial) for side in (a, b))
    rules = [side.results.rules[side.arm] for side in (a, b)]
    repeats = set(Counter(job.task_id for job in jobs).values())
    figures = {
        "a": a.label,
        "b": b.label,
        "measure": " against ".join(measures),
        "max_trials": trials,
        "tokens_per_task": rules[0].tokens if rules[0].tokens == rules[1].tokens else None,
        "tasks": len({job.task_id for job in jobs}),
        "distinct_tasks": len(worst),
        "pairs": len(jobs),
        "repeats": repeats.pop() if len(repeats) == 1 else None,  # if every task has as many
        "streams": None if streams is None else len(streams),
        "solved_a": sum(ours[job] is True for job in jobs),
        "solved_b": sum(theirs[job] is True for job in jobs),
        "left_out_for_errors": len(jobs) - len(known),  # of the next two counts
        "only_a": sum(bool(ours[job] and not theirs[job]) for job in known),
        "only_b": sum(bool(theirs[job] and not ours[job]) for job in known),
        **_UNTESTED,
        "corrected_for": 0,
        "different": False,
        "token_ratio": _token_ratio(a, b, known, at_trial),
        "also_differs": [*other_differences(a, b, at_trial), *_other_tasks(a, b, jobs)],
        "not_compared": _obstacle(a, b, jobs, at_trial),
        "answers_from_feedback": sum(answers_in_memory(side.results, side.arm, at_trial).stated for side in (a, b)),
    }
    if jobs and not figures["not_compared"]:
        estimate, p_value = statistics.difference_with_unknowns(worst, best)
        extremes = [statistics.mean_of(worst), statistics.mean_of(best)]
        figures |= {"difference": estimate.value, "difference_range": extremes}
        if streams and len(streams) > 1:
            estimate, p_value = statistics.difference_in_streams((estimate, p_value), streams, by_stream(most))
        if not streams or len(streams) > 1:
            figures |= {"interval": list(estimate[1:]), "p_value": p_value}
    return figures


def _correct(compared: Figures, p_value: float, number: int) -> None:
    _, low, high = statistics.fitted_to(statistics.Estimate(compared["difference"], *compared["interval"]), p_value)
    compared |= {"p_corrected": p_value, "corrected_for": number, "interval": [low, high]}
    compared["different"] = not low <= 0 <= high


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
    oracles = [side for side in (a, b) if side.results.measure(side.arm, at_trial) == "oracle"]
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
    ours, theirs = (usage_of(side.results.index.chain(side.arm, job)[:trials] for job in jobs) for side in (a, b))
    return ours.total_tokens / theirs.total_tokens if ours and theirs and theirs.total_tokens else None
