"""`TrialLoop`: the one place that begins, judges and records trials."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from reflexion_gym.core.errors import ConfigError, require_count
from reflexion_gym.core.memory import EpisodicMemory
from reflexion_gym.core.roles import Info, LessonSource
from reflexion_gym.core.trial import Recall, Trial, Verdict, blinded
from reflexion_gym.loop.episode import Episode
from reflexion_gym.loop.role import Role
from reflexion_gym.loop.rules import UNJUDGED_ENDS, Rules
from reflexion_gym.strategies.reflexion import listed_notes
from reflexion_gym.strategies.strategy import Past, Strategy, writes_notes
from reflexion_gym.text.transcript import format_feedback

_NEW_ATTEMPT = "A new attempt begins now, from the start."


class DueNote(NamedTuple):
    task_id: str
    strategy: str
    write: Callable[[], str]


class TrialLoop:
    """A driver opens a task in its env, and then calls, for each trial until `is_over`:

        episode = loop.begin(task_id, observation, info, context)
        episode.record(...)                                          # for each step
        loop.record(loop.judge(episode.finished(...)))

    `begin` writes the notes that are due, and `judge` asks the evaluator. A driver that must await, count or
    parallelise those calls makes them itself, through `notes_due` and `keep_note`, or `to_judge` and `with_verdict`.
    A call that raises changes nothing, so it can be made again.
    """

    def __init__(
        self,
        strategies: Sequence[Strategy],
        rules: Rules,
        *,
        evaluator: Role,
        reflector: Role | None,
        window: int,
        lessons: LessonSource | None = None,
        history: Iterable[Trial] = (),
    ) -> None:
        window = require_count("window", window)
        self._strategies = [_bound(strategy, reflector, window) for strategy in strategies]
        self._rules, self._evaluator, self._lessons = rules, evaluator, lessons
        self._history = EpisodicMemory(history)
        self.rewind()

    def rewind(self) -> None:
        """Forgets all but the history."""
        self.memory = self._history._copy()
        self._unread: dict[str, dict[str, str]] = {}  # Paid for and not yet part of a trial, by task and strategy.

    def forget(self, task_id: str) -> None:
        self.memory._forget(task_id)
        self._unread.pop(task_id, None)

    def is_over(self, task_id: str) -> bool:
        return self._rules.is_over(self.memory.trials(task_id))

    def retry_would_be_lost(self, task_id: str) -> bool:
        """Whether `rewind` would forget a failure that is due for a retry."""
        new = self.memory.trials(task_id)[len(self._history.trials(task_id)) :]
        return bool(new) and not self.is_over(task_id) and new[-1].end_reason != "abandoned"

    def notes_due(self, task_id: str) -> list[DueNote]:
        """Those that the task's next trial will read, so that no note is paid for and never read."""
        if not self.memory.trials(task_id) or self.is_over(task_id):
            return []
        due = []
        for strategy in filter(writes_notes, self._strategies):
            if strategy.name not in self._unread.get(task_id, ()):
                *past, trial = self._past(task_id, strategy)
                due.append(DueNote(task_id, strategy.name, functools.partial(strategy.note, trial, Past(past))))
        return due

    def keep_note(self, due: DueNote, note: object) -> None:
        if not isinstance(note, str):
            raise ConfigError(f"A reflector must return a str, not {type(note).__name__}.")
        self._unread.setdefault(due.task_id, {}).setdefault(due.strategy, str(note))

    def write_notes(self, task_id: str) -> None:
        for due in self.notes_due(task_id):
            self.keep_note(due, due.write())

    def begin(
        self, task_id: str, observation: str, info: Info, context: Mapping[str, Any], given: Sequence[str] | None = None
    ) -> Episode:
        """`given` are the caller's own reflections, which take the place of the strategies that write notes."""
        if not isinstance(observation, str):
            raise ConfigError(f"Reflexion needs str observations, not {type(observation).__name__}.")
        earlier = self.memory.reflections(task_id)
        if given is None:
            self.write_notes(task_id)
            strategies, notes = self._strategies, self._unread.get(task_id, {})
            new = [notes[each.name] for each in strategies if each.notes_are_reflections and each.name in notes]
        else:
            strategies, notes = [each for each in self._strategies if not writes_notes(each)], {}
            new = [note for note in given if note not in earlier]
        number = len(self.memory.trials(task_id)) + 1
        lessons = tuple(map(str, self._lessons.recall(observation) or ())) if self._lessons is not None else ()
        instructions = str(info.get("instructions", ""))
        opening = Trial(task_id, number, instructions, observation, context, (*earlier, *new), lessons=lessons)
        recalls = [
            Recall(each.name, notes.get(each.name, ""), each.recall(opening, self._past(task_id, each)))
            for each in strategies
        ]
        recalls = [recall for recall in recalls if recall.note or recall.memory]
        memory = memory_text(lessons, [*(recall.memory for recall in recalls), listed_notes(given or ())])
        return Episode(replace(opening, memory=memory, recalls=tuple(recalls)))

    def to_judge(self, trial: Trial) -> Trial:
        return self._as_roles_see(trial)

    def judge(self, trial: Trial) -> Trial:
        if trial.end_reason in UNJUDGED_ENDS:
            return with_verdict(trial, Verdict(False, 0.0, format_feedback(trial)))
        return with_verdict(trial, self._evaluator(self.to_judge(trial)))

    def record(self, judged: Trial) -> None:
        self.memory._add(judged)
        self._unread.pop(judged.task_id, None)

    def _as_roles_see(self, trial: Trial) -> Trial:
        return trial if self._evaluator.sees_truth else blinded(trial)

    def _past(self, task_id: str, strategy: Strategy) -> Past:
        """A note is stored with the trial that first read it, which is the one after the trial that it describes."""
        trials = self.memory.trials(task_id)
        nothing = Recall(strategy.name, "", "")
        own = [next((each for each in trial.recalls if each.strategy == strategy.name), nothing) for trial in trials]
        notes = [*(recall.note for recall in own[1:]), self._unread.get(task_id, {}).get(strategy.name, "")]
        return Past(
            replace(self._as_roles_see(trial), note=note, memory=recall.memory)
            for trial, note, recall in zip(trials, notes, own, strict=False)
        )


def with_verdict(trial: Trial, verdict: object) -> Trial:
    if not isinstance(verdict, Verdict):
        raise ConfigError(f"An evaluator must return a Verdict(passed, score, feedback), not {verdict!r:.80}.")
    score = None if verdict.score is None else float(verdict.score)
    return replace(trial, verdict=Verdict(bool(verdict.passed), score, str(verdict.feedback or "")))


def memory_text(lessons: Sequence[str], of_this_task: Iterable[str]) -> str:
    parts = [text for text in of_this_task if text]
    parts += [_NEW_ATTEMPT] if parts else []
    if lessons:
        parts.insert(0, "Lessons from other tasks:" + "".join(f"\n- {lesson}" for lesson in lessons))
    return "".join(f"{part}\n\n" for part in parts)


def _bound(strategy: Strategy, reflector: Role | None, window: int) -> Strategy:
    bound = copy.copy(strategy)
    bound.window = window
    if reflector is not None:
        bound.reflector, bound.model = reflector, reflector.own_model
    return bound
