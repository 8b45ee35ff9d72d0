"""What a small `learn` says about a planned one."""

from __future__ import annotations

from pathlib import Path

from reflexion_gym.analysis.run import Run, results_of
from reflexion_gym.analysis.scores import Figures
from reflexion_gym.core.errors import DataError
from reflexion_gym.learning.record import Record, holds_learning, read_record
from reflexion_gym.learning.summary import learning_summary
from reflexion_gym.planning import forecasts
from reflexion_gym.planning.pilot import costs_of, no_projection, smallest_gains

_ROUGH = (
    "Each stage is scaled by its number of tasks, and the range is that of the test's tasks. A skill that grows "
    "longer, or fewer candidates that are dropped early, can take the cost beyond it."
)


def learning_projection(folder: Path, planned: Record) -> Figures:
    if not holds_learning(folder):
        raise DataError(f"{folder} holds no learn. Give the folder of a small one as --pilot.")
    pilot = read_record(folder)
    summary = learning_summary(folder, pilot)
    if not summary["finished"] or pilot.test is None:
        return no_projection("The pilot gives no projection, as it is unfinished.")
    if (pilot.env, pilot.learners) != (planned.env, planned.learners):
        return no_projection("The pilot gives no projection, as it has another env or other learners.")
    test, before, after = results_of(Run(folder / pilot.test)), _work(pilot), _work(planned)
    figures: Figures = {"pilot_tasks": sum(pilot.sizes.values()), "tokens": None, "cost": None}
    for unit in ("tokens", "cost"):
        costs = costs_of(test, list(test.rules), unit)
        paid = {stage: summary["paid"][stage] for stage in after}
        if costs and not any(each["is_lower_bound"] or each[unit] is None for each in paid.values()):
            total = sum(paid[stage][unit] * after[stage] / before[stage] for stage in after)
            spread = forecasts.total_of(*costs, planned.sizes["test"])
            figures[unit] = [total * each / (spread.value or 1) for each in spread]
    return {**figures, "gains": smallest_gains(test, list(test.rules), planned.sizes["test"]), "remarks": [_ROUGH]}


def _work(record: Record) -> dict[str, int]:
    """Returns how many tasks each stage plays at most, in any unit that two of them share."""
    sizes, epochs = record.sizes, record.settings["epochs"]
    validations = 1 + len(record.learners) * epochs * min(record.settings["checkpoints"], sizes["train"])
    tasks = {
        "training": sizes["train"] * epochs,
        "validation": sizes["validation"] * validations,
        "test": sizes["test"],
    }
    return {stage: number * record.repeats for stage, number in tasks.items()}
