"""A dry run of `learn`: every check, what it would do, and what a pilot says of its cost. It pays and writes nothing.

`benchmarks/learning_plan_calibration.py` checks the projected range.
"""

from __future__ import annotations

from pathlib import Path
from statistics import fmean

from reflexion_gym.core.errors import DataError
from reflexion_gym.evaluation.analysis.results import Results
from reflexion_gym.evaluation.analysis.run import Run, results_of
from reflexion_gym.evaluation.analysis.scores import Figures
from reflexion_gym.evaluation.dry_runs import forecasts
from reflexion_gym.evaluation.dry_runs.dry_run import at_no_cost, longest_first_prompt, planned_arms
from reflexion_gym.evaluation.dry_runs.pilot import costs_of, no_projection, smallest_gains
from reflexion_gym.evaluation.records.manifest import MANIFEST
from reflexion_gym.evaluation.records.spending import spending_by_folder
from reflexion_gym.learning.learn import checked_learning
from reflexion_gym.learning.learners import folder_name_of
from reflexion_gym.learning.record import Record, holds_learning, read_record
from reflexion_gym.learning.resuming import continued as continued_learning
from reflexion_gym.learning.settings import LearnSpec
from reflexion_gym.learning.stages import TESTED_AGENT
from reflexion_gym.learning.summary import learning_summary

_NO_LEARNING_PILOT = (
    "A forecast of the cost needs a small run first. Learn with --limit 20 --out runs/pilot, and then add "
    "--pilot runs/pilot here."
)
_GROWTH = 1.5  # how much costlier a longer training may make each stage, as the memories fill
_LEAST_VALIDATION = 0.5  # the share of the validation's cost that is left if more candidates are dropped early
_LEAST_RACES = 0.5  # the same for races, as more tasks show sooner which rules are hopeless
_WHY_WIDE = (
    "The range is wide, since the cost depends on which skill wins, and on how many candidates are dropped early. "
    "A learner of your own whose memory has no bound can cost more."
)


def plan_of_learning(spec: LearnSpec, pilot: Path | None) -> Figures:
    """Returns what `learn` would do and cost. The `pilot` is a small earlier one, by default the one in `out`."""
    with at_no_cost():
        checked = checked_learning(spec, may_spend=False)
    path, record = checked.path, checked.record
    if holds_learning(path):
        continued_learning(read_record(path), record, path, checked.learners, assume_same=spec.assume_same)
        pilot = pilot or path
    learners = [checked.sample_runs[learner.name].manifest for learner in checked.learners]
    groups = len(checked.division.test.groups)
    return {
        "env": record.env,
        "tasks": {name: getattr(checked.division, name).ids for name in record.sizes},
        "repeats": record.repeats,
        "arms": [arm for manifest in learners for arm in planned_arms(manifest)],
        "first_prompt": longest_first_prompt(checked.sample_runs[TESTED_AGENT]),
        "cautions": [
            f"{name} makes about {attempts * record.repeats:,} attempts in training, or fewer if it ends early."
            for name, attempts in record.usual_attempts.items()
        ],
        "projection": learning_projection(pilot, record, groups) if pilot else no_projection(_NO_LEARNING_PILOT),
    }


def learning_projection(folder: Path, planned: Record, test_groups: int) -> Figures:
    if not holds_learning(folder):
        raise DataError(f"{folder} holds no learn. Give the folder of a small one as --pilot.")
    pilot = read_record(folder)
    summary = learning_summary(folder, pilot)
    if not summary["finished"] or pilot.test is None:
        return no_projection("The pilot gives no projection, as it is unfinished.")
    if (pilot.env, pilot.learners) != (planned.env, planned.learners):
        return no_projection("The pilot gives no projection, as it has another env or other learners.")
    test, before, after = results_of(Run(folder / pilot.test)), _work(pilot), _work(planned)
    validations = [results_of(Run(file.parent)) for file in folder.glob(f"*/validation/*/{MANIFEST}")]
    figures: Figures = {"pilot_tasks": sum(pilot.sizes.values()), "tokens": None, "cost": None}
    for unit in ("tokens", "cost"):
        costs, attempts = costs_of(test, list(test.rules), unit), _costs_of_an_attempt(validations, unit)
        paid = {stage: summary["paid"][stage] for stage in after}
        if costs and attempts and not any(each["is_lower_bound"] or each[unit] is None for each in paid.values()):
            scaled = {stage: paid[stage][unit] * after[stage] / before[stage] for stage in after}
            # Races do not grow in step with the tasks, and a pilot's may have ended early.
            of_races = _paid_for_races(folder, pilot, unit)
            scaled["training"] -= sum(of_races.values()) * after["training"] / before["training"]
            low, high = _bounds(scaled, attempts, after["test"])
            scaled["races"] = sum(each * _races(planned, name) / _races(pilot, name) for name, each in of_races.items())
            low += _LEAST_RACES * scaled["races"]
            high += _GROWTH * max(scaled["races"], sum(_races(planned, name) for name in of_races) * min(attempts))
            chance = forecasts.total_of(*costs, planned.sizes["test"])
            mean = chance.value or 1
            figures[unit] = [sum(scaled.values()), low * chance.low / mean, high * chance.high / mean]
    gains = smallest_gains(test, list(test.rules), test_groups)
    return {**figures, "gains": gains, "remarks": [_WHY_WIDE]}


def _work(record: Record) -> dict[str, int]:
    """Returns a measure of each stage's work, which serves only to compare two `learn`s."""
    sizes, epochs = record.sizes, record.settings["epochs"]
    validations = 1 + len(record.learners) * epochs * min(record.settings["checkpoints"], sizes["train"])
    tasks = {
        "training": sizes["train"] * epochs,
        "validation": sizes["validation"] * validations,
        "test": sizes["test"],
    }
    return {stage: number * record.repeats for stage, number in tasks.items()}


def _races(record: Record, learner: str) -> int:
    return record.usual_attempts.get(learner, 1) * record.repeats


def _paid_for_races(folder: Path, pilot: Record, unit: str) -> dict[str, float]:
    """Returns what the training has cost, for each optimiser that says how many attempts it makes."""
    paid = dict.fromkeys(pilot.usual_attempts, 0.0)
    for path, spending in spending_by_folder(folder).items():
        for learner in paid:
            if path.relative_to(folder).parts[1:2] == (folder_name_of(learner),):
                paid[learner] += spending.tokens if unit == "tokens" else spending.dollars
    return paid


def _costs_of_an_attempt(validations: list[Results], unit: str) -> list[float]:
    """Returns the mean cost of an attempt with each candidate, the empty skill among them."""
    known = filter(None, (costs_of(each, list(each.rules), unit) for each in validations))
    return [fmean(costs.of_tasks) for costs in known]


def _bounds(scaled: dict[str, float], attempts: list[float], test_tasks: int) -> tuple[float, float]:
    """Returns the totals if the cheapest and the costliest candidate win. A placebo costs as much as its skill."""
    cheapest_test = min(scaled["test"], test_tasks * min(attempts))
    costliest_test = max(scaled["test"], test_tasks * (min(attempts) + 2 * max(attempts)))
    return (
        scaled["training"] + _LEAST_VALIDATION * scaled["validation"] + cheapest_test,
        _GROWTH * (scaled["training"] + scaled["validation"] + costliest_test),
    )
