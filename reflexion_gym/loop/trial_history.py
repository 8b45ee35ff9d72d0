"""`TrialHistory`: the trials that one loop knows, and the store that it may keep them in."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

from reflexion_gym.core.episodic_memory import EpisodicMemory
from reflexion_gym.core.errors import ConfigError
from reflexion_gym.core.log import LoggedTrial, LogPrefix, Note, logged, new_trial_id
from reflexion_gym.core.naming import text_hash
from reflexion_gym.core.trial import Trial
from reflexion_gym.core.trial_json import JsonObject, plain_trial_to_json, trial_fields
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
    """The trials that a loop has recorded or was given. `memory` shows them to the user.

    A task's chain is its trials since it was last begun anew. `earlier` are trials of other tasks, which come before
    all of these. `stream` is the id of this history, by default a new one whenever it is cleared.
    """

    def __init__(
        self, given: Iterable[Trial], earlier: LogPrefix | None, store: Store | None, stream: str | None = None
    ) -> None:
        self.store = store
        self._lasting_stream = store.stream if store else stream
        self._earlier = [] if earlier is None else [earlier]
        self.clear()
        for chain in sorted(store.chains if store else (), key=lambda chain: chain[-1].trial.started or ""):
            for entry in chain:
                self.memory._add(entry)
        for trial in _checked(given):
            self.memory._add(self._logged_next(trial))

    def clear(self) -> None:
        """Forgets every trial. A store keeps its own."""
        self.stream = self._lasting_stream or new_trial_id()
        self._new_chains = Counter[str]()  # by task, and under "" for all tasks
        self.memory = EpisodicMemory()

    def begin_all_anew(self) -> None:
        """Lets every task begin a new chain. Memory across tasks goes on."""
        self._new_chains[""] += 1
        for task_id in list(self.memory._chains):
            self.memory._begin_anew(task_id)

    def begin_anew(self, task_id: str) -> None:
        """Lets this task begin a new chain."""
        self._new_chains[task_id] += 1
        self.memory._begin_anew(task_id)

    def stream_of_task(self, task_id: str) -> str:
        """Returns the id of the task's present chain."""
        return text_hash(f"{self.stream}/{self._new_chains['']}/{self._new_chains[task_id]}/{task_id}")

    def add(self, trial: Trial) -> Trial:
        """Adds a judged trial to its task's chain, and returns it as it is kept."""
        entry = self.store.add_trial(trial) if self.store else self._logged_next(trial)
        self.memory._add(entry)
        return entry.trial

    def chain(self, task_id: str) -> Sequence[LoggedTrial]:
        """Returns the task's trials since it was last begun anew, oldest first."""
        return self.memory._chain(task_id)

    def latest(self, task_id: str) -> LoggedTrial | None:
        chain = self.chain(task_id)
        return chain[-1] if chain else None

    def latest_tasks(self) -> Iterator[str]:
        """Yields the task of each trial, the latest first."""
        return (entry.trial.task_id for entry in reversed(self.memory._log.entries))

    def first_open(self, is_over: Callable[[str], bool]) -> str | None:
        """Returns the task that was begun first, of those that have a chain and are not over."""
        return self.memory._first_open(is_over)

    def across_tasks(self) -> list[LogPrefix]:
        """Returns all trials of all tasks, in the order in which they ended."""
        return [*self._earlier, self.memory._log.so_far()]

    def lacking_notes(self, strategy: str) -> Iterator[tuple[LoggedTrial, list[LogPrefix]]]:
        """Yields each trial of any task on which the strategy has written no note, with the trials before it."""
        prefixes = [] if self.store else self.across_tasks()  # A store writes those notes itself.
        for number, (log, end) in enumerate(prefixes):
            for position in log.positions_lacking_notes(strategy, end):
                yield log.entries[position], [*prefixes[:number], LogPrefix(log, position)]

    def state(self) -> JsonObject:
        """Returns all that `load` needs, in JSON's types."""
        trials = [
            {"trial": plain_trial_to_json(entry.trial), "notes": [note._asdict() for note in entry.notes.values()]}
            for entry in self.memory._log.entries
        ]
        return {
            "trials": trials,
            "tasks_under_way": list(self.memory._chains),
            "stream": self.stream,
            "new_chains": dict(self._new_chains),
        }

    def load(self, state: JsonObject) -> None:
        memory = EpisodicMemory()
        for row in state["trials"]:
            entry = LoggedTrial(Trial(**trial_fields(row["trial"])))
            for note in row["notes"]:
                entry.add_note(Note(**note))
            memory._add(entry)
        for task_id in set(memory._chains) - set(state["tasks_under_way"]):
            memory._begin_anew(task_id)
        self.stream, self._new_chains = self._lasting_stream or str(state["stream"]), Counter(state["new_chains"])
        self.memory = memory

    def _logged_next(self, trial: Trial) -> LoggedTrial:
        chain = self.chain(trial.task_id) if trial.number > 1 else ()
        if trial.number != len(chain) + 1:
            raise _out_of_order(trial)
        return logged(trial, chain[-1] if chain else None)


def _checked(given: Iterable[Trial]) -> Iterator[Trial]:
    """Yields the trials. A task may begin anew among them, but not with the same trial, or one of another arm."""
    ids: set[str] = set()
    places: dict[str, object] = {}
    for trial in given:
        if not isinstance(trial, Trial) or trial.verdict is None:
            raise ConfigError(f"history must hold Trial objects that have a verdict, not {trial!r:.80}.")
        place = getattr(trial, "arm", None), getattr(trial, "repeat", None)
        if trial.number == 1 and (places.setdefault(trial.task_id, place) != place or trial.id in ids):
            raise _out_of_order(trial)
        if trial.id:
            ids.add(trial.id)
        yield trial


def _out_of_order(trial: Trial) -> ConfigError:
    return ConfigError(
        f"history has trial {trial.number} of {trial.task_id!r} where it does not belong. "
        "Give each task's trials once and in order, from one arm and one repeat."
    )
