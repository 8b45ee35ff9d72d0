"""The figures of one arm: its curves and its breakdown."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from reflexion_gym.core.errors import ConfigError
from reflexion_gym.core.usage import Usage, total_usage
from reflexion_gym.evaluation.analysis import statistics
from reflexion_gym.evaluation.analysis.copied_answers import answers_in_memory
from reflexion_gym.evaluation.analysis.results import Outcomes, Results
from reflexion_gym.evaluation.records.index import Chain
from reflexion_gym.evaluation.records.trials import Job

Figures = dict[str, Any]
_TOKEN_BUDGETS, _STRETCHES = 20, 5
_MOST_KS = 8
_VERDICTS = ("true_passes", "true_fails", "false_passes", "false_fails")
_NOT_IMPORTED = ("actions", "empty_actions", "not_understood", "cut_off", "seconds", *_VERDICTS)


def trial_curve(results: Results, arm: str) -> list[Figures]:
    """Returns the share of tasks that the arm had solved by each trial."""
    numbers = range(1, results.last_trial(arm) + 1) if results.jobs else ()
    return [{"trial": number, **_solved(results, arm, results.outcomes(arm, trials=number))} for number in numbers]


def position_curves(results: Results) -> dict[str, list[Figures]]:
    """Returns the share of first attempts that succeeded in each fifth of the streams. Other runs have no points."""
    manifest = results.manifest
    if not manifest.stream_arms:
        return {arm: [] for arm in manifest.arms}
    tasks = len(manifest.tasks)
    size = math.ceil(tasks / _STRETCHES)
    orders = {repeat: manifest.order(repeat) for repeat in {job.repeat for job in results.jobs}}
    curves: dict[str, list[Figures]] = {arm: [] for arm in manifest.arms}
    for arm, curve in curves.items():
        first = results.outcomes(arm, trials=1)
        for start in range(0, tasks, size):
            jobs = (Job(task_id, repeat) for repeat, order in orders.items() for task_id in order[start : start + size])
            if outcomes := {job: first[job] for job in jobs if job in first}:
                solved = _solved(results, arm, outcomes) | {"measure": results.measure(arm, 1)}
                curve.append({"from": start + 1, "position": min(start + size, tasks), **solved})
    return curves


def token_curves(results: Results) -> dict[str, list[Figures]]:
    """Returns the share of tasks that each arm solved within several token budgets per task.

    A curve ends at the largest budget that is fair to its arm. An arm with unknown usage has no curve.
    """
    fair_budgets = {
        arm: _largest_fair_budget(results, arm) for arm in results.rules if usage_of(results.chains(arm).values())
    }
    running = (
        itertools.accumulate(entry.known_tokens for entry in chain)
        for arm in fair_budgets
        for chain in results.chains(arm).values()
    )
    farthest = max(fair_budgets.values(), default=0)
    totals = sorted(total for total in itertools.chain.from_iterable(running) if total <= farthest)
    spread = {totals[(len(totals) - 1) * step // _TOKEN_BUDGETS] for step in range(1, _TOKEN_BUDGETS + 1) if totals}
    budgets = sorted({*spread, *map(int, filter(math.isfinite, fair_budgets.values()))} - {0}) if results.jobs else []
    return {
        arm: [
            {"tokens": budget, **_solved(results, arm, results.outcomes(arm, tokens=budget))}
            for budget in budgets
            if budget <= fair_budgets.get(arm, 0)
        ]
        for arm in results.rules
    }


def pass_hats(results: Results, arm: str) -> list[Figures]:
    """Returns pass^k from 2 on, for each small k and for the most repeats that a task has. pass^1 is the arm's rate."""
    most = max(Counter(job.task_id for job in results.jobs).values(), default=0)
    return [pass_hat(results, arm, k) for k in range(2, most + 1) if k <= _MOST_KS or k == most]


def pass_hat(results: Results, arm: str, k: int) -> Figures:
    """Returns pass^k (Yao et al., 2024), the chance that k repeats of a task all succeed.

    Only tasks with so many repeats count. A task weighs as much as it has runs, as in the arm's rate.
    """
    outcomes = results.outcomes(arm)
    runs = Counter(job.task_id for job in outcomes)
    jobs = [job for job in outcomes if runs[job.task_id] >= k]
    if not jobs:
        raise ConfigError(f"pass^{k} needs {k} finished repeats of a task. Resume with repeats={k} (--repeats).")

    def clusters(*solved: bool | None) -> statistics.Clusters:
        wins = Counter(job.task_id for job in jobs if outcomes[job] in solved)
        chances: Any = {job: math.comb(wins[job.task_id], k) / math.comb(runs[job.task_id], k) for job in jobs}
        return by_unit(chances, results.units)

    rate, low, high = statistics.rate_with_unknowns(clusters(True), clusters(True, None))
    return {"k": k, "rate": rate, "interval": [low, high], "tasks": len({job.task_id for job in jobs})}


def arm_figures(results: Results, arm: str) -> Figures:
    chains, rules = results.chains(arm), results.rules[arm]
    trials = [entry for chain in chains.values() for entry in chain]
    broken = results.broken_attempts(arm)
    usage = total_usage([usage_of(chains.values()), *broken])
    env_usage = total_usage(entry.env_usage for entry in trials)
    errors = sum(name == arm for name, _ in results.errors)
    judged = trials if results.is_judged(arm) else []
    copied = answers_in_memory(results, arm)
    retried = [chain for chain in chains.values() if len(chain) > 1 and chain[0].steps]
    ended = errors + sum(results.is_over(arm, job) for job in results.index.chains[arm])
    solved = _solved(results, arm, results.outcomes(arm))
    closing_tokens = sum(entry.closing_tokens for entry in trials)
    known_tokens = closing_tokens + sum(entry.known_tokens for entry in trials)
    known_tokens += sum(each.total_tokens for each in broken if each)
    figures = {
        "strategy": results.manifest.arms[arm].strategy,
        "scope": results.manifest.arms[arm].scope,
        "max_trials": results.limit(arm),
        "select": None if rules.oracle else rules.select,
        **solved,
        "errors": errors,
        "errors_mended": results.past_errors.mended[arm],
        "thrown_away": sum(len(results.past_errors.thrown_away.get((arm, job), ())) for job in chains),
        "answers_in_memory": copied.jobs,
        "answers_from_feedback": copied.stated,
        "unfinished": results.jobs_per_arm - ended,
        "trials": len(trials),
        "fixes": _fixes(results, arm),
        "failures": dict(Counter(entry.end_reason for entry in trials if not entry.success).most_common()),
        "actions": sum(entry.steps for entry in trials),
        "empty_actions": sum(entry.empty_actions for entry in trials),
        "not_understood": sum(entry.not_understood for entry in trials),
        "cut_off": sum(entry.cut_off for entry in trials),
        "dropped_calls": sum(entry.dropped_calls for entry in trials),
        "unread_notes": len(results.index.unread_replies[arm]),
        "true_passes": sum(entry.passed and entry.success for entry in judged),
        "true_fails": sum(not entry.passed and not entry.success for entry in judged),
        "false_passes": sum(entry.passed and not entry.success for entry in judged),
        "false_fails": sum(entry.success and not entry.passed for entry in judged),
        "tokens": usage and usage.total_tokens,
        "tokens_per_solved": round(usage.total_tokens / solved["solved"]) if usage and solved["solved"] else None,
        "known_tokens": known_tokens,
        "closing_tokens": closing_tokens,
        "cost": usage and usage.cost,
        "env_tokens": env_usage and env_usage.total_tokens,
        "env_cost": env_usage and env_usage.cost,
        "seconds": round(sum(entry.seconds for entry in trials), 3),
        "repeats_itself": bool(retried) and all(len({entry.actions for entry in chain}) == 1 for chain in retried),
    }
    return figures | (dict.fromkeys(_NOT_IMPORTED) if results.manifest.imported else {})


def by_unit(values: Mapping[Job, int], units: Mapping[str, str]) -> list[tuple[int, int]]:
    """Returns the sum and the number of the values for each task, together with its copies."""
    return _clusters((units[job.task_id], value) for job, value in values.items())


def by_stream(values: Mapping[Job, int]) -> list[tuple[int, int]]:
    """Returns the sum and the number of the values for each repeat."""
    return _clusters((job.repeat, value) for job, value in values.items())


def _clusters(values: Iterable[tuple[object, int]]) -> list[tuple[int, int]]:
    sums: dict[object, tuple[int, int]] = {}
    for key, value in values:
        total, count = sums.get(key, (0, 0))
        sums[key] = (total + value, count + 1)
    return list(sums.values())


def usage_of(chains: Iterable[Chain]) -> Usage | None:
    return total_usage(entry.usage for chain in chains for entry in chain)


def _largest_fair_budget(results: Results, arm: str) -> float:
    """Returns the largest budget that the arm could spend on every task. Beyond it, some task ran out of trials."""
    rules = results.rules[arm]
    stopped = [
        sum(entry.known_tokens for entry in chain)
        for chain in results.chains(arm).values()
        if len(chain) == results.limit(arm) and not chain[-1].passed and not (rules.oracle and rules.is_solved(chain))
    ]
    return min([*stopped, rules.tokens or math.inf])


def _solved(results: Results, arm: str, outcomes: Outcomes) -> Figures:
    """Returns the counts and the rate. An `unknown` outcome counts as unsolved, so an error never raises the rate."""
    worst = {job: solved is True for job, solved in outcomes.items()}
    best = {job: solved is not False for job, solved in outcomes.items()}
    by_task = [by_unit(values, results.units) for values in (worst, best)]
    estimate = statistics.rate_with_unknowns(*by_task) if outcomes else None
    return {
        "measure": results.measure(arm),
        "solved": sum(worst.values()),
        "of": len(outcomes),
        "unknown": sum(solved is None for solved in outcomes.values()),
        **_share(estimate, worst, best, in_streams=results.repeats_are_units(arm)),
    }


def _fixes(results: Results, arm: str) -> list[Figures]:
    """Returns, for each trial from the second on, how many failures it fixed. A retry lost to an error fixed none."""
    figures = []
    thrown_away = results.past_errors.thrown_away
    chains = {job: results.rules[arm].counted(results.index.chain(arm, job)) for job in results.jobs}
    for number in range(2, results.last_trial(arm) + 1):
        fixed = {
            job: len(chain) >= number and chain[number - 1].success and number not in thrown_away.get((arm, job), ())
            for job, chain in chains.items()
            if len(chain) + ((arm, job) in results.errors) >= number and not chain[number - 2].success
        }
        if fixed:
            estimate = statistics.rate(by_unit(fixed, results.units))
            share = _share(estimate, fixed, fixed, in_streams=results.repeats_are_units(arm))
            figures.append({"trial": number, "fixed": sum(fixed.values()), "of": len(fixed), **share})
    return figures


def _share(
    estimate: statistics.Estimate | None, worst: Mapping[Job, int], best: Mapping[Job, int], *, in_streams: bool
) -> Figures:
    if estimate and in_streams:
        if len(streams := by_stream(worst)) == 1:
            return {"rate": estimate.value, "interval": None}
        estimate = statistics.rate_in_streams(estimate, streams, by_stream(best))
    return {"rate": estimate and estimate.value, "interval": estimate and [estimate.low, estimate.high]}
