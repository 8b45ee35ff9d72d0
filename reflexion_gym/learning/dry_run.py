"""A dry run of `learn`: every check, and what it would do, as plain data. It pays and writes nothing."""

from __future__ import annotations

from pathlib import Path

from reflexion_gym.evaluation.analysis.scores import Figures
from reflexion_gym.evaluation.dry_runs.dry_run import at_no_cost, longest_first_prompt, planned_arms
from reflexion_gym.evaluation.dry_runs.pilot import no_projection
from reflexion_gym.learning.learn import checked_learning
from reflexion_gym.learning.pilot import learning_projection
from reflexion_gym.learning.record import holds_learning, read_record
from reflexion_gym.learning.resuming import continued as continued_learning
from reflexion_gym.learning.settings import LearnSpec
from reflexion_gym.learning.stages import TESTED_AGENT

_NO_LEARNING_PILOT = "There is no pilot, so nothing is projected. Learn once with --limit 20, and give --pilot."


def plan_of_learning(spec: LearnSpec, pilot: Path | None) -> Figures:
    """Returns what `learn` would do and cost. The `pilot` is a small earlier one, by default the one in `out`."""
    with at_no_cost():
        checked = checked_learning(spec, may_spend=False)
    path, record = checked.path, checked.record
    if holds_learning(path):
        continued_learning(read_record(path), record, path, checked.learners, assume_same=spec.assume_same)
        pilot = pilot or path
    learners = [checked.sample_runs[learner.name].manifest for learner in checked.learners]
    return {
        "env": record.env,
        "tasks": {name: getattr(checked.division, name).ids for name in record.sizes},
        "repeats": record.repeats,
        "arms": [arm for manifest in learners for arm in planned_arms(manifest)],
        "first_prompt": longest_first_prompt(checked.sample_runs[TESTED_AGENT]),
        "cautions": [],
        "projection": learning_projection(pilot, record) if pilot else no_projection(_NO_LEARNING_PILOT),
    }
