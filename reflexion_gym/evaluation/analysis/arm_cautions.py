"""The cautions about one arm, each with the tasks that it is about."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from reflexion_gym.core.errors import OTHER_OPENING
from reflexion_gym.evaluation.analysis.baselines import CONTROLS
from reflexion_gym.evaluation.analysis.copied_answers import answers_in_memory
from reflexion_gym.evaluation.analysis.results import Results
from reflexion_gym.evaluation.analysis.scores import Figures
from reflexion_gym.evaluation.records.index import Entry, opens_differently
from reflexion_gym.evaluation.records.trials import Job
from reflexion_gym.replies import misreading


class ArmCaution(NamedTuple):
    """A caution about one arm. If an earlier arm has one of the same `kind`, only this one's `amount` is said."""

    kind: str
    text: str
    amount: str = ""
    jobs: Sequence[Job] = ()


def arm_cautions(results: Results, name: str, arm: Figures) -> Iterator[ArmCaution]:
    yield from _on_errors(results, name, arm)
    yield from _on_retries(results, name, arm)
    yield from _on_steps(results, name, arm)
    yield from _on_counting(results, name, arm)
    yield from () if results.manifest.imported else _on_misreadings(results, name, arm)
    yield from _on_memory(results, name, arm)


def _jobs_with(results: Results, arm: str, holds: Callable[[Entry], object]) -> list[Job]:
    return [job for job, chain in results.chains(arm).items() if any(map(holds, chain))]


def _on_errors(results: Results, name: str, arm: Figures) -> Iterator[ArmCaution]:
    advice = ", and a resume retries them" if results.manifest.can_resume else ""
    if arm["errors"]:
        bounds = (f"{solved / (arm['of'] or 1):.1%}" for solved in (arm["solved"], arm["solved"] + arm["unknown"]))
        share, rates = f"{arm['errors']} of {results.planned_jobs(name)}", " to ".join(bounds)
        yield ArmCaution(
            "errors",
            f"{name} has errors on {share}. They count as unsolved, so its rate could be anywhere from {rates}, and a "
            f"comparison names a winner only if that holds either way. errors.jsonl has the causes{advice}.",
            f"errors on {share}, and a rate from {rates}",
            [job for of, job in results.errors if of == name and (of, job) not in results.refused],
        )
    if arm["refused"]:
        refused = [error for (of, _), error in results.refused.items() if of == name]
        yield ArmCaution(
            "refused",
            f"On {arm['refused']} of {name}'s tasks the model turned a prompt down. It would do so again, so that "
            f"attempt counts as a failure. For example: {refused[0].message:.200}",
            str(arm["refused"]),
            [error.job for error in refused],
        )
    if arm["thrown_away"]:
        yield ArmCaution(
            "thrown-away",
            f"{arm['thrown_away']} of {name}'s attempts broke off with an error that was no outage, and a resume "
            "played them anew. Where such a second chance decides a task, its outcome counts as unknown. If the error "
            "means that the agent failed, catch it in the agent or the check, and run again in a new folder.",
            str(arm["thrown_away"]),
            [job for job in results.jobs_of(name) if results.past_errors.thrown_away.get((name, job))],
        )
    if results.is_stream(name) and name in results.past_errors.arms:
        yield ArmCaution(
            "stream-errors",
            f"{name} met errors, so the tasks that came after them were played without those trials and notes.",
        )


def _on_retries(results: Results, name: str, arm: Figures) -> Iterator[ArmCaution]:
    if arm["repeats_itself"] and arm["strategy"] in CONTROLS:
        yield ArmCaution(
            "deterministic",
            f"{name} looks deterministic: every retry repeated the first trial, so beating it proves little.",
        )
    others = [job for job, chain in results.chains(name).items() if opens_differently(chain)]
    if others and not results.manifest.wording_varies:
        text = f"This concerns {len(others)} of {name}'s tasks: {OTHER_OPENING}"
        yield ArmCaution("other-opening", text, str(len(others)), others)
    if arm["kept_steps"]:
        yield ArmCaution(
            "kept-steps",
            f"{name} kept {arm['kept_steps']:,} of its {arm['actions']:,} steps from earlier trials, at no cost.",
            f"{arm['kept_steps']:,} of {arm['actions']:,}",
            _jobs_with(results, name, lambda entry: entry.kept_steps),
        )
    if arm["failed_replays"]:
        yield ArmCaution(
            "failed-replays",
            f"{arm['failed_replays']} of {name}'s retries started from the beginning, because the env gave a "
            "different answer to a step that they were to keep.",
            str(arm["failed_replays"]),
            _jobs_with(results, name, lambda entry: entry.replay_differed),
        )


def _on_steps(results: Results, name: str, arm: Figures) -> Iterator[ArmCaution]:
    if arm["empty_actions"]:
        yield ArmCaution(
            "empty-actions",
            f"{arm['empty_actions']} of {name}'s actions were empty. Check that its model really answers.",
            str(arm["empty_actions"]),
            _jobs_with(results, name, lambda entry: entry.empty_actions),
        )
    if arm["branch_steps"]:
        yield ArmCaution(
            "branches",
            f"{name} took {arm['branch_steps']:,} steps in branches, which do not count towards the step limit.",
            f"{arm['branch_steps']:,}",
            _jobs_with(results, name, lambda entry: entry.branch_steps),
        )
    if arm["dropped_calls"]:
        yield ArmCaution(
            "dropped-calls",
            f"{arm['dropped_calls']} of {name}'s tool calls were dropped, as the env takes only the first of a reply. "
            "If a task needs several at once, set parallel_calls = True on the env.",
            str(arm["dropped_calls"]),
            _jobs_with(results, name, lambda entry: entry.dropped_calls),
        )


def _on_counting(results: Results, name: str, arm: Figures) -> Iterator[ArmCaution]:
    if results.manifest.arms[name].ran_once:
        yield ArmCaution(
            "ran-once", f"{name} ran once. A comparison pairs that run with every repeat of the other arm."
        )
    rules = results.rules[name]
    if too_dear := [job for job, chain in results.chains(name).items() if chain and not rules.counted(chain)]:
        text = f"{len(too_dear)} of {name}'s first trials cost more than tokens_per_task, and do not count. Raise it."
        yield ArmCaution("too-dear", text, str(len(too_dear)), too_dear)
    if arm["select"] in ("best", "vote"):
        chosen = "best score" if arm["select"] == "best" else "most frequent answer"
        yield ArmCaution(arm["select"], f"In {name}, the attempt that counts is the one with the {chosen}.")
    if arm["tokens"] is None and (arm["known_tokens"] or not results.manifest.imported):
        yield ArmCaution("unknown-usage", f"Some of {name}'s usage is unknown, so its tokens are a lower bound.")


def _on_misreadings(results: Results, name: str, arm: Figures) -> Iterator[ArmCaution]:
    entries = [entry for chain in results.chains(name).values() for entry in chain]
    if misreading.is_worrying(arm["not_understood"], arm["actions"]):
        steps = results.index.read(max(entries, key=lambda entry: entry.not_understood)).steps
        example = next(step.action for step in steps if step.understood is False and not step.cut_off)
        yield ArmCaution(
            "not-understood",
            misreading.not_understood(f"{name}'s", arm["not_understood"], arm["actions"], example),
            f"{arm['not_understood']} of {arm['actions']}",
            _jobs_with(results, name, lambda entry: entry.not_understood),
        )
    if misreading.is_worrying(arm["cut_off"], arm["actions"]) or "cut-off" in arm["failures"]:
        steps = results.index.read(max(entries, key=lambda entry: entry.cut_off)).steps
        yield ArmCaution(
            "cut-off",
            misreading.cut_off(f"{name}'s", arm["cut_off"], arm["actions"], next(s.action for s in steps if s.cut_off)),
            f"{arm['cut_off']} of {arm['actions']}",
            _jobs_with(results, name, lambda entry: entry.cut_off),
        )
    if misreading.is_worrying(idle := sum(not entry.steps for entry in entries), len(entries)):
        yield ArmCaution(
            "no-step",
            f"In {idle} of {name}'s {len(entries)} trials the agent took no step. Check that it calls attempt.act.",
            f"{idle} of {len(entries)}",
            _jobs_with(results, name, lambda entry: not entry.steps),
        )
    if misreading.is_worrying(others := sum(entry.other_cut_off for entry in entries), len(entries)):
        yield ArmCaution(
            "others-cut-off",
            f"{others} replies to {name}'s reflector or evaluator were cut off at the token limit, so notes or "
            "verdicts may be missing. Raise that model's max_tokens (--max-tokens) in a new run.",
            str(others),
            _jobs_with(results, name, lambda entry: entry.other_cut_off),
        )


def _on_memory(results: Results, name: str, arm: Figures) -> Iterator[ArmCaution]:
    if arm["answers_in_memory"]:
        stated = arm["answers_from_feedback"]
        source = f" In {stated}, the feedback had stated it." if stated else ""
        yield ArmCaution(
            "answers-in-memory",
            f"In {arm['answers_in_memory']} of {name}'s wins, the right answer was written in its memory, and not in "
            f"the task.{source} Read a few, to see whether the answer was worked out or given away.",
            f"{arm['answers_in_memory']} wins" + (f", {stated} of them stated by the feedback" if stated else ""),
            answers_in_memory(results, name).jobs,
        )
    if arm["unread_notes"]:
        unread = results.index.unread_replies[name]
        offsets = {offset for offset, _ in unread}
        yield ArmCaution(
            "unread-notes",
            f"The strategy of {name} could not read {arm['unread_notes']} replies of its model, such as "
            f"{min(unread.items())[1]!r:.120}, and learnt nothing from them. Give it a stronger model "
            "(--reflector-model).",
            str(arm["unread_notes"]),
            _jobs_with(results, name, lambda entry: entry.offset in offsets),
        )
    if arm["closing_tokens"] and results.manifest.tokens_per_task:
        yield ArmCaution(
            "closing-tokens",
            f"{name} also spent {arm['closing_tokens']:,} tokens on notes for later tasks. They are in its tokens, and "
            "do not count towards tokens_per_task.",
            f"{arm['closing_tokens']:,}",
        )
    began_empty = results.is_stream(name) and not results.manifest.imported and not results.manifest.earlier_trials
    if began_empty and name not in results.manifest.leaking_arms and (jobs := _recalled_without_a_past(results, name)):
        yield ArmCaution(
            "without-a-past",
            f"{name} recalled something for the first task of a stream, whose past is empty. That is fair only for a "
            "fixed text. Memory that is kept outside must be filed under past.stream, or it leaks between streams.",
            jobs=jobs,
        )


def _recalled_without_a_past(results: Results, arm: str) -> list[Job]:
    firsts = [Job(results.manifest.order(repeat)[0], repeat) for repeat in sorted({job.repeat for job in results.jobs})]
    return [
        job
        for job in firsts
        for entry in results.index.chain(arm, job)[:1]
        if any(recall.memory for recall in results.index.read(entry).recalls)
    ]
