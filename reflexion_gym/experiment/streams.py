"""`Streams`: the earlier tasks of each stream, as one process holds them for its workers."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from reflexion_gym.experiment.ledger import Ledger
from reflexion_gym.strategies.past import Stretch, TrialLog
from reflexion_gym.strategies.strategy import Strategy

_TASKS_PER_READ = 200


class Streams:
    """Each trial is read from the run's records once, so a stream is the same after a resume and on any machine."""

    def __init__(self) -> None:
        self._logs: dict[tuple[str, int], tuple[TrialLog, list[int]]] = {}  # with its length after each task
        self._lock = threading.Lock()

    def first(self, tasks: int, arm: str, parts: Sequence[Strategy], repeat: int, ledger: Ledger) -> Stretch:
        """The trials of the stream's first so many tasks. Their closing notes must have had their turn."""
        with self._lock:
            log, ends = self._logs.setdefault((arm, repeat), (TrialLog(), [0]))
            while (held := len(ends) - 1) < tasks:
                for _, chain in ledger.stream(arm, repeat, held, min(tasks, held + _TASKS_PER_READ)):
                    log.add_chain(replace(trial, calls=()) for trial in chain)
                    for noted in log.trials[ends[-1] :]:  # A note that failed was one task's error, and stays out.
                        noted.notes = {part.name: "" for part in parts} | noted.notes
                    ends.append(len(log.trials))
            return Stretch(log, ends[tasks])

    def forget_before(self, repeat: int) -> None:
        with self._lock:
            self._logs = {key: held for key, held in self._logs.items() if key[1] >= repeat}

    def __reduce__(self) -> tuple[Any, ...]:
        return Streams, ()
