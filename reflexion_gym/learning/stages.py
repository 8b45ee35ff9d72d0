"""`Stages`: plays the runs of one `learn`.

A stage is one such run, or a part of its tasks. A resume goes through all stages again. Those that are settled play
nothing, so the same decisions follow at no cost.
"""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from reflexion_gym.core.budget import Budget
from reflexion_gym.core.errors import ReflexionWarning
from reflexion_gym.core.fingerprints import Fingerprints
from reflexion_gym.core.metering import Meter
from reflexion_gym.core.naming import text_hash
from reflexion_gym.core.trial import Trial
from reflexion_gym.evaluation.analysis.findings import score_text
from reflexion_gym.evaluation.analysis.run import Run, results_of
from reflexion_gym.evaluation.evaluate import PlayedRun, play_run
from reflexion_gym.evaluation.records.reply_files import ReplyFiles
from reflexion_gym.evaluation.running.ledger import SET_UP, BudgetUsedUp, FolderLedger, Unfinished
from reflexion_gym.evaluation.running.preparing import PreparedRun, SetUpPayments, Stage, StrategiesByRepeat, prepare
from reflexion_gym.evaluation.running.streams import Training
from reflexion_gym.evaluation.running.worker import message_of, raise_if_fatal
from reflexion_gym.evaluation.settings import RunSpec
from reflexion_gym.learning.record import Checkpoint, Record, write_record
from reflexion_gym.learning.settings import LearnSpec
from reflexion_gym.learning.task_splits import Division
from reflexion_gym.models.faults import may_work_later

TESTED_AGENT = ""  # takes the place of a learner's name, for the agent that is validated and tested

_MOST_OUTAGES = 0.2  # of a stage's tasks


class Stages:
    """Plays the runs of one `learn` within one budget, and records what is decided.

    Args:
        spec: The settings.
        path: The folder.
        division: The training, validation and test tasks.
        record: The content of `learn.json`.
        sample_runs: A prepared run of each learner, by name. It is never played, but has the learner's roles.
        fingerprints: Those of the user's models, which all runs share.
    """

    def __init__(
        self,
        spec: LearnSpec,
        path: Path,
        division: Division,
        record: Record,
        sample_runs: Mapping[str, PreparedRun],
        fingerprints: Fingerprints,
    ) -> None:
        self.spec = spec
        self.path = path
        self.division = division
        self.record = record
        self.sample_runs = sample_runs
        self.training_openings: set[str] = set()  # of the tasks that any learner has met
        self.instructions = ""  # of the first of those
        self._fingerprints = fingerprints
        self._solutions_given: set[str] = set()
        self._ledger = FolderLedger(path, Budget(spec.max_cost, spec.max_tokens_total))

    def prepare(
        self,
        spec: RunSpec,
        learner: str = TESTED_AGENT,
        *,
        training: Training | None = None,
        strategies_by_repeat: Mapping[str, StrategiesByRepeat] | None = None,
        uncompared_arms: Collection[str] = (),
        has_all_tasks: bool = False,
    ) -> PreparedRun:
        """Returns a run of this learner, or of the agent that is tested. `Stage` describes the other arguments."""
        stage = Stage(
            learn_folder=self.path.resolve(),
            first_code=self.record.code[learner],
            training=training or Training(),
            strategies_by_repeat=strategies_by_repeat or {},
            uncompared_arms=uncompared_arms,
            has_all_tasks=has_all_tasks,
        )
        return prepare(spec, fingerprints=self._fingerprints, stage=stage)

    def play(self, prepared: PreparedRun, title: str, only: Collection[str] | None = None) -> PlayedRun:
        """Plays `only` these tasks of the run, or all. It raises `Unfinished` if the budget ends first."""
        if only is None or only:
            self.save()  # Only now, so that a resume which is refused leaves the record as it was.
            self.say(title)
        try:
            played = play_run(prepared, self._ledger.left_for(prepared.path), only)
        finally:
            self._ledger.read_again(prepared.path)
        if played.budget_stop:
            raise BudgetUsedUp
        return played

    def play_once(
        self, prepared: PreparedRun, title: str, task_ids: Collection[str], *, may_lose_all: bool = False
    ) -> Run:
        """Plays these tasks once. A resume does not retry their errors, since later stages build on the result.

        Args:
            prepared: The run that has the tasks.
            title: What the user is told.
            task_ids: The tasks to play.
            may_lose_all: Whether an error of the agent on every task is a result too, as when a skill breaks it.

        Raises:
            Unfinished: Too many tasks ended in an error that a resume might not meet.
        """
        stage = f"{self.name_of(prepared.path)}#{text_hash(repr(list(task_ids)))[:8]}"
        if stage in self.record.settled:
            return self.play(prepared, title, only=()).run
        wanted = set(task_ids)
        played = self.play(prepared, title, wanted)
        errors = [error for error in results_of(played.run).errors.values() if error.job.task_id in wanted]
        refused = wanted.intersection(played.refused_tasks)
        outages = [error for error in errors if error.kind == "outage" and error.job.task_id not in refused]
        # If the very first stage is refused on every task, the model's settings are at fault, and not the prompts.
        is_only_refused = refused == wanted and bool(self.record.settled)
        is_broken = len(errors) == len(wanted) > 1 and not may_lose_all and not is_only_refused
        if is_broken or len(outages) > max(1, _MOST_OUTAGES * len(wanted)):
            raise Unfinished(
                f"{len(errors)} of {len(wanted)} tasks in {self.name_of(prepared.path)} ended in an error, such as: "
                f"{(outages or errors)[-1].message} Mend that, and resume to go on."
            )
        self.record.settled |= {self._refusal_mark(prepared, task_id): 0 for task_id in sorted(refused)}
        self.mark_settled(stage, len(errors))
        return played.run

    def was_refused(self, prepared: PreparedRun, task_id: str) -> bool:
        """Returns whether the model turned down a prompt of this task, when `play_once` played it."""
        return self._refusal_mark(prepared, task_id) in self.record.settled

    def mark_settled(self, stage: str, errors: int) -> None:
        self.record.settled[stage] = errors
        self.save()

    def note_failure(self, learner: str, error: Exception) -> None:
        """Records a learner's error, so that the others can go on. An outage or a fatal error is raised instead."""
        raise_if_fatal(error)
        message = message_of(error)
        if may_work_later(error):
            raise Unfinished(f"{learner} met an outage: {message} Resume to go on.") from None
        self.record.failures[learner] = message
        warnings.warn(f"{learner} failed, and learn goes on without that: {message}", ReflexionWarning, stacklevel=1)

    def meet(self, trial: Trial) -> None:
        """Notes that a learner has met this trial's task."""
        self.training_openings.add(trial.observation)
        self.instructions = self.instructions or trial.instructions

    def note_solutions(self, task_ids: Iterable[str]) -> None:
        """Notes that a learner was given these tasks' solutions."""
        self._solutions_given.update(task_ids)
        self.record.solutions, self.record.solution_tasks = len(self._solutions_given), sorted(self._solutions_given)

    def meter(self, folder: Path, work: str, learner: str) -> Meter:
        """Returns the meter for a learner's work outside a run, whose payments go into that folder."""
        name = f"{self.name_of(folder)}/{work}"
        return self._ledger.meter(folder, name, self._reply_files(learner), self._fingerprints)

    def record_set_up(self, payments: SetUpPayments) -> None:
        """Records what making the env and the roles cost before the folder was open."""
        files = self._reply_files(TESTED_AGENT)
        payments.hand_over(lambda payment, reply: self._ledger.pay(payment, reply, self.path, files, SET_UP))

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
            score = f"solved {checkpoint.solved} of {checkpoint.of} validation tasks"
            if checkpoint.score is not None:
                score += f", with a mean score of {score_text(checkpoint.score)}"
            name = checkpoint.name if checkpoint.learner else self.record.original or "No memory"
            self.say(f"{name}: {score}{f' ({checkpoint.undone})' if checkpoint.undone else ''}.")

    def save(self) -> None:
        write_record(self.path, self.record)

    def say(self, message: str) -> None:
        if self.spec.progress:
            with contextlib.suppress(OSError):  # A closed pipe must not end the run.
                print(message, file=sys.stderr, flush=True)

    def _refusal_mark(self, prepared: PreparedRun, task_id: str) -> str:
        return f"{self.name_of(prepared.path)}#refused/{task_id}"

    def _reply_files(self, learner: str) -> ReplyFiles:
        return ReplyFiles([Path(str(self.spec.cache_dir))], self.record.code[learner].values())


def training_folder(path: Path, repeat: int) -> Path:
    return path / f"training-{repeat + 1}"
