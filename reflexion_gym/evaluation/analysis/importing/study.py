"""A set of outcomes, checked, as the records of a run."""

from __future__ import annotations

import datetime
import itertools
import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from reflexion_gym.core.errors import DataError, unknown_name
from reflexion_gym.core.trial import Verdict
from reflexion_gym.core.trial_json import JsonObject
from reflexion_gym.core.usage import Usage
from reflexion_gym.evaluation.analysis.importing.sources import ImportedOutcome
from reflexion_gym.evaluation.records.error_records import ErrorRecord
from reflexion_gym.evaluation.records.manifest import (
    ERRORS,
    FORMAT,
    TRIALS,
    ArmRecord,
    EnvRecord,
    Manifest,
    RoleRecord,
    write_manifest,
)
from reflexion_gym.evaluation.records.trials import Job, RunTrial, place_in_chain, to_json
from reflexion_gym.plumbing.files.journal import write_journal

Measure = Literal["oracle", "pass@1"]
Chains = dict[tuple[str, str, str], list[ImportedOutcome]]  # by arm, task and repeat

_CONTROL = re.compile(r"(?<![a-z])(?:retry|base|baseline|control)(?![a-z])", re.IGNORECASE)
_UNKNOWN_ROLE = RoleRecord(name="unknown", arguments={}, model=None, prompt_hash=None)
_CAVEAT = "These results were imported. The source does not say whether the arms had the same model and settings."


class Study(NamedTuple):
    manifest: Manifest
    trials: list[RunTrial]
    errors: list[JsonObject]

    def write(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        write_manifest(folder, self.manifest)
        write_journal(folder / TRIALS, map(to_json, self.trials))
        write_journal(folder / ERRORS, self.errors)


def study_of(
    name: str, outcomes: Iterable[ImportedOutcome], measure: Measure | None, baseline: str | None, note: str
) -> Study:
    chains = _chains(outcomes)
    if not chains:
        raise DataError(f"{name} holds no outcome. Give one row for each trial.")
    benchmarks = sorted({chain[0].benchmark or "" for chain in chains.values()} - {""})
    if len(benchmarks) > 1:
        raise DataError(
            f"The logs are of the tasks {' and '.join(benchmarks[:2])}. Import them apart, or their folder."
        )
    name = benchmarks[0] if benchmarks else name
    _add_reflections(chains)
    measure = measure or _evident_measure(chains)
    arms = list(dict.fromkeys(arm for arm, _, _ in chains))
    repeats = _repeats_by_task(chains)
    most_repeats = max(map(len, repeats.values()))
    fewer_repeats = {task_id: len(own) for task_id, own in repeats.items() if len(own) < most_repeats}
    if fewer_repeats:
        note = f"{len(fewer_repeats)} tasks have fewer than {most_repeats} repeats in every arm. {note}"
    baseline = baseline or next(
        (arm for fits in (_CONTROL.fullmatch, _CONTROL.match, _CONTROL.search) for arm in arms if fits(arm)), arms[0]
    )
    if baseline not in arms:
        raise unknown_name("baseline", baseline, arms)
    shared = {arm for arm, *job in chains if (baseline, *job) in chains}
    for arm in (arm for arm in arms if arm not in shared):
        raise DataError(f"{name}: the arms {arm!r} and {baseline!r} share no task_id and repeat. Write them alike.")
    limits = _limits(chains, arms)
    created = datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")
    trials, errors = [], []
    jobs = [(task_id, position, repeat) for task_id, own in repeats.items() for position, repeat in enumerate(own)]
    for arm, (task_id, position, repeat) in itertools.product(arms, jobs):
        chain = chains.get((arm, task_id, repeat), [])
        played = list(_trials(chain, position, measure, limits[arm]))
        trials += played
        # A tool may have dropped the tasks on which it crashed, so leaving them out could flatter.
        if not (played and played[-1].passed) and len(played) < limits[arm]:
            lacking = f"The source has no trial {len(played) + 1} of this task."
            message = next((outcome.error for outcome in chain if outcome.error), lacking)
            errors.append(ErrorRecord(arm, Job(task_id, position), len(played) + 1, created, message, "").as_json())
    records = {
        arm: ArmRecord(
            **dict.fromkeys(("agent", "evaluator"), _UNKNOWN_ROLE),  # type: ignore[arg-type]
            strategy="unknown",
            window=None,
            measure=measure,
            max_trials=limits[arm],
            baseline=None if arm == baseline else baseline,
        )
        for arm in arms
    }
    manifest = Manifest(
        format=FORMAT,
        first_format=FORMAT,
        id=secrets.token_hex(8),
        created=created,
        versions={},
        imported=True,
        env=EnvRecord(name=name, arguments={}, stop_on_loop=False),
        selection={},
        data=None,
        instructions_hash={},
        seed=0,
        max_trials=max(limits.values()),
        repeats=most_repeats,
        fewer_repeats=fewer_repeats,
        arms=records,
        code_versions=[],
        caveat=f"{_CAVEAT} {note}".strip(),
        skill_overlap={},
        task_count=len(repeats),
        tasks=dict.fromkeys(repeats),
    )
    return Study(manifest, trials, errors)


def _repeats_by_task(chains: Chains) -> dict[str, list[str]]:
    """Returns each task's own names for its repeats. A tool may name them by seeds that no two tasks share."""
    order = {name: position for position, name in enumerate(dict.fromkeys(repeat for _, _, repeat in chains))}
    names: dict[str, set[str]] = {}
    for _, task_id, repeat in chains:
        names.setdefault(task_id, set()).add(repeat)
    return {task_id: sorted(own, key=order.__getitem__) for task_id, own in names.items()}


def _chains(outcomes: Iterable[ImportedOutcome]) -> Chains:
    """Returns the outcomes of each arm, task and repeat, in order. An arm's trials may count from 0 or from 1."""
    chains: Chains = {}
    firsts: dict[str, int] = {}
    for outcome in outcomes:
        chains.setdefault((outcome.arm, outcome.task_id, outcome.repeat), []).append(outcome)
        firsts[outcome.arm] = min(firsts.get(outcome.arm, 1), outcome.trial)
    for (arm, task_id, _), chain in chains.items():
        chain.sort(key=lambda outcome: outcome.trial)
        for position, outcome in enumerate(chain):
            what = f"{outcome.place} has trial {outcome.trial} of {task_id!r:.60} in the arm {arm!r:.60}"
            if outcome.trial < firsts[arm] + position:
                first = chain[position - 1].place
                raise DataError(f"{what}, and so has {first}. Remove one, or add a column named repeat.")
            if outcome.trial > firsts[arm] + position:
                lacking = f"no row has its trial {firsts[arm] + position}"
                raise DataError(f"{what}, but {lacking}. Add that row, or spell its arm and task alike.")
    return chains


def _add_reflections(chains: Chains) -> None:
    """Gives each trial the notes that it read. If first trials have a note, notes were written after their trials."""
    is_written_after = any(chain[0].note for chain in chains.values())
    for chain in (chain for chain in chains.values() if any(outcome.note for outcome in chain)):
        notes = [outcome.note for outcome in chain]
        for position, outcome in enumerate(chain):
            read = tuple(filter(None, notes[: position if is_written_after else position + 1]))
            is_unread = is_written_after and position == len(chain) - 1
            chain[position] = outcome._replace(reflections=read, note=outcome.note if is_unread else "")


def _evident_measure(chains: Chains) -> Measure:
    for earlier, later in itertools.chain.from_iterable(map(itertools.pairwise, chains.values())):
        if earlier.success and not later.success:
            raise DataError(
                f"{later.place} has a failure after a success on the same task. Pass --measure pass@1 if the last "
                "trial counts, or --measure oracle if any does."
            )
    return "oracle"


def _limits(chains: Chains, arms: Sequence[str]) -> dict[str, int]:
    """Returns each arm's limit on trials: the most that it has, or the most of any arm if it solved every task."""
    own = {arm: [chain for (name, *_), chain in chains.items() if name == arm] for arm in arms}
    longest = max(map(len, chains.values()))
    return {arm: longest if all(c[-1].success for c in own[arm]) else max(map(len, own[arm])) for arm in arms}


def _trials(chain: Sequence[ImportedOutcome], repeat: int, measure: Measure, limit: int) -> Iterator[RunTrial]:
    for number, outcome in enumerate(chain, 1):
        if outcome.error:
            return
        transcript = outcome.transcript
        tokens = transcript.tokens if outcome.tokens is None else outcome.tokens
        # Without an oracle, a task that ended early was passed by some evaluator.
        passed = (
            outcome.success if measure == "oracle" else number == len(chain) and (number < limit or outcome.success)
        )
        yield RunTrial(
            outcome.task_id,
            number,
            instructions=transcript.instructions,
            observation=transcript.opening,
            steps=transcript.steps,
            closing_notes={"reflection": outcome.note} if outcome.note else {},
            score=outcome.score,
            reflections=outcome.reflections,
            end_reason="unknown",
            verdict=Verdict(passed),
            success=outcome.success,
            arm=outcome.arm,
            **place_in_chain(outcome.arm, Job(outcome.task_id, repeat), number),
            repeat=repeat,
            usage={"all": None if tokens is None else Usage(tokens, 0)},
        )
        if passed:
            return
