"""`EpisodicMemory`: the log of trials, seen task by task."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence

from reflexion_gym.core.log import LoggedTrial, TrialLog
from reflexion_gym.core.trial import Trial


class EpisodicMemory:
    """All judged trials. Iterating gives them in the order in which they ended.

    A task that is begun anew, as in a second pass through the tasks, keeps its earlier trials here, and its numbers
    start again from 1.
    """

    def __init__(self) -> None:
        self._log = TrialLog()
        self._by_task: dict[str, list[LoggedTrial]] = {}
        self._chains: dict[str, list[LoggedTrial]] = {}  # each task's trials since it was last begun anew
        self._maybe_open: OrderedDict[str, None] = OrderedDict()

    def trials(self, task_id: str) -> tuple[Trial, ...]:
        """Returns the task's trials, oldest first.

        Args:
            task_id: The task's id.
        """
        return tuple(entry.with_closing_notes() for entry in self._by_task.get(task_id, ()))

    def reflections(self, task_id: str) -> tuple[str, ...]:
        """Returns the reflections that were written on the task before its latest finished trial.

        Args:
            task_id: The task's id.
        """
        trials = self._by_task.get(task_id)
        return trials[-1].trial.reflections if trials else ()

    @property
    def task_ids(self) -> tuple[str, ...]:
        """The tasks that have a trial, in the order in which they were begun."""
        return tuple(self._by_task)

    def __iter__(self) -> Iterator[Trial]:
        return (entry.with_closing_notes() for entry in self._log.entries)

    def __len__(self) -> int:
        return len(self._log.entries)

    # Users get this object too, so what only the loop may call is private.

    def _chain(self, task_id: str) -> Sequence[LoggedTrial]:
        return self._chains.get(task_id, ())

    def _add(self, entry: LoggedTrial) -> None:
        task_id = entry.trial.task_id
        if entry.trial.number == 1:
            self._begin_anew(task_id)
        self._log.entries.append(entry)
        self._by_task.setdefault(task_id, []).append(entry)
        self._chains.setdefault(task_id, []).append(entry)
        self._maybe_open.setdefault(task_id)

    def _begin_anew(self, task_id: str) -> None:
        self._chains.pop(task_id, None)
        self._maybe_open.pop(task_id, None)

    def _first_open(self, is_over: Callable[[str], bool]) -> str | None:
        """Returns the earliest task that is not over. One that is over stays so, and is not looked at again."""
        while self._maybe_open:
            task_id = next(iter(self._maybe_open))
            if not is_over(task_id):
                return task_id
            del self._maybe_open[task_id]
        return None
