"""Comparing a judge's grades with the outcomes that a run has recorded."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from reflexion_gym.core.errors import ContextOverflowError, DataError, RefusedPromptError
from reflexion_gym.core.naming import text_hash
from reflexion_gym.core.transcript import format_step
from reflexion_gym.envs.checks.judge import Agreement, UnreadableGradeError
from reflexion_gym.evaluation.analysis import statistics
from reflexion_gym.evaluation.analysis.results import Results
from reflexion_gym.evaluation.records.index import Entry

# Takes the task, the answer and the instructions.
Passes = Callable[[str, str, str], bool]

_CALLS_AT_A_TIME = 8


def agreement_with(passes: Passes, results: Results, limit: int | None) -> Agreement:
    """Has the last answer of each trial graded. The answers to one task, or group of tasks, count as one cluster."""
    drawn = sorted(
        (entry for entry in results.index.entries if entry.steps),
        key=lambda entry: text_hash(f"agreement/{entry.offset}"),
    )[:limit]
    if not drawn:
        raise DataError("This run has no transcripts, so there is no answer to grade. Import the chats themselves.")

    def graded(entry: Entry) -> tuple[str, bool | None]:
        trial = results.index.read(entry)
        task = "\n".join([trial.observation, *map(format_step, trial.steps[:-1])])
        try:
            return trial.task_id, passes(task, trial.steps[-1].action, trial.instructions)
        except (UnreadableGradeError, ContextOverflowError, RefusedPromptError):
            return trial.task_id, None

    context = contextvars.copy_context()
    with ThreadPoolExecutor(_CALLS_AT_A_TIME) as pool:
        grades = list(pool.map(lambda entry: context.copy().run(graded, entry), drawn))
    by_group: dict[str, list[tuple[bool, bool]]] = {}
    for entry, (task_id, has_passed) in zip(drawn, grades, strict=True):
        if has_passed is not None:
            by_group.setdefault(results.units[task_id], []).append((entry.success, has_passed))
    pairs = [pair for group in by_group.values() for pair in group]
    if not pairs:
        raise UnreadableGradeError(f"The judge graded none of {len(drawn)} answers. Give it a stronger model.")
    rate = statistics.rate([(sum(a == b for a, b in group), len(group)) for group in by_group.values()])
    return Agreement(
        rate.value,
        (rate.low, rate.high),
        answers=len(pairs),
        rated_good=sum(is_good for is_good, _ in pairs),
        false_passes=pairs.count((False, True)),
        false_fails=pairs.count((True, False)),
        ungraded=len(drawn) - len(pairs),
    )
