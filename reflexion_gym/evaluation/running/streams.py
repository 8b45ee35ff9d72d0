"""`Streams`: the log of each stream, as one process holds it for its workers."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from reflexion_gym.core.log import LoggedTrial, LogPrefix, Note, TrialLog, logged_chain
from reflexion_gym.core.rules import Rules
from reflexion_gym.evaluation.records.trials import RunTrial, without_calls
from reflexion_gym.evaluation.running.arms import ArmPlan
from reflexion_gym.evaluation.running.journal import RunJournal

_TASKS_PER_READ = 200


class Training(NamedTuple):
    """How a training run of `learn` goes on from the runs before it. The defaults are those of any other run.

    Args:
        earlier: The trials that its stream begins with.
        solutions: The solutions that learners are shown, by task id.
        stream: The id that the stream keeps from run to run.
    """

    earlier: Sequence[LoggedTrial] = ()
    solutions: Mapping[str, str] = {}
    stream: str | None = None

    def with_solution(self, trials: Sequence[RunTrial], rules: Rules) -> list[RunTrial]:
        """Returns one task's trials. The last has the solution, if the agent will not try that task again."""
        if not trials or trials[-1].task_id not in self.solutions or not rules.is_over(trials):
            return list(trials)
        return [*trials[:-1], replace(trials[-1], solution=self.solutions[trials[-1].task_id])]


class _Stream:
    """One arm's log in one repeat. `ends[n]` is how many trials it has after its first n tasks."""

    def __init__(self, earlier: Sequence[LoggedTrial]) -> None:
        self.log = TrialLog(earlier)
        self.ends = [len(earlier)]

    def add_task(self, trials: list[RunTrial], note_writers: frozenset[str]) -> None:
        entries = list(logged_chain([without_calls(trial) for trial in trials]))
        for entry in entries:
            for strategy in note_writers:  # A note that failed was one batch's error, and stays empty.
                entry.add_note(Note(entry.trial.id, strategy, ""))
        self.log.entries += entries
        self.ends.append(len(self.log.entries))


class Streams:
    """The streams of a run. They are read from its records, so each is the same after a resume and on any machine."""

    def __init__(self) -> None:
        self._streams: dict[tuple[str, int], _Stream] = {}  # by arm and repeat
        self._lock = threading.Lock()

    def first(
        self, tasks: int, arm: ArmPlan, repeat: int, journal: RunJournal, training: Training, rules: Rules
    ) -> LogPrefix:
        """Returns the trials of the stream's first `tasks` tasks, once their closing notes are written or failed."""
        with self._lock:
            if (arm.name, repeat) not in self._streams:
                self._streams[arm.name, repeat] = _Stream(training.earlier)
            stream = self._streams[arm.name, repeat]
            for start in range(len(stream.ends) - 1, tasks, _TASKS_PER_READ):
                for _, trials in journal.stream(arm.name, repeat, start, min(tasks, start + _TASKS_PER_READ)):
                    stream.add_task(training.with_solution(trials, rules), arm.closing_note_writers)
            return LogPrefix(stream.log, stream.ends[tasks])

    def forget_before(self, repeat: int) -> None:
        """Frees the streams of earlier repeats, which are finished."""
        with self._lock:
            self._streams = {key: stream for key, stream in self._streams.items() if key[1] >= repeat}

    def __reduce__(self) -> tuple[Any, ...]:
        return Streams, ()  # Another process reads its own.
