"""The figures of a run: curves, comparisons and each arm's breakdown."""

from __future__ import annotations

import bisect
import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from reflexion_gym.analysis import statistics
from reflexion_gym.analysis.results import Results
from reflexion_gym.core.errors import unknown_name
from reflexion_gym.core.usage import Usage, total_usage
from reflexion_gym.store.index import Chain
from reflexion_gym.store.records import Job

Figures = dict[str, Any]
_TOKEN_BUDGETS = 20


def trial_curve(results: Results, arm: str) -> list[Figures]:
    """The share of tasks solved by each trial. A task with an error counts for the trials that it finished."""
    curve = []
    for number in range(1, results.manifest.max_trials + 1):
        early = {job: chain for job, chain in results.broken_off(arm).items() if len(chain) >= number}
        solved = {
            job: _is_solved(results, arm, chain[:number]) for job, chain in (results.counted[arm] | early).items()
        }
        if solved:
            curve.append({"trial": number, **_solved(results, arm, solved)})
    return curve


def token_curves(results: Results) -> dict[str, list[Figures]]:
    """The same at token budgets per task that all arms share. An arm with unknown usage has no curve."""
    spent = {
        arm: {job: list(itertools.accumulate(result.known_tokens for result in chain)) for job, chain in chains.items()}
        for arm, chains in results.counted.items()
        if chains and _usage(chains.values()) is not None
    }
    totals = sorted(total for by_job in spent.values() for running in by_job.values() for total in running)
    steps = range(1, _TOKEN_BUDGETS + 1)
    budgets = sorted({totals[(len(totals) - 1) * step // _TOKEN_BUDGETS] for step in steps if totals} - {0})

    def solved_within(arm: str, job: Job, budget: int) -> bool:
        affordable = bisect.bisect_right(spent[arm][job], budget)
        return _is_solved(results, arm, results.counted[arm][job][:affordable])

    return {
        arm: [
            {"tokens": budget, **_solved(results, arm, {job: solved_within(arm, job, budget) for job in spent[arm]})}
            for budget in budgets
            if arm in spent
        ]
        for arm in results.counted
    }


def arm_figures(results: Results, arm: str) -> Figures:
    chains = results.counted[arm]
    trials = [result for chain in chains.values() for result in chain]
    usage, errors = _usage(chains.values()), len(results.broken_off(arm))
    retried = [chain for chain in chains.values() if len(chain) > 1]
    return {
        "strategy": results.manifest.arms[arm].strategy,
        **_solved(results, arm, {job: _is_solved(results, arm, chain) for job, chain in chains.items()}),
        "errors": errors,
        "unfinished": results.jobs_per_arm
        - sum(results.is_over(arm, job) for job in results.index.chains[arm])
        - errors,
        "trials": len(trials),
        "fixes": _fixes(chains, results.manifest.max_trials),
        "failures": dict(Counter(result.end_reason for result in trials if not result.success).most_common()),
        "actions": sum(result.steps for result in trials),
        "empty_actions": sum(result.empty_actions for result in trials),
        "not_understood": sum(result.not_understood for result in trials),
        "cut_off": sum(result.cut_off for result in trials),
        "false_passes": sum(result.passed and not result.success for result in trials),
        "false_fails": sum(result.success and not result.passed for result in trials),
        "tokens": usage and usage.total_tokens,
        "known_tokens": sum(result.known_tokens for result in trials),
        "cost": usage and usage.cost,
        "seconds": round(sum(result.seconds for result in trials), 3),
        "repeats_itself": bool(retried) and all(len({result.actions for result in chain}) == 1 for chain in retried),
    }


def comparison(results: Results, a: str, b: str) -> Figures:
    """`a` minus `b`, on the jobs that both finished without an error."""
    for arm in (a, b):
        if arm not in results.counted:
            raise unknown_name("arm", arm, results.counted)
    ours, theirs = results.counted[a], results.counted[b]
    gains = {
        job: _is_solved(results, a, ours[job]) - _is_solved(results, b, theirs[job]) for job in ours if job in theirs
    }
    clusters = _clusters(gains.items())
    estimate, p_value = statistics.paired_difference(clusters) if clusters else (None, None)
    usage_a, usage_b = (_usage(chains[job] for job in gains) for chains in (ours, theirs))
    measures = dict.fromkeys(results.manifest.arms[arm].measure for arm in (a, b))
    return {
        "a": a,
        "b": b,
        "measure": " against ".join(measures),
        "tasks": len(clusters),
        "pairs": len(gains),
        "left_out_for_errors": len(results.broken_off(a).keys() | results.broken_off(b).keys()),
        "only_a": sum(gain > 0 for gain in gains.values()),
        "only_b": sum(gain < 0 for gain in gains.values()),
        "difference": estimate and estimate.value,
        "interval": estimate and [estimate.low, estimate.high],
        "p_value": p_value,
        "different": estimate is not None and not estimate.low <= 0 <= estimate.high,
        "token_ratio": usage_a.total_tokens / usage_b.total_tokens
        if usage_a and usage_b and usage_b.total_tokens
        else None,
    }


def _is_solved(results: Results, arm: str, chain: Chain) -> bool:
    return results.manifest.rules(arm).is_solved(chain)


def _solved(results: Results, arm: str, solved: Mapping[Job, bool]) -> Figures:
    measure = results.manifest.arms[arm].measure
    return {"measure": measure, "solved": sum(solved.values()), "of": len(solved), **_rate(solved)}


def _fixes(chains: Mapping[Job, Chain], max_trials: int) -> list[Figures]:
    """For each later trial: of the true failures that it retried, how many it turned into a success."""
    figures = []
    for number in range(2, max_trials + 1):
        fixed = {
            job: chain[number - 1].success
            for job, chain in chains.items()
            if len(chain) >= number and not chain[number - 2].success
        }
        if fixed:
            # Hard tasks fail in more repeats, so an average by task would flatter this share.
            share = _rate(fixed, pooled=True)
            figures.append({"trial": number, "fixed": sum(fixed.values()), "of": len(fixed), **share})
    return figures


def _rate(outcomes: Mapping[Job, bool], *, pooled: bool = False) -> Figures:
    estimate = statistics.rate(_clusters(outcomes.items()), pooled=pooled) if outcomes else None
    return {"rate": estimate and estimate.value, "interval": estimate and [estimate.low, estimate.high]}


def _clusters(values: Iterable[tuple[Job, int]]) -> list[tuple[int, int]]:
    by_task: dict[str, tuple[int, int]] = {}
    for job, value in values:
        total, count = by_task.get(job.task_id, (0, 0))
        by_task[job.task_id] = (total + value, count + 1)
    return list(by_task.values())


def _usage(chains: Iterable[Chain]) -> Usage | None:
    return total_usage(result.usage for chain in chains for result in chain)
