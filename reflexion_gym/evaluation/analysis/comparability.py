"""Whether two runs played the same tasks, and graded them in the same way."""

from __future__ import annotations

import itertools

from reflexion_gym.evaluation.analysis import statistics
from reflexion_gym.evaluation.analysis.results import Results, Side
from reflexion_gym.evaluation.records.manifest import Manifest
from reflexion_gym.evaluation.records.trials import Job

_IF_HARMLESS = "If that changes no outcome, pass --assume-same (assume_same=True)"
_GRADING_ARGUMENTS = ("scorer",)  # of the built-in envs
_BEYOND_CHANCE = 0.001


def why_incomparable(a: Side, b: Side) -> str | None:
    """Returns why arms of two runs cannot be compared, and what to do about it, if that is so."""
    if a.results is b.results:
        return None
    if replaced := _replaced_tasks(a.results, b.results):
        return (
            f"{len(replaced)} of their tasks have other data under the same id, such as {replaced[0]!r:.60}. Run both "
            f"on the same data, or regrade one if only answers were mended. {_IF_HARMLESS}"
        )
    if _have_other_checks(a.results.manifest, b.results.manifest) or _grade_the_same_actions_differently(a, b):
        return f"they were not graded by the same check. Grade one again with reflexion-gym regrade. {_IF_HARMLESS}"
    return None


def _replaced_tasks(ours: Results, theirs: Results) -> list[str]:
    """Returns the tasks whose data differs. Another prompt around the same row is what a comparison is there for."""
    replaced = []
    for task_id, digest in ours.manifest.tasks.items():
        other = theirs.manifest.tasks.get(task_id)
        if digest and other and digest != other:
            rows = [_row_digest(results, task_id) for results in (ours, theirs)]
            if None not in rows and (rows[0] != rows[1] or not rows[0]):
                replaced.append(task_id)
    return replaced


def _row_digest(results: Results, task_id: str) -> str | None:
    """Returns a hash of the task's row without its prompt. It is empty if the env has none, and `None` if unplayed."""
    chains = (results.chain(arm, Job(task_id, 0)) for arm in results.rules)
    chain = next(filter(None, chains), None)
    return str(results.index.read_without_notes(chain[0]).context.get("task_digest", "")) if chain else None


def _have_other_checks(ours: Manifest, theirs: Manifest) -> bool:
    if ours.imported or theirs.imported:
        return False
    versions = (
        [set(each.fingerprints) for each in run.code_versions if each.part == "check"] for run in (ours, theirs)
    )
    return (
        any(one.isdisjoint(other) for one, other in itertools.product(*versions))
        or bool(ours.grading_code and theirs.grading_code and ours.grading_code != theirs.grading_code)
        or ours.env.success != theirs.env.success
        or any(ours.env.arguments.get(name) != theirs.env.arguments.get(name) for name in _GRADING_ARGUMENTS)
    )


def _grade_the_same_actions_differently(a: Side, b: Side) -> bool:
    """Returns whether the records show another grading, wherever in the env it is. Chance, as in a judge, does not."""
    if a.results.manifest.imported or b.results.manifest.imported:
        return False
    leads: dict[str, float] = {}
    for job in a.results.jobs:
        for ours, theirs in zip(a.results.chain(a.arm, job), b.results.chain(b.arm, job), strict=False):
            if ours.steps and ours.actions == theirs.actions and ours.end_reason == theirs.end_reason == "finished":
                lead = ours.score - theirs.score + ours.success - theirs.success
                leads[job.task_id] = leads.get(job.task_id, 0) + lead
    return statistics.sign_flip_p_value(list(leads.values())) < _BEYOND_CHANCE
