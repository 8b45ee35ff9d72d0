"""The episodic memory of a Reflexion agent."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator

from reflexion_gym.core.errors import ConfigError
from reflexion_gym.core.trial import Trial


class EpisodicMemory:
    """Judged trials by task. Iterating gives every trial, task by task."""

    def __init__(self, history: Iterable[Trial] = ()) -> None:
        self._trials: dict[str, tuple[Trial, ...]] = {}
        self._maybe_open: OrderedDict[str, None] = OrderedDict()
        for trial in history:
            self._add(trial)

    def trials(self, task_id: str) -> tuple[Trial, ...]:
        return self._trials.get(task_id, ())

    def reflections(self, task_id: str) -> tuple[str, ...]:
        """All that were written for the task before its latest finished trial."""
        trials = self.trials(task_id)
        return trials[-1].reflections if trials else ()

    @property
    def task_ids(self) -> tuple[str, ...]:
        return tuple(self._trials)

    def __iter__(self) -> Iterator[Trial]:
        return (trial for trials in self._trials.values() for trial in trials)

    def __len__(self) -> int:
        return sum(map(len, self._trials.values()))

    def _add(self, trial: Trial) -> None:
        if not isinstance(trial, Trial) or trial.verdict is None:
            raise ConfigError(f"history must hold Trial objects that have a verdict, not {trial!r:.80}.")
        earlier = self.trials(trial.task_id)
        if trial.number != len(earlier) + 1:
            raise ConfigError(
                f"history has trial {trial.number} of {trial.task_id!r} where trial {len(earlier) + 1} belongs. "
                "Give each task's trials once and in order, from one arm and one repeat."
            )
        self._trials[trial.task_id] = (*earlier, trial)
        self._maybe_open.setdefault(trial.task_id)

    def _amend(self, old: Trial, new: Trial) -> None:
        if old.task_id in self._trials:
            self._trials[old.task_id] = tuple(new if trial is old else trial for trial in self._trials[old.task_id])

    def _forget(self, task_id: str) -> None:
        self._trials.pop(task_id, None)
        self._maybe_open.pop(task_id, None)

    def _first_open(self, is_over: Callable[[str], bool]) -> str | None:
        """The earliest task that is not over. One that is over stays so, and is not looked at again."""
        while (task_id := next(iter(self._maybe_open), None)) is not None and is_over(task_id):
            del self._maybe_open[task_id]
        return task_id

    def _copy(self) -> EpisodicMemory:
        twin = EpisodicMemory()
        twin._trials, twin._maybe_open = self._trials.copy(), self._maybe_open.copy()
        return twin
