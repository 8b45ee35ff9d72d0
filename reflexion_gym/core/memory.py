"""The episodic memory of a Reflexion agent."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from reflexion_gym.core.errors import ConfigError
from reflexion_gym.core.trial import Trial


class EpisodicMemory:
    """Judged trials by task. Iterating gives every trial, task by task."""

    def __init__(self, history: Iterable[Trial] = ()) -> None:
        self._trials: dict[str, tuple[Trial, ...]] = {}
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

    def _forget(self, task_id: str) -> None:
        self._trials.pop(task_id, None)
