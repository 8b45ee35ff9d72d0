"""Choosing the skill that goes into the test. One that is all text is preferred, since it works in any program."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from reflexion_gym.learning.stages import Stages
from reflexion_gym.learning.validating import Candidate, Validator, best_of, figures_of
from reflexion_gym.strategies.skills.fixed_examples import with_fixed_examples
from reflexion_gym.strategies.skills.skill import SkillTooLong


def chosen_of(stages: Stages, validator: Validator, candidates: Sequence[Candidate]) -> Candidate:
    """Returns the best text, unless recall by likeness is clearly better. The first candidate is the start."""
    start = candidates[0]
    # A learn that began in format 1 has tested what was simply the best.
    if stages.record.first_format == 1 or start.skill.pools:
        return best_of(candidates)
    text = best_of([each for each in candidates if not each.skill.pools])
    with_pools = [each for each in candidates if each.skill.pools]
    if not with_pools:
        return text
    pooled = best_of(with_pools)
    with contextlib.suppress(SkillTooLong):
        fixed = _with_fixed_examples(stages, validator, pooled if text is start else text, pooled)
        # Examples cost tokens, so they must do better than the text alone.
        text = fixed if fixed.validation.is_ahead_of(text.validation) else text
    if text is start:
        return best_of([start, pooled])
    return pooled if pooled.validation.is_clearly_better_than(text.validation) else text


def _with_fixed_examples(stages: Stages, validator: Validator, text: Candidate, pooled: Candidate) -> Candidate:
    skill = with_fixed_examples(text.skill, pooled.skill)
    learner, number = text.checkpoint.learner, text.checkpoint.number
    validation = validator.validate(skill, f"{learner} with added examples", number)
    changes = {"examples_of": pooled.checkpoint.learner, "fate": "tried", "unread_notes": 0}
    checkpoint = text.checkpoint.model_copy(update=changes | figures_of(skill, validation))
    stages.add(checkpoint)
    return Candidate(skill, checkpoint, validation)
