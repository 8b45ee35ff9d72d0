"""`Streams`: the log of each stream, as one process holds it for its workers."""

from __future__ import annotations

import threading
from typing import Any

from reflexion_gym.core.log import LogPrefix, Note, TrialLog, logged_chain
from reflexion_gym.experiment.arms import ArmPlan
from reflexion_gym.experiment.ledger import Ledger
from reflexion_gym.store.records import RunTrial, without_calls

_TASKS_PER_READ = 200


class _Stream:
    """One arm's log in one repeat. `ends[n]` is how many trials its first n tasks have."""

    def __init__(self) -> None:
        self.log = TrialLog()
        self.ends = [0]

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

    def first(self, tasks: int, arm: ArmPlan, repeat: int, ledger: Ledger) -> LogPrefix:
        """Returns the trials of the stream's first so many tasks. Their closing notes must have had their turn."""
        with self._lock:
            stream = self._streams.setdefault((arm.name, repeat), _Stream())
            for start in range(len(stream.ends) - 1, tasks, _TASKS_PER_READ):
                for _, trials in ledger.stream(arm.name, repeat, start, min(tasks, start + _TASKS_PER_READ)):
                    stream.add_task(trials, arm.closing_note_writers)
            return LogPrefix(stream.log, stream.ends[tasks])

    def forget_before(self, repeat: int) -> None:
        """Lets go of the streams of earlier repeats, which are finished."""
        with self._lock:
            self._streams = {key: stream for key, stream in self._streams.items() if key[1] >= repeat}

    def __reduce__(self) -> tuple[Any, ...]:
        return Streams, ()  # Another process reads its own.
