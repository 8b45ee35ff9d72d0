"""`Stages`: plays the runs of one `learn`.

A resume goes through the same stages again. Each finds its work done, so the same decisions follow at no cost.
"""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from reflexion_gym.core.errors import ReflexionWarning
from reflexion_gym.core.fingerprints import Fingerprints
from reflexion_gym.core.naming import text_hash
from reflexion_gym.evaluation.analysis.run import Run, results_of
from reflexion_gym.evaluation.evaluate import PreparedRun, play_run, prepare
from reflexion_gym.evaluation.records.manifest import Manifest
from reflexion_gym.evaluation.records.reply_cache import ReplyCache
from reflexion_gym.evaluation.running.account import Account, BetweenRunsMeter, Unfinished
from reflexion_gym.evaluation.running.ledger import Budget, BudgetSpent
from reflexion_gym.evaluation.running.worker import message_of, raise_if_fatal
from reflexion_gym.evaluation.settings import RunSpec
from reflexion_gym.learning.division import Division
from reflexion_gym.learning.record import Checkpoint, Record, write_record
from reflexion_gym.learning.settings import LearnSpec
from reflexion_gym.models.faults import is_outage

TESTED_AGENT = ""  # stands where a learner's name does

_MOST_OUTAGES = 0.2  # of a stage's tasks


class Stages:
    """The folder, the record and the budget of one `learn`. `templates` are a checked run of each learner."""

    def __init__(
        self,
        spec: LearnSpec,
        path: Path,
        division: Division,
        record: Record,
        templates: Mapping[str, PreparedRun],
        fingerprints: Fingerprints,
    ) -> None:
        self.spec = spec
        self.path = path
        self.division = division
        self.record = record
        self.templates = templates
        self._fingerprints = fingerprints
        self._solutions_given: set[str] = set()
        self._account = Account(path, Budget(spec.max_cost, spec.max_tokens_total))

    def prepare(self, spec: RunSpec, learner: str = TESTED_AGENT) -> PreparedRun:
        """Returns one of its runs. The user's code is as it was at the start, though earlier runs have used it."""
        prepared = prepare(spec)
        self._use_first_fingerprints(prepared.manifest, learner)
        private = (*prepared.plan.private_paths, str(self.path.resolve()))
        return prepared._replace(plan=replace(prepared.plan, fingerprints=self._fingerprints, private_paths=private))

    def play(self, prepared: PreparedRun, title: str, only: Collection[str] | None = None) -> Run:
        """Returns the run once these tasks, or all, have had their turn. It raises `Unfinished` if they have not."""
        is_quiet = only is not None and not only
        if not is_quiet:
            self.save()  # Only now, so that a resume which is refused leaves the record as it was.
            self.say(title)
        spec = replace(prepared.spec, progress=prepared.spec.progress and not is_quiet)
        try:
            run, ledger = play_run(prepared._replace(spec=spec), self._account.left_for(prepared.path), only)
        finally:
            self._account.read_again(prepared.path)
        if isinstance(ledger.stop_reason, BudgetSpent):
            raise self._account.spent_budget()
        return run

    def settle(
        self, prepared: PreparedRun, title: str, task_ids: Collection[str], *, may_lose_all: bool = False
    ) -> Run:
        """Plays these tasks once and for all. A few errors are left as they are, since later stages build on it.

        With `may_lose_all`, errors of the agent on every task are a result too, as when a skill is too long for it.
        """
        stage = f"{self.name_of(prepared.path)}#{text_hash(repr(list(task_ids)))[:8]}"
        if stage in self.record.settled:
            return self.play(prepared, title, only=())
        wanted = set(task_ids)
        run = self.play(prepared, title, wanted)
        errors = [error for error in results_of(run).errors.values() if error.job.task_id in wanted]
        outages = [error for error in errors if error.kind == "outage"]
        is_broken = len(errors) == len(wanted) > 1 and not may_lose_all
        if is_broken or len(outages) > max(1, _MOST_OUTAGES * len(wanted)):
            raise Unfinished(
                f"{len(errors)} of {len(wanted)} tasks in {self.name_of(prepared.path)} ended in an error, such as: "
                f"{(outages or errors)[-1].message} Mend that, and resume to go on."
            )
        self.mark_settled(stage, len(errors))
        return run

    def mark_settled(self, stage: str, errors: int) -> None:
        self.record.settled[stage] = errors
        self.save()

    def note_failure(self, learner: str, error: Exception) -> None:
        """Notes an error of a learner's own work, so that the others go on. It raises one that concerns them all."""
        raise_if_fatal(error)
        message = message_of(error)
        if is_outage(error):
            raise Unfinished(f"{learner} met an outage: {message} Resume to go on.") from None
        self.record.failures[learner] = message
        warnings.warn(f"{learner} failed, and learn goes on without that: {message}", ReflexionWarning, stacklevel=1)

    def note_solutions(self, task_ids: Iterable[str]) -> None:
        """Notes that a learner was given these tasks' solutions."""
        self._solutions_given.update(task_ids)
        self.record.solutions = len(self._solutions_given)

    def meter(self, folder: Path, work: str, learner: str) -> BetweenRunsMeter:
        """Returns the meter for a learner's work outside a run, whose payments go into that folder."""
        manifest = self.templates[learner].manifest.model_copy(update={"cache_folders": [str(self.spec.cache_dir)]})
        self._use_first_fingerprints(manifest, learner)
        cache = ReplyCache(self.path, manifest)
        return BetweenRunsMeter(self._account, folder, f"{self.name_of(folder)}/{work}", cache, self._fingerprints)

    def seed_of(self, repeat: int) -> int:
        return self.spec.seed if repeat == 0 else int(text_hash(f"{self.spec.seed}/training/{repeat}")[:7], 16)

    def folder_of(self, repeat: int) -> Path:
        return training_folder(self.path, repeat)

    def name_of(self, folder: Path) -> str:
        return folder.relative_to(self.path).as_posix()

    def add(self, checkpoint: Checkpoint) -> None:
        if checkpoint not in self.record.checkpoints:
            self.record.add(checkpoint)
            self.save()
            score = f"{checkpoint.solved} of {checkpoint.of} validation tasks"
            name = f"{checkpoint.learner}, checkpoint {checkpoint.number}"
            self.say(f"{name}: {score}, {checkpoint.fate}." if checkpoint.learner else f"No memory: {score}.")

    def save(self) -> None:
        write_record(self.path, self.record)

    def say(self, message: str) -> None:
        if self.spec.progress:
            with contextlib.suppress(OSError):  # A closed pipe must not end the run.
                print(message, file=sys.stderr, flush=True)

    def _use_first_fingerprints(self, manifest: Manifest, learner: str) -> None:
        known = self.record.code[learner]
        manifest.editions = [
            each.model_copy(update={"fingerprints": known.get(each.part, each.fingerprints)})
            for each in manifest.editions
        ]


def training_folder(path: Path, repeat: int) -> Path:
    return path / f"training-{repeat + 1}"
