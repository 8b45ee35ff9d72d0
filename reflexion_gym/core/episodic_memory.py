"""`EpisodicMemory`: the log of trials, seen task by task."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence

from reflexion_gym.core.log import LoggedTrial
from reflexion_gym.core.trial import Trial


class EpisodicMemory:
    """Judged trials by task. Iterating gives every trial, task by task."""

    def __init__(self) -> None:
        self._chains: dict[str, list[LoggedTrial]] = {}
        self._maybe_open: OrderedDict[str, None] = OrderedDict()

    def trials(self, task_id: str) -> tuple[Trial, ...]:
        """Returns the task's trials, oldest first.

        Args:
            task_id: The task's id.
        """
        return tuple(entry.with_closing_notes() for entry in self._chain(task_id))

    def reflections(self, task_id: str) -> tuple[str, ...]:
        """Returns the reflections that were written on the task before its latest finished trial.

        Args:
            task_id: The task's id.
        """
        chain = self._chain(task_id)
        return chain[-1].trial.reflections if chain else ()

    @property
    def task_ids(self) -> tuple[str, ...]:
        """The tasks that have a trial, in the order in which they were begun."""
        return tuple(self._chains)

    def __iter__(self) -> Iterator[Trial]:
        return (trial for task_id in self._chains for trial in self.trials(task_id))

    def __len__(self) -> int:
        return sum(map(len, self._chains.values()))

    # Users get this object too, so what only the loop may call is private.

    def _chain(self, task_id: str) -> Sequence[LoggedTrial]:
        return self._chains.get(task_id, ())

    def _add(self, entry: LoggedTrial) -> None:
        self._chains.setdefault(entry.trial.task_id, []).append(entry)
        self._maybe_open.setdefault(entry.trial.task_id)

    def _forget(self, task_id: str) -> None:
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
