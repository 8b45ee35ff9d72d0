"""A run's trials, read once and reduced to a few numbers each, so that a large run fits in memory."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from reflexion_gym.core.errors import DataError
from reflexion_gym.core.usage import Usage, total_usage
from reflexion_gym.store.journal import read_journal, read_line
from reflexion_gym.store.manifest import NOTES, TRIALS, Manifest
from reflexion_gym.store.migrations import with_memory
from reflexion_gym.store.records import ClosingNote, Job, RunTrial, from_json, note_from_json


class Entry(NamedTuple):
    offset: int
    offset_before: int | None  # of the trial before it on the same task
    passed: bool
    success: bool
    verdict_score: float | None
    ballot: int | None
    end_reason: str
    usage: Usage | None
    known_tokens: int  # of the roles whose usage is known
    seconds: float
    opening: int  # a hash, to notice a retry of another task
    actions: int  # a hash, to notice trials that repeat each other
    steps: int
    empty_actions: int
    not_understood: int
    cut_off: int
    other_cut_off: int  # replies to the reflector, the evaluator or the env


# One arm's trials on one job, in order.
Chain = Sequence[Entry]


class Index:
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.path, self.manifest = folder.resolve() / TRIALS, manifest
        self.entries: list[Entry] = []
        self.chains: dict[str, dict[Job, list[Entry]]] = defaultdict(dict)
        for offset, trial in read_journal(self.path, from_json):
            if trial.arm not in manifest.arms or trial.number != len(self.chain(trial.arm, trial.job)) + 1:
                raise DataError(
                    f"{self.path} has trial {trial.number} of {trial.task_id} (arm {trial.arm}, repeat "
                    f"{trial.repeat}) out of sequence. Restore the file, or delete that task's lines and resume."
                )
            self.add(offset, trial)
        self._notes: dict[int, dict[str, int]] = {}  # The offsets of closing notes, by their trial's and by strategy.
        for offset, note in read_journal(self.path.with_name(NOTES), note_from_json):
            self.add_note(offset, note)

    def add(self, offset: int, trial: RunTrial) -> Chain:
        chain = self.chains[trial.arm].setdefault(Job(sys.intern(trial.task_id), trial.repeat), [])
        entry = Entry(
            offset,
            chain[-1].offset if chain else None,
            trial.passed,
            bool(trial.success),
            trial.verdict.score if trial.verdict else None,
            _ballot(trial),
            sys.intern(trial.end_reason),
            total_usage(trial.usage.values()),
            trial.known_tokens,
            trial.seconds,
            hash(trial.observation),
            hash(tuple(step.action for step in trial.steps)),
            len(trial.steps),
            sum(not step.action.strip() and not step.cut_off for step in trial.steps),
            sum(step.understood is False and not step.cut_off for step in trial.steps),
            sum(step.cut_off for step in trial.steps),
            sum(call.cut_off and call.role != "agent" for call in trial.calls or ()),
        )
        chain.append(entry)
        self.entries.append(entry)
        return chain

    def add_note(self, offset: int, note: ClosingNote) -> None:
        """Charges it to the trial that it describes."""
        chain = self.chains[note.arm].get(note.job, [])
        if not 0 < note.number <= len(chain):  # A run that is under way may have added both since we read its trials.
            return
        entry = chain[note.number - 1]
        self._notes.setdefault(entry.offset, {}).setdefault(note.strategy, offset)
        chain[note.number - 1] = entry._replace(
            usage=total_usage([entry.usage, note.usage]),
            known_tokens=entry.known_tokens + (note.usage.total_tokens if note.usage else 0),
            seconds=entry.seconds + note.seconds,
            other_cut_off=entry.other_cut_off + sum(call.cut_off for call in note.calls),
        )

    def chain(self, arm: str, job: Job) -> Chain:
        return self.chains[arm].get(job, ())

    def read(self, entry: Entry) -> RunTrial:
        trial = from_json(read_line(self.path, entry.offset))
        if offsets := self._notes.get(entry.offset):
            notes = [note_from_json(read_line(self.path.with_name(NOTES), offset)) for offset in offsets.values()]
            return replace(
                trial,
                closing_notes={note.strategy: note.note for note in notes},
                usage={**trial.usage, "notes": total_usage(note.usage for note in notes)},
                calls=(*(trial.calls or ()), *(call for note in notes for call in note.calls)),
            )
        if trial.calls is not None or self.manifest.imported:
            return trial
        before = None if entry.offset_before is None else from_json(read_line(self.path, entry.offset_before))
        arm = self.manifest.arms[trial.arm]
        return with_memory(trial, before, arm.strategy, arm.window)


def opens_differently(chain: Chain) -> bool:
    return any(entry.opening != chain[0].opening for entry in chain)


def _ballot(trial: RunTrial) -> int | None:
    """Answers that differ only in case, spacing or a final full stop are one answer."""
    if not trial.answer.strip() or trial.steps[-1].understood is False:
        return None
    return hash(" ".join(trial.answer.casefold().split()).replace(".]", "]").removesuffix("."))
