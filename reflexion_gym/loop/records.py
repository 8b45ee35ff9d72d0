"""`Records`: the trials that a loop knows, by task and in the order in which they ended, with their notes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Protocol

from reflexion_gym.core.memory import EpisodicMemory
from reflexion_gym.core.trial import Trial
from reflexion_gym.strategies.past import NotedTrial, Stretch, TrialLog


class Keeper(Protocol):
    """What outlasts the process."""

    @property
    def chains(self) -> Sequence[Sequence[NotedTrial]]:
        """Those to go on with, at most one for a task."""

    def add_trial(self, trial: Trial, previous: NotedTrial | None) -> NotedTrial: ...

    def add_note(self, subject: NotedTrial, strategy: str, note: str) -> str:
        """Gives the note that was stored first."""


class Records:
    def __init__(
        self, history: Iterable[Trial], earlier: Stretch | None, keeper: Keeper | None, *, keeps_log: bool
    ) -> None:
        self._given, self._keeper, self._keeps_log = tuple(history), keeper, keeps_log
        self._earlier = [] if earlier is None else [earlier]
        self._kept = {chain[0].trial.task_id: chain for chain in (keeper.chains if keeper else ())}
        self._start = EpisodicMemory([*self._given, *(noted.trial for each in self._kept.values() for noted in each)])
        self.rewind()

    def rewind(self) -> None:
        """Forgets all but what was given or loaded."""
        self.memory, self._log = self._start._copy(), TrialLog()
        self._latest = {task_id: chain[-1] for task_id, chain in self._kept.items()}
        for trial in self._given if self._keeps_log else ():
            self._link(NotedTrial(trial), self._latest.get(trial.task_id))

    def start_over(self) -> None:
        """Every task begins a new chain, unless `history` gave it one. Memory across tasks goes on."""
        self.memory, self._latest = EpisodicMemory() if self._keeper else self._start._copy(), {}

    def forget(self, task_id: str) -> None:
        self.memory._forget(task_id)
        self._latest.pop(task_id, None)

    def since_rewind(self, task_id: str) -> Sequence[Trial]:
        return self.memory.trials(task_id)[len(self._start.trials(task_id)) :]

    def add(self, trial: Trial) -> None:
        previous = self.latest(trial.task_id)
        noted = self._keeper.add_trial(trial, previous) if self._keeper else NotedTrial(trial)
        self.memory._add(trial)
        self._link(noted, previous)

    def add_note(self, subject: NotedTrial, strategy: str, note: str, *, is_closing: bool) -> None:
        subject.notes.setdefault(strategy, self._keeper.add_note(subject, strategy, note) if self._keeper else note)
        if is_closing and not self._keeper:  # So that `memory` serves as another wrapper's `history`.
            old = subject.trial
            subject.trial = replace(old, closing_notes={**old.closing_notes, strategy: subject.notes[strategy]})
            self.memory._amend(old, subject.trial)

    def latest(self, task_id: str) -> NotedTrial | None:
        if not (trials := self.memory.trials(task_id)):
            return None
        if task_id not in self._latest or self._latest[task_id].trial is not trials[-1]:
            self._latest[task_id] = NotedTrial(trials[-1])
        return self._latest[task_id]

    def of_task(self, task_id: str) -> Stretch:
        log = TrialLog()
        log.add_chain(self.memory.trials(task_id))
        if latest := self.latest(task_id):
            log.trials[-1] = latest
        return log.so_far()

    def of_run(self) -> list[Stretch]:
        return [*self._earlier, self._log.so_far()]

    def lacking_notes(self, strategy: str) -> Iterator[tuple[NotedTrial, list[Stretch]]]:
        """Each such trial of the run, with those before it."""
        stretches = self.of_run()
        for number, (log, end) in enumerate(stretches):
            for position in log.lacking_notes(strategy, end):
                yield log.trials[position], [*stretches[:number], Stretch(log, position)]

    def _link(self, noted: NotedTrial, previous: NotedTrial | None) -> None:
        if previous:
            previous.take_notes_from(noted.trial)
        self._latest[noted.trial.task_id] = noted
        if self._keeps_log:
            self._log.trials.append(noted)
