"""Trying candidates on the validation tasks, and giving up on the hopeless ones early."""

from __future__ import annotations

import math
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from reflexion_gym.core.naming import text_hash
from reflexion_gym.evaluation.analysis.run import results_of
from reflexion_gym.evaluation.records.trials import Job
from reflexion_gym.evaluation.settings import Arm
from reflexion_gym.learning.learners import first_attempt_spec
from reflexion_gym.learning.record import Checkpoint
from reflexion_gym.learning.stages import Stages
from reflexion_gym.strategies.skills.skill import Skill

# Whether each task was solved. One that an outage left open is missing.
Solved = dict[str, bool]

_PARTS = 4  # After each part of the validation tasks, a hopeless skill is dropped.
_FEWEST_TASKS_PER_PART = 8
_HOPELESS_STANDARD_ERRORS = 1.5
_FEWEST_HOPELESS_LOSSES = 3


class Validation(NamedTuple):
    """How a skill did. If it `was_dropped`, that is on the first tasks only."""

    solved: Solved
    was_dropped: bool = False

    def is_worse_than(self, other: Validation) -> bool:
        """Returns whether it is behind by at least a standard error. A smaller gap is as likely to be chance."""
        lead, differing = _lead(self.solved, other.solved)
        return self.was_dropped or (lead < 0 and -lead >= math.sqrt(differing))


class Candidate(NamedTuple):
    """A skill that was tried on all validation tasks."""

    skill: Skill
    checkpoint: Checkpoint
    validation: Validation

    @property
    def rank(self) -> tuple[float, bool, int, int]:
        """Orders candidates by score. In a tie the empty skill wins, then the longest trained, then the shortest."""
        return self.checkpoint.rate, not self.checkpoint.learner, self.checkpoint.trained_on, -len(self.skill.text)


def best_of(candidates: Iterable[Candidate]) -> Candidate:
    return max(candidates, key=lambda candidate: candidate.rank)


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

    def validate(self, skill: Skill, learner: str, number: int, rival: Validation | None = None) -> Validation:
        """Returns how the skill does. It is dropped as soon as it is far behind the `rival`."""
        stages, tasks = self._stages, self._stages.division.validation
        folder = validation_folder(stages.folder_of(self._repeat), skill, learner)
        name = f"{learner} at checkpoint {number}" if learner else "the agent without a memory"
        arms = {"skill": Arm(strategy=skill)}
        prepared = stages.prepare(
            first_attempt_spec(stages.spec, arms, tasks, folder, seed=stages.seed_of(self._repeat))
        )
        task_ids = tasks.ids
        step = max(_FEWEST_TASKS_PER_PART, math.ceil(len(task_ids) / _PARTS))
        solved = Solved()
        for start in range(0, len(task_ids), step):
            if rival is not None and _is_hopeless(solved, rival.solved):
                return Validation(solved, was_dropped=True)
            part = task_ids[start : start + step]
            title = f"Validating {name}, on tasks {start + 1} to {start + len(part)} of {len(task_ids)}."
            results = results_of(stages.play_once(prepared, title, part, may_lose_all=not skill.is_empty))
            for task_id in part:
                key = "skill", Job(task_id, 0)
                chain = results.index.chain(*key)
                # The agent lost its first attempt to an error of its own, or to a prompt that will always be refused.
                if key in results.past_errors.thrown_away or stages.was_refused(prepared, task_id):
                    solved[task_id] = False
                elif chain or results.errors[key].kind == "lost":
                    solved[task_id] = bool(chain) and chain[0].success
            self.tokens[skill.fingerprint] = sum(entry.known_tokens for entry in results.index.entries)
        return Validation(solved)


def _lead(ours: Solved, theirs: Solved) -> tuple[int, int]:
    """Returns how many more tasks we solved, of those that both have played, and on how many the two differ."""
    differences = [ours[task_id] - theirs[task_id] for task_id in ours if task_id in theirs]
    return sum(differences), sum(map(abs, differences))


def _is_hopeless(ours: Solved, theirs: Solved) -> bool:
    lead, differing = _lead(ours, theirs)
    return -lead >= max(_FEWEST_HOPELESS_LOSSES, _HOPELESS_STANDARD_ERRORS * math.sqrt(differing))
