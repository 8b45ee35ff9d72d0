"""`LearnSpec`: every setting of `learn`. evaluation/settings.py says how to add one."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Annotated, Any

from pydantic import PlainValidator

from reflexion_gym.core.errors import ConfigError
from reflexion_gym.evaluation.analysis.run import Run
from reflexion_gym.evaluation.records.manifest import MANIFEST
from reflexion_gym.evaluation.setting_types import Count
from reflexion_gym.evaluation.settings import Flag, RunSpec, SkillChoice
from reflexion_gym.strategies.skills.skill import Skill, as_skill


def _task_choice(given: Any) -> Any:
    if isinstance(given, os.PathLike) or (isinstance(given, str) and _names_a_run(given)):
        return Run(given)
    if isinstance(given, str | Run | None):
        return given
    task_ids = list(dict.fromkeys(map(str, given))) if isinstance(given, Iterable) else []
    if not task_ids:
        raise ConfigError(f"train, validation and test each take a split's name or some task ids, not {given!r:.40}.")
    return task_ids


def _names_a_run(given: str) -> bool:
    return os.path.isfile(os.path.join(os.path.expanduser(given), MANIFEST))


_CHOICE = PlainValidator(_task_choice)


@dataclass(frozen=True, kw_only=True)
class LearnSettings:
    """The settings that `learn` has beyond those of `evaluate`, or with another default or meaning."""

    train: Annotated[Any, _CHOICE, Flag(str, "The split to learn from, or a run folder.", "SPLIT")] = None
    validation: Annotated[Any, _CHOICE, Flag(str, "The split on which the skill is chosen.", "SPLIT")] = None
    test: Annotated[Any, _CHOICE, Flag(str, "The split on which the chosen skill is tested once.", "SPLIT")] = None
    epochs: Annotated[Count, Flag(int, "How often a learner goes through the training tasks.")] = 1
    checkpoints: Annotated[Count, Flag(int, "How often in an epoch its memory is validated. By default 4.")] = 4
    batch: Annotated[Count, Flag(int, "How many training tasks run at a time, with the same memory. By default 4.")] = 4
    limit: Annotated[Count | None, Flag(int, "Take at most so many tasks each for training, validation and test.")] = (
        None
    )
    repeats: Annotated[
        Count, Flag(int, "How often to train from scratch. It takes 6 to show that training helps in general.")
    ] = 1
    max_trials: Annotated[Count | None, Flag(int, "The most trials that a training task gets. By default 2.")] = None
    skill: Annotated[
        SkillChoice,
        Flag(str, "Improve this skill, a folder or a Markdown file, and test the result against it.", "PATH"),
    ] = None


@dataclass(frozen=True, kw_only=True)
class LearnSpec(LearnSettings, RunSpec):
    """Every setting of `learn`, as the user gave it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.validation, Run) or isinstance(self.test, Run):
            raise ConfigError("Only train can be a run. Give validation and test as a split's name or as task ids.")
        if isinstance(self.train, Run) and self.epochs > 1:
            raise ConfigError("The trials of a run can be read only once. Drop epochs.")

    @functools.cached_property
    def start(self) -> Skill:
        """The skill that every learner begins with, and must beat. Without `skill` it is empty."""
        return Skill() if self.skill is None else as_skill(self.skill)

    def of_stage(self, **changes: Any) -> RunSpec:
        """Returns the settings for one of the runs that a `learn` is made of, with these changes."""
        shared = {field.name: getattr(self, field.name) for field in fields(RunSpec)}
        shared |= {"limit": None, "shuffle": False, "repeats": 1, "skill": None, **changes}
        return RunSpec(**shared)
