"""The one meeting of the chosen skill with the test tasks, beside no memory and beside a placebo."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from reflexion_gym.core.trial import Trial
from reflexion_gym.evaluation.settings import Arm
from reflexion_gym.learning.learners import first_attempt_spec
from reflexion_gym.learning.record import Record, Test
from reflexion_gym.learning.stages import Stages
from reflexion_gym.learning.validating import Candidate, key_of
from reflexion_gym.strategies.past import Past
from reflexion_gym.strategies.placebo import filler
from reflexion_gym.strategies.skills.skill import Skill
from reflexion_gym.strategies.strategy import Strategy

SKILL, NO_MEMORY, PLACEBO = "skill", "no-memory", "placebo"


class SkillPlacebo(Strategy):
    """Shows each task as many characters as the skill would, which say nothing."""

    name = PLACEBO
    scope = "none"
    uses_model = False

    def __init__(self, skill: Skill) -> None:
        self.skill = skill

    def recall(self, opening: Trial, past: Past) -> str:
        return filler(len(self.skill.text_for(opening.observation)))


def play_test(stages: Stages, chosen: Sequence[Candidate]) -> None:
    """Plays the test. Each repeat has the skill of its own training."""
    record, skills = stages.record, [candidate.skill for candidate in chosen]
    record.chosen = [candidate.checkpoint for candidate in chosen]
    record.test = _test_of(record, chosen).folder
    arms = {
        SKILL: Arm(strategy=skills[0], baseline=NO_MEMORY),
        NO_MEMORY: Arm(strategy="retry"),
        PLACEBO: Arm(strategy=SkillPlacebo(skills[0])),
    }
    tasks, folder = stages.division.test, stages.path / record.test
    spec = first_attempt_spec(stages.spec, arms, tasks, folder, seed=stages.spec.seed, repeats=len(skills))
    prepared = stages.prepare(spec)
    manifest = prepared.manifest
    manifest.task_count = len(manifest.tasks)  # The env's other tasks are not left out of a sample.
    # One comparison decides, and was fixed beforehand, so it needs no correction.
    manifest.arms[PLACEBO].is_compared = False
    by_repeat: dict[str, tuple[tuple[Strategy, ...], ...]] = {}
    if len(skills) > 1:
        by_repeat = {SKILL: tuple((each,) for each in skills), PLACEBO: tuple((SkillPlacebo(each),) for each in skills)}
        for name in by_repeat:
            manifest.arms[name].trained_per_repeat = True
    plans = tuple(replace(arm, strategies_by_repeat=by_repeat.get(arm.name, ())) for arm in prepared.plan.arms)
    title = f"Testing the chosen skill on {len(tasks.ids)} tasks."
    stages.play(prepared._replace(plan=replace(prepared.plan, arms=plans)), title)


def _test_of(record: Record, chosen: Sequence[Candidate]) -> Test:
    """Returns the test of just these skills. Other skills get a new one, which is counted."""
    digests = [key_of(each.skill, each.checkpoint.learner) for each in chosen]
    for test in record.tests:
        if test.skills == digests:
            return test
    folder = f"test-{len(record.tests) + 1}" if record.tests else "test"
    record.tests.append(Test(folder=folder, skills=digests, is_empty=all(each.skill.is_empty for each in chosen)))
    return record.tests[-1]
