"""What the report shows of a `learn` folder: the finding, the skill with its origins, and the checkpoints."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from reflexion_gym.core.errors import DataError
from reflexion_gym.core.trial import MemoryItem
from reflexion_gym.evaluation.analysis.run import Run
from reflexion_gym.learning.finding import Finding, cautions_of, finding_parts, labels_of, score_of
from reflexion_gym.learning.record import SKILL_FOLDER, Checkpoint, read_record
from reflexion_gym.learning.summary import LearningSummary, learning_summary
from reflexion_gym.report.origins import Origins
from reflexion_gym.strategies.skills.content import SkillContent, SkillItem
from reflexion_gym.strategies.skills.file_format import read_skill

_MOST_EXAMPLES = 200
_EDITED = "The skill was edited after its test, so the finding is not about the skill that is shown here."


class LearningView(NamedTuple):
    """A `learn` folder, ready for the page."""

    name: str
    summary: LearningSummary
    finding: Finding
    cautions: list[str]
    runs: list[Run]
    checkpoints: list[dict[str, Any]]
    skill: SkillContent | None
    items: list[dict[str, Any]]
    examples: list[dict[str, Any]]
    origins: Origins


def learning_view(folder: Path) -> LearningView:
    record = read_record(folder)
    summary, origins = learning_summary(folder, record), Origins(folder, record)
    skill = _saved_skill(folder) if summary["finished"] else None
    pools = skill.pools if skill else ()
    examples = [SkillItem(each.text, each.origins) for pool in pools for each in pool.examples][:_MOST_EXAMPLES]
    winner = next((each for each in record.chosen if skill and each.skill == skill.digest()), None)
    winner = winner or max(record.chosen, key=lambda each: each.rate, default=None)
    repeat = winner.repeat if winner else 0
    return LearningView(
        name=folder.resolve().name,
        summary=summary,
        finding=finding_parts(summary),
        cautions=[*([_EDITED] if skill and skill.evidence is None else []), *cautions_of(summary)],
        # The figures of a part of the test would pass for evidence.
        runs=[Run(folder / summary["test_folder"])] if summary["finished"] else [],
        checkpoints=[_checkpoint(each, summary) for each in summary["checkpoints"]],
        skill=skill,
        items=_with_links(skill.items if skill else (), origins, repeat),
        examples=_with_links(examples, origins, repeat),
        origins=origins,
    )


def _saved_skill(folder: Path) -> SkillContent | None:
    """Returns the skill, unless the user has taken it away. Nothing is recalled here, so any measure will do."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The page says that it was edited.
            return read_skill(folder / SKILL_FOLDER, by=list)
    except DataError:
        return None


def _checkpoint(figures: dict[str, Any], summary: LearningSummary) -> dict[str, Any]:
    checkpoint = Checkpoint.model_validate(figures)
    name, fate = labels_of(checkpoint, summary, is_chosen=figures["chosen"])
    return figures | {"name": name, "rate": checkpoint.rate, "validation": score_of(figures), "fate": fate}


def _with_links(items: Sequence[SkillItem], origins: Origins, repeat: int) -> list[dict[str, Any]]:
    return [item._asdict() | {"links": origins.links(MemoryItem(item.text, item.origins), repeat)} for item in items]
