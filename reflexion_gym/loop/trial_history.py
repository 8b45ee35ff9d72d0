"""`TrialHistory`: the trials that one loop knows, and the store that it may keep them in."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol

from reflexion_gym.core.episodic_memory import EpisodicMemory
from reflexion_gym.core.errors import ConfigError
from reflexion_gym.core.log import LoggedTrial, LogPrefix, Note, TrialLog, logged, new_trial_id
from reflexion_gym.core.naming import text_hash
from reflexion_gym.core.trial import Trial
from reflexion_gym.loop.bound_strategy import BoundStrategy
from reflexion_gym.strategies.past import Past


class Store(Protocol):
    """Keeps trials and notes beyond the process. Strategies that read across tasks get their past from it."""

    @property
    def stream(self) -> str:
        """An id that is the same whenever this store is opened."""

    @property
    def chains(self) -> Sequence[Sequence[LoggedTrial]]:
        """The chains of trials to go on with, at most one for a task."""

    def prepare_recall(self, strategies: Sequence[BoundStrategy], model: Any, *, blind: bool) -> None:
        """Writes the notes across tasks that are due. `model` is the loop's."""

    def past(self, strategy: BoundStrategy, *, blind: bool) -> Past:
        """Returns the trials of all tasks, as of the last `prepare_recall`."""

    def add_trial(self, trial: Trial) -> LoggedTrial:
        """Stores the trial, and returns it as it is kept."""

    def add_note(self, note: Note) -> None:
        """Stores a note that was written for a retry."""

    def close(self) -> None:
        """Lets go of its connections. A later call opens new ones."""


class TrialHistory:
    """The trials that a loop has recorded or was given. `memory` shows them by task.

    `earlier` are trials of other tasks, which come before all of these. With `spans_tasks` false, nobody reads across
    tasks, so a trial is let go as soon as `memory` forgets it. `stream` is the id of this history, by default a new
    one after each rewind.
    """

    def __init__(
        self,
        given: Iterable[Trial],
        earlier: LogPrefix | None,
        store: Store | None,
        *,
        spans_tasks: bool,
        stream: str | None = None,
    ) -> None:
        self._given = tuple(given)
        self.store = store
        self._spans_tasks = spans_tasks and store is None
        self._lasting_stream = store.stream if store else stream
        self._earlier = [] if earlier is None else [earlier]
        self.rewind()

    def rewind(self) -> None:
        """Forgets all but what was given or loaded."""
        self.stream = self._lasting_stream or new_trial_id()
        self._new_chains = Counter[str | None]()  # by task, and under `None` for all tasks
        self._log = TrialLog()
        self.memory = EpisodicMemory()
        for chain in self.store.chains if self.store else ():
            for entry in chain:
                self.memory._add(entry)
        for trial in self._given:
            self._append(self._logged_next(trial))
        self._trials_at_start = {task_id: len(self.chain(task_id)) for task_id in self.memory.task_ids}

    def start_over(self) -> None:
        """Lets every task begin a new chain, unless it was given one. Memory across tasks goes on."""
        self._new_chains[None] += 1
        self.memory = EpisodicMemory()
        for trial in self._given:
            self.memory._add(self._logged_next(trial))

    def forget(self, task_id: str) -> None:
        """Lets this task begin a new chain."""
        self._new_chains[task_id] += 1
        self.memory._forget(task_id)

    def stream_of_task(self, task_id: str) -> str:
        """Returns the id of the task's present chain."""
        return text_hash(f"{self.stream}/{self._new_chains[None]}/{self._new_chains[task_id]}/{task_id}")

    def add(self, trial: Trial) -> Trial:
        """Adds a judged trial to its task's chain, and returns it as it is kept."""
        entry = self.store.add_trial(trial) if self.store else self._logged_next(trial)
        self._append(entry)
        return entry.trial

    def chain(self, task_id: str) -> Sequence[LoggedTrial]:
        """Returns the task's trials, oldest first."""
        return self.memory._chain(task_id)

    def latest(self, task_id: str) -> LoggedTrial | None:
        chain = self.chain(task_id)
        return chain[-1] if chain else None

    def has_grown(self, task_id: str) -> bool:
        """Returns whether the task has a trial that a rewind would forget."""
        return len(self.chain(task_id)) > self._trials_at_start.get(task_id, 0)

    def across_tasks(self) -> list[LogPrefix]:
        """Returns all trials of all tasks, in the order in which they ended."""
        return [*self._earlier, self._log.so_far()]

    def lacking_notes(self, strategy: str) -> Iterator[tuple[LoggedTrial, list[LogPrefix]]]:
        """Yields each trial of any task on which the strategy has written no note, with the trials before it."""
        prefixes = self.across_tasks()
        for number, (log, end) in enumerate(prefixes):
            for position in log.positions_lacking_notes(strategy, end):
                yield log.entries[position], [*prefixes[:number], LogPrefix(log, position)]

    def _append(self, entry: LoggedTrial) -> None:
        self.memory._add(entry)
        if self._spans_tasks:
            self._log.entries.append(entry)

    def _logged_next(self, trial: Trial) -> LoggedTrial:
        if not isinstance(trial, Trial) or trial.verdict is None:
            raise ConfigError(f"history must hold Trial objects that have a verdict, not {trial!r:.80}.")
        expected = len(self.chain(trial.task_id)) + 1
        if trial.number != expected:
            raise ConfigError(
                f"history has trial {trial.number} of {trial.task_id!r} where trial {expected} belongs. "
                "Give each task's trials once and in order, from one arm and one repeat."
            )
        return logged(trial, self.latest(trial.task_id))
