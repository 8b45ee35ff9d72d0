"""The training trials that a skill's items came from."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from reflexion_gym.core.trial import MemoryItem, changed
from reflexion_gym.evaluation.analysis.results import Results
from reflexion_gym.evaluation.analysis.run import Run, results_of
from reflexion_gym.evaluation.records.manifest import MANIFEST
from reflexion_gym.evaluation.records.trials import Job, run_trial_id
from reflexion_gym.learning.record import Record
from reflexion_gym.report.stories import Link, StoryTeller, cells, packed

_OPENING_COMPARED = 200


class _Place(NamedTuple):
    results: Results
    arm: str
    job: Job
    number: int


class Origins:
    """Finds the origins of items in a `learn` folder, and keeps those that the page links to."""

    def __init__(self, folder: Path, record: Record) -> None:
        self._folder = folder
        self._record = record
        self._places: dict[tuple[int, str], dict[str, _Place]] = {}  # by repeat and try, and by the id of a trial
        self._linked: dict[str, _Place] = {}

    def links(self, item: MemoryItem, repeat: int) -> list[Link]:
        """Returns a link to each origin of an item of that training's skill. Ids recur from training to training."""
        links = []
        for origin in item.origins:
            name_of_try, _, trial_id = origin.rpartition("/")
            if (repeat, name_of_try) not in self._places:
                self._places[repeat, name_of_try] = dict(self._trials(repeat, name_of_try))
            if place := self._places[repeat, name_of_try].get(trial_id):
                key = f"{repeat + 1}-{origin}"
                self._linked[key] = place
                links.append({"task": place.job.task_id, "origin": key, "solution": self._on_solution(item, place)})
        return links

    def stories(self) -> dict[str, dict[str, Any]]:
        """Returns, for each origin that `links` has given so far, the story of its task until then."""
        return {key: _story(place) for key, place in self._linked.items()}

    def _on_solution(self, item: MemoryItem, place: _Place) -> str:
        """Says whether a given solution stands behind the item. Learners read one only after a task's last failure."""
        record, chain = self._record, place.results.index.chain(place.arm, place.job)
        if not record.solutions or place.number < len(chain) or chain[-1].passed:
            return ""
        opening = place.results.index.read_without_notes(chain[-1]).observation.strip()
        if opening and item.text.startswith(opening[:_OPENING_COMPARED]):  # An example shows only right answers.
            return "from a given solution"
        if record.solution_tasks is not None:
            return "learnt with a given solution" if place.job.task_id in record.solution_tasks else ""
        has_all = record.solutions >= record.sizes["train"]
        return "learnt with a given solution" if has_all else "probably learnt with a given solution"

    def _trials(self, repeat: int, name_of_try: str) -> Iterator[tuple[str, _Place]]:
        for path in self._training_runs(repeat):
            if (path / name_of_try / MANIFEST).exists():
                results = results_of(Run(path / name_of_try))
                for arm, chains in results.index.chains.items():
                    for job, chain in chains.items():
                        for number in range(1, len(chain) + 1):
                            yield run_trial_id(arm, job, number), _Place(results, arm, job, number)

    def _training_runs(self, repeat: int) -> list[Path]:
        """Returns the runs that this training's chosen skill was learnt from."""
        record = self._record
        if record.training_run:
            return [Path(record.training_run)]
        learners = {
            name for each in record.chosen if each.repeat == repeat for name in (each.learner, each.examples_of)
        }
        runs = (
            each.run
            for each in record.checkpoints
            if each.run and each.repeat == repeat and each.learner in learners and each.fate in ("kept", "tried")
        )
        return [self._folder / run for run in dict.fromkeys(runs)]


def _story(place: _Place) -> dict[str, Any]:
    results, arm, job, number = place
    # A skill may have thousands of origins, so their calls and memories are left out.
    chain = [changed(results.index.read(entry), calls=None) for entry in results.index.chain(arm, job)[:number]]
    told = StoryTeller(results, arm).tell(job, chain)
    told.update(error=None, counts=None)  # They are about the whole task.
    for trial in told["trials"]:
        trial["memory"] = None
    story = {"opening": chain[0].observation, "instructions": "", "arm": told}
    return {"task": job.task_id, "cells": cells(results, arm, job), "story": packed(story)}
