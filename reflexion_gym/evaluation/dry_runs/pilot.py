"""What a pilot run says about a planned one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from reflexion_gym.core.usage import Usage, total_usage
from reflexion_gym.evaluation.analysis.comparisons import Differences, comparisons
from reflexion_gym.evaluation.analysis.results import Results
from reflexion_gym.evaluation.analysis.scores import Figures, by_unit
from reflexion_gym.evaluation.analysis.summary import planned_pairs
from reflexion_gym.evaluation.dry_runs import forecasts
from reflexion_gym.evaluation.records.manifest import Manifest, Measure
from reflexion_gym.evaluation.records.spending import read_spending
from reflexion_gym.evaluation.records.trials import Job, RunTrial, paid_usage

_FEWEST_TASKS = 5


class Costs(NamedTuple):
    """What each task of a pilot cost in all arms, and what a task that took every trial would cost."""

    of_tasks: Sequence[float]
    costliest: float


def projection(pilot: Results, planned: Manifest, *, is_resumed: bool) -> Figures:
    """Returns the planned run's tokens, cost and smallest gains. A resumed pilot's cost is part of the total."""
    done = _finished_jobs(pilot)
    tasks = len({job.task_id for job in done})
    obstacles = list(_differences(pilot.manifest, planned))
    if tasks < _FEWEST_TASKS:
        obstacles.append(f"it has finished {tasks} tasks, and that takes {_FEWEST_TASKS}")
    if obstacles:
        return no_projection(f"The pilot gives no projection, as {obstacles[0]}.")
    left = len(planned.tasks) * planned.repeats
    if is_resumed:
        left -= sum(job.task_id in planned.tasks and job.repeat < planned.repeats for job in done)
    spending = read_spending(pilot.index.path.parent)
    figures: Figures = {"pilot_tasks": tasks, "tokens": None, "cost": None}
    for name, paid in (("tokens", spending.tokens), ("cost", spending.dollars)):
        if costs := costs_of(pilot, list(planned.arms), name):
            to_pay = forecasts.total_of(*costs, left / planned.repeats)
            figures[name] = [(paid if is_resumed else 0) + each * planned.repeats for each in to_pay]
    gains = smallest_gains(pilot, list(planned.arms), len(set(planned.units.values())), planned.measure or "score")
    return {**figures, "gains": gains, "remarks": list(_remarks(pilot, planned, figures, is_resumed=is_resumed))}


def no_projection(remark: str) -> Figures:
    return {"pilot_tasks": 0, "tokens": None, "cost": None, "gains": [], "remarks": [remark]}


def costs_of(pilot: Results, arms: Sequence[str], unit: str) -> Costs | None:
    """Returns the costs in `tokens` or as `cost` in dollars, unless some are unknown. A task's repeats are averaged."""
    by_task: dict[str, list[float]] = defaultdict(list)
    of_trials: dict[str, list[float]] = defaultdict(list)  # by arm
    for job in _finished_jobs(pilot):
        by_task[job.task_id].append(0)
        for trial in _trials(pilot, arms, job):
            usage = total_usage(paid_usage(trial) if len(arms) == len(pilot.rules) else trial.usage.values())
            if (amount := _amount(usage, unit)) is None:
                return None
            by_task[job.task_id][-1] += amount
            of_trials[trial.arm].append(amount)
    of_tasks = list(map(fmean, by_task.values()))
    if len(of_tasks) < 2:
        return None
    of_a_trial = max(map(fmean, of_trials.values()))
    return Costs(of_tasks, max(*of_tasks, of_a_trial * sum(map(pilot.last_trial, arms))))


def smallest_gains(pilot: Results, arms: Sequence[str], groups: int, measure: Measure | None = None) -> list[Figures]:
    """Returns, for each comparison, the smallest gain that so many groups of tasks would show in four of five runs."""
    pairs = [(a, b) for a, b in planned_pairs(pilot) if a.arm in arms and b.arm in arms]
    gains = []
    for (a, b), compared in zip(pairs, comparisons(pairs, measure=measure), strict=True):
        known = compared["pairs"] - compared["left_out_for_errors"]
        if not known or compared["not_compared"]:
            continue
        if compared["about"] == "success":
            gain = forecasts.smallest_gain(forecasts.chance_of_a_loss(compared["only_b"], known), groups, len(pairs))
            reached = compared["solved_b"] / compared["pairs"]
        else:
            leads = Differences.between(pilot.bounds(a.arm, "score"), pilot.bounds(b.arm, "score")).known
            of_one_repeat = {job: lead for job, lead in leads.items() if not job.repeat}
            means = [total / count for total, count in by_unit(of_one_repeat, pilot.units)]
            if len(means) < 2:
                continue
            gain, reached = forecasts.smallest_score_gain(means, groups, len(pairs)), compared["score_b"]
        gains.append({"a": a.label, "b": b.label, "about": compared["about"], "gain": gain, "baseline_rate": reached})
    return gains


def _finished_jobs(pilot: Results) -> list[Job]:
    return [job for job in pilot.jobs if all(pilot.is_over(arm, job) for arm in pilot.rules)]


def _trials(pilot: Results, arms: Sequence[str], job: Job) -> Iterator[RunTrial]:
    return (pilot.index.read(entry) for arm in arms for entry in pilot.index.chain(arm, job))


def _amount(usage: Usage | None, unit: str) -> float | None:
    if usage is None:
        return None
    return usage.total_tokens if unit == "tokens" else usage.cost


def _differences(pilot: Manifest, planned: Manifest) -> Iterator[str]:
    """Yields what would make the planned run's tasks cost something else than the pilot's."""
    if pilot.env.name != planned.env.name:
        yield f"its env is {pilot.env.name}"
    for name, arm in planned.arms.items():
        if name not in pilot.arms:
            yield f"it lacks the arm {name}"
        elif pilot.rules(name) != planned.rules(name):
            yield f"its arm {name} has other limits on trials or tokens, or another evaluator"
        elif any(pilot.arms[name].roles.get(kind) != role for kind, role in arm.roles.items()):
            yield f"its arm {name} has another agent, model or prompt"


def _remarks(pilot: Results, planned: Manifest, figures: Figures, *, is_resumed: bool) -> Iterator[str]:
    if is_resumed:
        yield "The run would resume the pilot, so the totals include what that has paid."
    if figures["tokens"] is None:
        yield "Some of the pilot's usage is unknown, so no cost is projected."
    if pilot.errors:
        yield f"The pilot has {len(pilot.errors)} errors, whose tasks are left out. They may be the dearest."
    if not pilot.manifest.shuffle:
        yield "The pilot's tasks were not drawn at random (--shuffle), so the others may be unlike them."
    if planned.repeats > 1:
        yield "The gains are reckoned for one repeat. More repeats can show somewhat smaller ones."
    if planned.stream_arms:
        yield "A memory across tasks grows, so later tasks may cost more. To show a gain, it needs at least 6 repeats."
