"""Turning what strategies have learnt into a `Skill`."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from reflexion_gym.core.trial import Recall, Trial
from reflexion_gym.strategies.past import Past
from reflexion_gym.strategies.skills.content import Source, task_digest
from reflexion_gym.strategies.skills.pool import ExamplePool
from reflexion_gym.strategies.skills.skill import Skill
from reflexion_gym.strategies.strategy import Recollection

_FIRST_LOOKS = 12
_MOST_OPENINGS = 500


def frozen_by_asking(recall: Callable[[Trial], Recall], past: Past) -> Skill:
    """Returns the skill of a strategy that has no `freeze`, from what it recalls for the tasks that it has seen.

    If that is one text for all, it is the skill. Else a new task is told what the one most like it would be told.
    """
    openings = list({trial.observation: _opening_of(trial) for trial in past}.values())[-_MOST_OPENINGS:]
    openings = openings or [Trial("", 1, "", "")]
    first_looks = [recall(opening) for opening in openings[:: max(1, len(openings) // _FIRST_LOOKS)]]
    if len({each.memory for each in first_looks}) == 1:
        return Skill(Recollection(first_looks[0].memory, items=first_looks[0].items))
    recalls = {opening.observation: recall(opening) for opening in openings}
    examples = [
        (opening, each.memory, [origin for item in each.items for origin in item.origins])
        for opening, each in recalls.items()
    ]
    return Skill(pools=[ExamplePool(examples, count=1)])


def sources_of(trials: Iterable[Trial]) -> dict[str, Source]:
    return {trial.id: Source(trial.task_id, task_digest(trial.observation, trial.context)) for trial in trials}


def _opening_of(trial: Trial) -> Trial:
    return Trial(trial.task_id, 1, trial.instructions, trial.observation, trial.context)
