"""The cautions that stand beside a run's figures, which the summary lists as its `notes`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence

from reflexion_gym.core.errors import OTHER_OPENING
from reflexion_gym.evaluation.analysis import statistics
from reflexion_gym.evaluation.analysis.baselines import CONTROLS
from reflexion_gym.evaluation.analysis.results import Results
from reflexion_gym.evaluation.analysis.scores import Figures
from reflexion_gym.evaluation.records.index import opens_differently
from reflexion_gym.evaluation.records.manifest import Manifest
from reflexion_gym.evaluation.records.trials import Job
from reflexion_gym.replies import misreading


def notes(
    results: Results, arms: Mapping[str, Figures], comparisons: Sequence[Figures], paid: Figures
) -> Iterator[str]:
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
    if (counted := len(results.jobs)) < results.jobs_per_arm:
        yield (
            f"All figures are on the {counted} of {results.jobs_per_arm} that every arm has finished. They stop at the "
            "first unfinished task, since easy tasks finish early."
        )
    if results.common_trials and results.common_trials != manifest.max_trials:
        yield f"All figures but the curves are at trial {results.common_trials}, the last that every arm has."
    for name, arm in arms.items():
        yield from _error_notes(results, name, arm)
        yield from _arm_notes(results, name, arm)
        yield from _memory_notes(results, name, arm)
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
        note += f" An interval takes 2, and a winner at least {needed}."
    if results.manifest.repeats < needed and results.manifest.can_resume:
        note += f" Resume with repeats={needed} (--repeats) or more."
    yield note
    for arm in (arm for arm in arms if arm in results.past_errors.arms):
        yield f"{arm} met errors, so the tasks that came after them were played without those trials and notes."


def _error_notes(results: Results, name: str, arm: Figures) -> Iterator[str]:
    advice = ", and a resume retries them" if results.manifest.can_resume else ""
    if arm["errors"]:
        bounds = (f"{solved / (arm['of'] or 1):.1%}" for solved in (arm["solved"], arm["solved"] + arm["unknown"]))
        yield (
            f"{name} has errors on {arm['errors']} of {results.planned_jobs(name)}. They count as unsolved, so its "
            f"rate could be anywhere from {' to '.join(bounds)}, and a comparison names a winner only if that holds "
            f"either way. errors.jsonl has the causes{advice}."
        )
    if arm["refused"]:
        example = next(error.message for (of, _), error in results.refused.items() if of == name)
        yield (
            f"On {arm['refused']} of {name}'s tasks the model turned a prompt down, as it would again, so that attempt "
            f"counts as a failure. For example: {example:.200}"
        )
    if arm["thrown_away"]:
        yield (
            f"{arm['thrown_away']} of {name}'s attempts broke off with an error that was no outage, and a resume "
            "played them anew. Where such a second chance decides a task, its outcome counts as unknown. If the error "
            "means that the agent failed, catch it in the agent or the check, and run again in a new folder."
        )


def _memory_notes(results: Results, name: str, arm: Figures) -> Iterator[str]:
    if arm["answers_in_memory"]:
        source = (
            f" In {arm['answers_from_feedback']}, the feedback had stated it." if arm["answers_from_feedback"] else ""
        )
        yield (
            f"In {arm['answers_in_memory']} of {name}'s wins, the right answer stood in its memory and not in the "
            f"task.{source} Read a few, to see whether the answer was worked out or given away."
        )
    if arm["unread_notes"]:
        example = min(results.index.unread_replies[name].items())[1]
        yield (
            f"The strategy of {name} could not read {arm['unread_notes']} replies of its model, such as "
            f"{example!r:.120}, and learnt nothing from them. Give it a stronger model (--reflector-model)."
        )
    if arm["closing_tokens"] and results.manifest.tokens_per_task:
        yield (
            f"{name} also spent {arm['closing_tokens']:,} tokens on notes for later tasks. They are in its tokens, and "
            "do not count towards tokens_per_task."
        )
    began_empty = results.is_stream(name) and not results.manifest.imported and not results.manifest.earlier_trials
    if began_empty and name not in results.manifest.leaking_arms and _recalls_without_a_past(results, name):
        yield (
            f"{name} recalled something for the first task of a stream, whose past is empty. That is fair only for a "
            "fixed text. Memory that is kept outside must be filed under past.stream, or it leaks between streams."
        )


def _recalls_without_a_past(results: Results, arm: str) -> bool:
    for repeat in {job.repeat for job in results.jobs}:
        chain = results.index.chain(arm, Job(results.manifest.order(repeat)[0], repeat))
        if chain and any(recall.memory for recall in results.index.read(chain[0]).recalls):
            return True
    return False


def _arm_notes(results: Results, name: str, arm: Figures) -> Iterator[str]:
    imported = results.manifest.imported
    if results.manifest.arms[name].ran_once:
        yield f"{name} ran once. A comparison pairs that run with every repeat of the other arm."
    if arm["repeats_itself"] and arm["strategy"] in CONTROLS:
        yield f"{name} looks deterministic: every retry repeated the first trial, so beating it proves little."
    if (others := sum(map(opens_differently, results.chains(name).values()))) and not results.manifest.wording_varies:
        yield f"This concerns {others} of {name}'s tasks: {OTHER_OPENING}"
    if arm["empty_actions"]:
        yield f"{arm['empty_actions']} of {name}'s actions were empty. Check that its model really answers."
    if arm["kept_steps"]:
        yield f"{name} kept {arm['kept_steps']:,} of its {arm['actions']:,} steps from earlier trials, at no cost."
    if arm["failed_replays"]:
        yield (
            f"{arm['failed_replays']} of {name}'s retries started from the beginning, because the env answered the "
            "steps that they were to keep otherwise than before."
        )
    if arm["branch_steps"]:
        yield f"{name} took {arm['branch_steps']:,} steps in branches, which do not count towards the step limit."
    if arm["dropped_calls"]:
        yield (
            f"{arm['dropped_calls']} of {name}'s tool calls were dropped, as the env takes only the first of a reply. "
            "If a task needs several at once, set parallel_calls = True on the env."
        )
    rules = results.rules[name]
    if too_dear := sum(bool(chain) and not rules.counted(chain) for chain in results.chains(name).values()):
        yield f"{too_dear} of {name}'s first trials cost more than tokens_per_task, and do not count. Raise it."
    if arm["select"] in ("best", "vote"):
        chosen = "best score" if arm["select"] == "best" else "most frequent answer"
        yield f"In {name}, the attempt that counts is the one with the {chosen}."
    yield from () if imported else _misreadings(results, name, arm)
    if arm["tokens"] is None and (arm["known_tokens"] or not imported):
        yield f"Some of {name}'s usage is unknown, so its tokens are a lower bound."


def _misreadings(results: Results, name: str, arm: Figures) -> Iterator[str]:
    entries = [entry for chain in results.chains(name).values() for entry in chain]
    if misreading.is_worrying(arm["not_understood"], arm["actions"]):
        steps = results.index.read(max(entries, key=lambda entry: entry.not_understood)).steps
        example = next(step.action for step in steps if step.understood is False and not step.cut_off)
        yield misreading.not_understood(f"{name}'s", arm["not_understood"], arm["actions"], example)
    if misreading.is_worrying(arm["cut_off"], arm["actions"]) or "cut-off" in arm["failures"]:
        steps = results.index.read(max(entries, key=lambda entry: entry.cut_off)).steps
        example = next(step.action for step in steps if step.cut_off)
        yield misreading.cut_off(f"{name}'s", arm["cut_off"], arm["actions"], example)
    if misreading.is_worrying(idle := sum(not entry.steps for entry in entries), len(entries)):
        yield f"In {idle} of {name}'s {len(entries)} trials the agent took no step. Check that it calls attempt.act."
    if misreading.is_worrying(others := sum(entry.other_cut_off for entry in entries), len(entries)):
        yield (
            f"{others} replies to {name}'s reflector or evaluator were cut off at the token limit, so notes or "
            "verdicts may be missing. Raise that model's max_tokens (--max-tokens) in a new run."
        )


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
        yield f"The skill of {name} came from {count} of these very tasks, so its figures flatter. Use other tasks."


def leaks(manifest: Manifest) -> Iterator[str]:
    for name in manifest.leaking_arms:
        yield (
            f"The strategy of {name} recalled one thing from an empty past when the run began, and another at its end. "
            "So it keeps memory outside `past`, which leaks into other tasks and repeats, and its figures flatter. "
            "File that memory under past.stream, and run again in a new folder."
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
