"""`distill`: a run's reflections as lessons."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path

from reflexion_gym.core.call_context import CallContext, in_context
from reflexion_gym.core.errors import DataError, require_count
from reflexion_gym.core.metering import Meter, OpenCall, Request
from reflexion_gym.core.usage import Completion
from reflexion_gym.evaluation.analysis.run import Run, results_of
from reflexion_gym.models.model import ModelLike, as_model
from reflexion_gym.plumbing.files.writing import saving
from reflexion_gym.strategies.lessons.distilling import Case, lessons_from
from reflexion_gym.strategies.lessons.items import task_digest
from reflexion_gym.strategies.lessons.lessons import Lessons


def distill(
    run: Run | str | os.PathLike[str],
    model: ModelLike,
    *,
    arm: str | None = None,
    max_lessons: int = 20,
    max_reflections: int = 50,
) -> Lessons:
    """Has the model generalise one reflection per task, first those that were followed by a true success.

    Each reflection costs one or two calls. Replies are kept in the run's cache, so a repeat pays for nothing twice.
    """
    run = run if isinstance(run, Run) else Run(run)
    asked = as_model(model, "distill")
    max_lessons = require_count("max_lessons", max_lessons)
    max_reflections = require_count("max_reflections", max_reflections)
    results, cases, openings = results_of(run), [], []
    if results.has_only_outcomes:
        raise DataError(f"{run.path} was imported, so it lacks the tasks' text. Distill a run of your own.")
    for task_id in results.manifest.tasks:
        chains = [chain for chain in results.trials_on(task_id, arm).values() if chain]
        openings += [chain[0].observation for chain in chains[:1]]
        # A reflection on an attempt that was in truth right has nothing to teach.
        retries = [later for chain in chains for earlier, later in itertools.pairwise(chain) if not earlier.success]
        if readers := [trial for trial in retries if trial.reflections and trial.reflections[-1].strip()]:
            best = max(readers, key=lambda trial: bool(trial.success))
            digest = task_digest(best.observation, best.context)
            cases.append(Case(task_id, best.observation, best.reflections[-1], bool(best.success), digest))
    if not cases:
        raise DataError(f"{run.path} has no reflection on a failure. Run an arm that reflects, with at least 2 trials.")
    chosen = sorted(cases, key=lambda case: not case.fixed)[:max_reflections]
    # Two functions of one name may answer differently, so only named models are cached.
    meter = _KeptReplies(run.path / "cache" / "distill") if isinstance(asked.spec, str) else Meter()
    with in_context(CallContext(meter)):
        lessons = lessons_from(chosen, openings, asked)
    if not lessons:
        raise DataError(f"The model found no lesson in the {len(chosen)} reflections of {run.path}. Try another model.")
    return Lessons(lessons[:max_lessons])


class _KeptReplies(Meter):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @contextlib.contextmanager
    def open_call(self, request: Request) -> Iterator[OpenCall]:
        path, call = self._folder / f"{request.digest()}.json", OpenCall()
        with contextlib.suppress(OSError, ValueError):
            call.completion = Completion(str(json.loads(path.read_bytes())))
        was_kept = call.completion is not None
        yield call
        if not was_kept:
            with contextlib.suppress(DataError), saving(path) as file:  # The run may be someone else's, and read-only.
                json.dump(call.answer.text, file)
