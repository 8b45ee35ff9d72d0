"""`Record`: the content of `learn.json`, which holds the settings of a `learn` and what it has decided."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from reflexion_gym.core.errors import DataError
from reflexion_gym.evaluation.records.manifest import LEARNING
from reflexion_gym.evaluation.records.migrations import with_moved_names
from reflexion_gym.plumbing.files.text import read_text
from reflexion_gym.plumbing.files.writing import saving
from reflexion_gym.strategies.skills.skill import Skill

FORMAT = 2
SKILL_FOLDER = "skill"

Fate = Literal["kept", "undone", "dropped", "too long", "failed", "tried"]
_UNDONE = {"undone": "undone", "dropped": "undone early", "too long": "undone, too long", "failed": "undone, failed"}


class Checkpoint(BaseModel):
    """One candidate skill with its validation score. The skill at the start has no learner, and the number 0."""

    repeat: int
    learner: str
    number: int
    trained_on: int  # tasks so far, including those of stretches that were undone
    solved: int
    of: int
    fate: Fate
    characters: int | None = None  # of its text
    skill: str = ""  # its digest
    run: str | None = None  # the folder of the stretch before it
    unread_notes: int = 0
    examples_of: str = ""  # the learner, some of whose examples were added to this checkpoint's text
    is_all_text: bool = True  # If not, it recalls examples by likeness.
    score: float | None = None  # the mean, if the choice rests on scores

    @property
    def name(self) -> str:
        return f"{self.learner}, checkpoint {self.number}{', with added examples' if self.examples_of else ''}"

    @property
    def undone(self) -> str:
        """How its stretch was undone, in the words of the terminal and the report, or "" if it was not."""
        return _UNDONE.get(self.fate, "")

    @property
    def place(self) -> tuple[int, str, int, str]:
        return self.repeat, self.learner, self.number, self.examples_of

    @property
    def rate(self) -> float:
        """The mean score, or else the share that was solved."""
        if self.score is not None:
            return self.score
        return self.solved / self.of if self.of else 0.0


class Change(BaseModel):
    """A rule that was added, or a part of the user's file that was dropped, with what that did in training."""

    kind: Literal["added", "harmful", "idle"]
    text: str
    fixed: int
    broke: int
    tried: int


class Test(BaseModel):
    """One use of the test tasks, with the digests of the skills, one for each repeat."""

    folder: str
    skills: list[str]
    is_empty: bool


class Record(BaseModel):
    """The content of `learn.json`. docs/run-format.md describes each field."""

    format: int = FORMAT
    first_format: int = FORMAT
    id: str
    env: str
    settings: dict[str, Any]  # those that a resume may not change
    code: dict[str, dict[str, list[str]]] = {}  # fingerprints, by learner and part; "" is the agent that is tested
    learners: list[str] = []
    repeats: int = 1
    sizes: dict[str, int] = {}
    usual_attempts: dict[str, int] = {}  # in one training, for each optimiser that can say
    solutions: int = 0  # that a learner was given
    solution_tasks: list[str] | None = None  # the ids of their tasks, which format 1 did not keep
    solutions_met_again: list[str] = []  # by these optimisers' agents
    copies_left_out: int = 0
    left_out: dict[str, str] = {}  # the tasks that were found unsound, each with its kind of fault
    familiar_openings: int = 0  # test tasks that open as a training task does
    near_training: list[str] = []  # test tasks with a close neighbour in training
    graded_by: str = ""  # what the finding says of its judge
    failures: dict[str, str] = {}  # by learner: the latest error of its own work
    nothing_learnt: dict[str, str] = {}  # by learner: why
    original: str | None = None  # what to call the skill that the user gave
    original_characters: int = 0
    training_run: str | None = None
    settled: dict[str, int] = {}  # by stage: how many errors it was left with. It is not played again.
    checkpoints: list[Checkpoint] = []
    chosen: list[Checkpoint] = []  # by repeat
    changes: list[Change] = []  # those that the chosen skill has counts for
    tests: list[Test] = []
    test: str | None = None  # the folder of the test that counts
    stopped: str | None = None  # why it is unfinished, if that is known

    def add(self, checkpoint: Checkpoint) -> None:
        """Adds a checkpoint, or replaces the one that stood in its place before a resume."""
        for position, each in enumerate(self.checkpoints):
            if each.place == checkpoint.place:
                self.checkpoints[position] = checkpoint
                return
        self.checkpoints.append(checkpoint)


def changes_in(skill: Skill, start: Skill) -> list[Change]:
    rows = [{"kind": each.reason, **each._asdict()} for each in skill.dropped]
    rows += [{"kind": "added", **each._asdict()} for each in skill.items if each.tried and each not in start.items]
    return [Change.model_validate(row) for row in rows]


def holds_learning(folder: Path) -> bool:
    return (folder / LEARNING).is_file()


def read_record(folder: Path) -> Record:
    path = folder / LEARNING
    text = read_text(path, max_bytes=1 << 30)
    try:
        stored = json.loads(text)
        version = int(stored["format"])
        if version <= FORMAT:
            return Record.model_validate(_from_format_1(stored) if version == 1 else stored)
    except (ValueError, LookupError, TypeError) as error:
        raise DataError(f"{path} is damaged ({error!r:.80}). Restore it, or use another folder.") from None
    raise DataError(f"{path} has format {version}, and this version reads up to {FORMAT}. Upgrade reflexion_gym.")


def _from_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had a `prompt_version`, and named an env of ours by the module that it was in then."""
    settings = {name: value for name, value in stored["settings"].items() if name != "prompt_version"}
    return {**stored, "first_format": 1, "env": with_moved_names(stored["env"]), "settings": settings}


def write_record(folder: Path, record: Record) -> None:
    with saving(folder / LEARNING) as file:
        json.dump(record.model_dump(), file, indent=1)
