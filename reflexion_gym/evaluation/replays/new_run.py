"""`NewRun`: the folder that a replay or a regrade writes, from the trials of another run."""

from __future__ import annotations

import bisect
import contextlib
import shutil
from collections.abc import Sequence
from pathlib import Path

from reflexion_gym.core.budget import Payment
from reflexion_gym.core.naming import time_now
from reflexion_gym.core.usage import FREE, Usage
from reflexion_gym.evaluation.records.error_records import ErrorRecord
from reflexion_gym.evaluation.records.index import Index
from reflexion_gym.evaluation.records.manifest import ERRORS, FORMAT, NOTES, SPENDING, TRIALS, Manifest, write_manifest
from reflexion_gym.evaluation.records.trials import (
    Job,
    RunNote,
    RunTrial,
    note_to_json,
    paid_usage,
    to_json,
)
from reflexion_gym.plumbing.files.journal import Journal, write_journal


class NewRun:
    """Writes the new folder. Trials must be added in the old run's order, and some may be left out."""

    def __init__(self, old: Index, folder: Path, cleanup: contextlib.ExitStack) -> None:
        self._old = old
        self._source, self._folder = old.path.parent, folder
        self._trials = cleanup.enter_context(contextlib.closing(Journal(folder / TRIALS, durable=False)))
        self._positions: list[int] = []  # that its trials had in the old run
        self._lengths: dict[tuple[str, Job], int] = {}
        self._usages: list[Usage | None] = []
        self._errors: list[ErrorRecord] = []

    def add_trial(self, position: int, trial: RunTrial) -> None:
        self._trials.append(to_json(trial))
        self._positions.append(position)
        self._lengths[trial.arm, trial.job] = trial.number
        self._usages += paid_usage(trial)

    def add_error(self, arm: str, job: Job, message: str) -> None:
        number = self._lengths.get((arm, job), 0) + 1
        start = max(0, len(self._old.manifest.starts) - 1)
        self._errors.append(ErrorRecord(arm, job, number, time_now(), message, "", start=start))

    def finish(self, manifest: Manifest, newly_paid: Sequence[Payment]) -> None:
        """Writes the rest. The manifest comes last, so that half a folder is never taken for a run."""
        notes = [note for note in self._old.read_notes() if self._keeps(note)]
        write_journal(self._folder / NOTES, map(note_to_json, notes))
        errors = self._old.read_errors()
        write_journal(self._folder / ERRORS, (error.as_json() for error in (*errors, *self._errors)))
        if len(self._positions) == len(self._old.entries) and (self._source / SPENDING).exists():
            shutil.copyfile(self._source / SPENDING, self._folder / SPENDING)
            paid = list(newly_paid)
        else:  # What a run would have paid that played only these trials.
            kept = [*self._usages, *(note.usage for note in notes if note.note.is_closing)]
            paid = [*(Payment(usage) for usage in kept if usage not in (None, FREE)), *newly_paid]
        write_journal(self._folder / SPENDING, (payment.as_json() for payment in paid))
        starts = [each.model_copy(update={"trials": self._kept_of(each.trials)}) for each in manifest.starts]
        code_versions = [
            each.model_copy(update={"since": self._kept_of(each.since)}) for each in manifest.code_versions
        ]
        changes = {"format": FORMAT, "starts": starts, "code_versions": code_versions, "cache_folders": []}
        write_manifest(self._folder, manifest.model_copy(update=changes))

    def _keeps(self, note: RunNote) -> bool:
        """Returns whether the new run has this note. One that was written for a retry is left out with that retry."""
        kept, had = self._lengths.get((note.arm, note.job), 0), len(self._old.chain(note.arm, note.job))
        return note.number < kept or kept == had

    def _kept_of(self, first_trials: int) -> int:
        """Returns how many of the old run's first so many trials the new run has."""
        return bisect.bisect_left(self._positions, first_trials)
