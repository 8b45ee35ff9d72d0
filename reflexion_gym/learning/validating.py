"""Trying candidates on the validation tasks, and giving up on the hopeless ones early."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from reflexion_gym.core.naming import text_hash
from reflexion_gym.evaluation.analysis.results import Results
from reflexion_gym.evaluation.analysis.run import results_of
from reflexion_gym.evaluation.records.trials import Job
from reflexion_gym.evaluation.running.preparing import PreparedRun
from reflexion_gym.evaluation.settings import Arm
from reflexion_gym.learning.learners import first_attempt_spec
from reflexion_gym.learning.record import Checkpoint
from reflexion_gym.learning.stages import TESTED_AGENT, Stages
from reflexion_gym.strategies.skills.skill import Skill

# What the choice rests on, for each task: its score, or else 1 for a success. One that an outage left open is missing.
Scores = dict[str, float]

_PARTS = 4  # After each part of the validation tasks, a hopeless skill is dropped.
_FEWEST_TASKS_PER_PART = 8
_HOPELESS_STANDARD_ERRORS = 1.5
_FEWEST_HOPELESS_LOSSES = 3
_CLEAR_LEAD = 1.64  # standard errors
_DIGITS = 9  # Beyond those, two sums of scores differ only by rounding.


class Validation(NamedTuple):
    """How a skill did. If it `was_dropped`, that is on the first tasks only."""

    solved: dict[str, bool]
    scores: Scores
    was_dropped: bool = False

    @property
    def figures(self) -> dict[str, Any]:
        """Its fields in a `Checkpoint`."""
        score = None if self.scores == self.solved else fmean(self.scores.values())
        return {"solved": sum(self.solved.values()), "of": len(self.solved), "score": score}

    def is_ahead_of(self, other: Validation) -> bool:
        return _lead(self.scores, other.scores)[0] > 0

    def is_clearly_better_than(self, other: Validation) -> bool:
        lead, standard_error = _lead(self.scores, other.scores)
        return lead > 0 and lead >= _CLEAR_LEAD * standard_error

    def is_worse_than(self, other: Validation) -> bool:
        """Returns whether it is behind by at least a standard error. A smaller gap is as likely to be chance."""
        lead, standard_error = _lead(self.scores, other.scores)
        return self.was_dropped or (lead < 0 and -lead >= standard_error)


class Candidate(NamedTuple):
    """A skill that was tried on all validation tasks."""

    skill: Skill
    checkpoint: Checkpoint
    validation: Validation


def best_of(candidates: Sequence[Candidate]) -> Candidate:
    """Returns the best on the tasks that all have played, so that none gains by an outage on a hard task.

    In a tie the skill at the start wins, unless another is shorter. Then the longest trained wins, then the shortest.
    """
    shared = set.intersection(*(set(each.validation.scores) for each in candidates))
    start = next((each.skill for each in candidates if not each.checkpoint.learner), Skill())

    def rank(each: Candidate) -> tuple[float, bool, bool, int, int]:
        total = round(math.fsum(each.validation.scores[task_id] for task_id in shared), _DIGITS)
        is_shorter = len(each.skill.text) < len(start.text) and each.skill.pools == start.pools
        return total, is_shorter, not each.checkpoint.learner, each.checkpoint.trained_on, -len(each.skill.text)

    return max(candidates, key=rank)


def figures_of(skill: Skill, validation: Validation) -> dict[str, Any]:
    """Returns the fields of a `Checkpoint` that come from its skill and its validation."""
    of_skill = {"skill": skill.fingerprint, "characters": len(skill.text), "is_all_text": not skill.pools}
    return of_skill | validation.figures


def key_of(skill: Skill, learner: str) -> str:
    """Returns a key that equal skills share. A fingerprint omits `by`, so a skill with one gets its learner's name."""
    has_own_measure = any(pool.by is not None for pool in skill.pools)
    return text_hash(f"{skill.fingerprint}/{learner}") if has_own_measure else skill.fingerprint


def validation_folder(training: Path, skill: Skill, learner: str = "") -> Path:
    return training / "validation" / key_of(skill, learner)


class Validator:
    """Validates the skills of one training. All meet the same tasks with the same seeds, and none is played twice."""

    def __init__(self, stages: Stages, repeat: int) -> None:
        self._stages = stages
        self._repeat = repeat
        self.tokens: dict[str, int] = {}  # what each skill's attempts took, by its fingerprint
        # A learn that began in format 1 chose by success, and its later stages build on those choices.
        self._goes_by_score = (
            stages.sample_runs[TESTED_AGENT].manifest.measure != "success" and stages.record.first_format > 1
        )

    def score_of(self, success: bool, score: float | None) -> float:
        """Returns what an attempt counts for."""
        return score if self._goes_by_score and score is not None and 0 <= score <= 1 else float(success)

    def outcome(self, prepared: PreparedRun, results: Results, task_id: str) -> tuple[bool, float] | None:
        """Returns whether the task's first attempt was a success, and its score. After an outage that is unknown."""
        key = "skill", Job(task_id, 0)
        chain = results.index.chain(*key)
        # The agent lost its first attempt to an error of its own, or to a prompt that will always be refused.
        is_lost = key in results.past_errors.thrown_away or self._stages.was_refused(prepared, task_id)
        if is_lost or (not chain and results.errors[key].kind == "lost"):
            return False, 0.0
        return (chain[0].success, self.score_of(chain[0].success, chain[0].score)) if chain else None

    def validate(self, skill: Skill, learner: str, number: int, rival: Validation | None = None) -> Validation:
        """Returns how the skill does. It is dropped as soon as it is far behind the `rival`."""
        stages, tasks = self._stages, self._stages.division.validation
        folder = validation_folder(stages.folder_of(self._repeat), skill, learner)
        start = stages.record.original or "the agent without a memory"
        name = f"{learner} at checkpoint {number}" if learner else start
        arms = {"skill": Arm(strategy=skill)}
        spec = first_attempt_spec(stages.spec, arms, tasks, folder, seed=stages.seed_of(self._repeat))
        prepared = stages.prepare(replace(spec, progress=False))  # Its lines would call every candidate "skill".
        task_ids = tasks.ids
        step = max(_FEWEST_TASKS_PER_PART, math.ceil(len(task_ids) / _PARTS))
        solved, scores = dict[str, bool](), Scores()
        for first in range(0, len(task_ids), step):
            if rival is not None and _is_hopeless(scores, rival.scores):
                return Validation(solved, scores, was_dropped=True)
            part = task_ids[first : first + step]
            title = f"Validating {name}, on tasks {first + 1} to {first + len(part)} of {len(task_ids)}."
            results = results_of(stages.play_once(prepared, title, part, may_lose_all=skill != stages.spec.start))
            for task_id in part:
                if (outcome := self.outcome(prepared, results, task_id)) is not None:
                    solved[task_id], scores[task_id] = outcome
            self.tokens[skill.fingerprint] = sum(entry.known_tokens for entry in results.index.entries)
        return Validation(solved, scores)


def _lead(ours: Scores, theirs: Scores) -> tuple[float, float]:
    """Returns by how much we are ahead in all, on the tasks that both have played, and the standard error of that."""
    differences = [ours[task_id] - theirs[task_id] for task_id in ours if task_id in theirs]
    return round(sum(differences), _DIGITS), round(math.hypot(*differences), _DIGITS)


def _is_hopeless(ours: Scores, theirs: Scores) -> bool:
    lead, standard_error = _lead(ours, theirs)
    return -lead >= max(_FEWEST_HOPELESS_LOSSES, _HOPELESS_STANDARD_ERRORS * standard_error)
