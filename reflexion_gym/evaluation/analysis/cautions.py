"""The cautions that stand beside a run's figures, which the summary lists as its `notes`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from reflexion_gym.evaluation.analysis import statistics
from reflexion_gym.evaluation.analysis.arm_cautions import ArmCaution, arm_cautions
from reflexion_gym.evaluation.analysis.baselines import CONTROLS
from reflexion_gym.evaluation.analysis.findings import listed
from reflexion_gym.evaluation.analysis.results import Results
from reflexion_gym.evaluation.analysis.scores import Figures
from reflexion_gym.evaluation.records.manifest import Manifest
from reflexion_gym.evaluation.records.trials import Job


class Caution(NamedTuple):
    """A caution's text, and the jobs that it is about, each with the first arm that it is true of."""

    text: str
    kind: str = ""
    jobs: Mapping[Job, str] = {}


def run_cautions(
    results: Results, arms: Mapping[str, Figures], comparisons: Sequence[Figures], paid: Figures
) -> Iterator[Caution]:
    yield from map(Caution, _on_the_tasks(results))
    yield from _on_unfinished_tasks(results)
    by_kind: dict[str, dict[str, ArmCaution]] = {"errors": {}}  # They come first, whichever arm has them.
    for name, arm in arms.items():
        for caution in arm_cautions(results, name, arm):
            by_kind.setdefault(caution.kind, {})[name] = caution
    yield from map(_said_once, filter(None, by_kind.values()))
    yield from map(Caution, _on_the_design(results, arms, comparisons, paid))


def _said_once(by_arm: dict[str, ArmCaution]) -> Caution:
    (_, first), *others = by_arm.items()
    text = first.text
    if others:
        named = [f"{name} ({each.amount})" if each.amount else name for name, each in others]
        text = f"{text.removesuffix('.')}. This also applies to {listed(named)}."
    return Caution(text, first.kind, {job: name for name, each in reversed(by_arm.items()) for job in each.jobs})


def _on_the_tasks(results: Results) -> Iterator[str]:
    manifest = results.manifest
    if manifest.caveat:
        yield manifest.caveat
    if len(manifest.tasks) < manifest.task_count:
        drawn = ", drawn at random" if manifest.shuffle else ""
        yield f"The run covers {len(manifest.tasks)} of the {manifest.task_count} tasks{drawn}."
    yield from cautions(manifest, len(results.index.entries))
    yield from growth(manifest)
    if (distinct := len(set(results.units.values()))) < len(manifest.tasks):
        yield (
            f"The {len(manifest.tasks)} tasks form only {distinct} groups, such as copies or questions on one passage. "
            "Intervals and tests take each group as one."
        )
    if (manifest.measure == "score" or manifest.imported) and not results.has_usable_scores:
        yield "The finding is about success, since some trials have a score that is not from 0 to 1."
    if results.common_trials and results.common_trials != manifest.max_trials:
        yield f"All figures but the curves are at trial {results.common_trials}, the last that every arm has."


def _on_unfinished_tasks(results: Results) -> Iterator[Caution]:
    if (counted := len(results.jobs)) < results.jobs_per_arm:
        manifest, first_arm = results.manifest, next(iter(results.rules))
        jobs = {Job(task_id, repeat) for task_id in manifest.tasks for repeat in range(manifest.repeats_of(task_id))}
        yield Caution(
            f"All figures are on the {counted} of {results.jobs_per_arm} that every arm has finished. They stop at the "
            "first unfinished task, since easy tasks finish early.",
            "uncounted",
            dict.fromkeys(sorted(jobs - set(results.jobs)), first_arm),
        )


def _on_the_design(
    results: Results, arms: Mapping[str, Figures], comparisons: Sequence[Figures], paid: Figures
) -> Iterator[str]:
    manifest = results.manifest
    if unknown := paid["calls_without_usage"]:
        yield f"{unknown} calls got no reply, or one without its usage. They may have been billed as well."
    yield from _stream_notes(results, comparisons)
    retries = any(arm["strategy"] in CONTROLS for arm in arms.values())
    if not retries and not manifest.imported and any(arm["max_trials"] != 1 for arm in arms.values()):
        yield "There is no retry arm, so this run cannot tell learning from trying again."
    if (tested := max((each["corrected_for"] for each in comparisons), default=0)) > 1:
        yield f"The {tested} comparisons are corrected for their number, by Holm's method."


def _stream_notes(results: Results, comparisons: Sequence[Figures]) -> Iterator[str]:
    if any(arm.trained_per_repeat for arm in results.manifest.arms.values()):
        yield "Each repeat tests the skill of its own training, so it counts as one stream."
    if not (arms := results.manifest.stream_arms):
        return
    streams = len({job.repeat for job in results.jobs})
    needed = max((each["streams_needed"] or 0 for each in comparisons), default=0) or statistics.streams_needed(1)
    note = (
        f"The memory of {', '.join(arms)} carries across tasks, so the tasks of one repeat are not independent. Each "
        f"repeat is one stream, in its own order. This run has {streams}."
    )
    if streams < needed:
        note += f" It needs 2 to give an interval, and at least {needed} to name a winner."
    if results.manifest.repeats < needed and results.manifest.can_resume:
        note += f" Resume with repeats={needed} (--repeats) or more."
    yield note


def cautions(manifest: Manifest, trials: int) -> Iterator[str]:
    """Yields the reasons to doubt the figures of a run with so many trials: edited code, leaks and known tasks."""
    later = (b for a, b in itertools.pairwise(manifest.code_versions) if (a.arm, a.part) == (b.arm, b.part))
    for part, since in dict.fromkeys((each.part, each.since) for each in later):
        when = f"after {since} trials" if since else "between resumes"
        effect = "the run mixes two versions" if since < trials else "these figures are all of its earlier version"
        yield (
            f"The {part} changed {when}, in code or settings, so {effect}. Run again in a new folder or, if it still "
            "behaves the same, resume with assume_same=True (--assume-same)."
        )
    yield from leaks(manifest)
    for name, count in manifest.skill_overlap.items():
        yield (
            f"In the arm {name}, the skill came from {count} of these very tasks, so its figures are too high. "
            "Use other tasks."
        )


def leaks(manifest: Manifest) -> Iterator[str]:
    for name in manifest.leaking_arms:
        yield (
            f"The strategy of {name} recalled one thing from an empty past when the run began, and another at its end. "
            "So it keeps memory outside `past`, which leaks into other tasks and repeats, and its figures may be "
            "too high. File that memory under past.stream, and run again in a new folder."
        )


def growth(manifest: Manifest) -> Iterator[str]:
    """Yields a caution if the run was enlarged after it had given figures."""
    found_by_the_next = [start.trials for start in manifest.starts[1:]]
    seen = [start for start, found in zip(manifest.starts, found_by_the_next, strict=False) if found]
    for name, now in (("tasks", len(manifest.tasks)), ("repeats", manifest.repeats)):
        first = min((getattr(start, name) for start in seen), default=now)
        if first < now:
            yield (
                f"The run grew from {first} to {now} {name} after it had shown a finding. If that finding decided "
                "whether to go on, a winner is more likely to be chance than its p-value says."
            )
