"""`TrialLoop`: the one place that begins, judges and records trials."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from reflexion_gym.core.errors import ConfigError, require_count
from reflexion_gym.core.memory import EpisodicMemory
from reflexion_gym.core.roles import Info, LessonSource
from reflexion_gym.core.transcript import format_feedback
from reflexion_gym.core.trial import Recall, Trial, Verdict, blinded
from reflexion_gym.loop.episode import Episode
from reflexion_gym.loop.part import Part
from reflexion_gym.loop.records import Keeper, Records
from reflexion_gym.loop.role import Role
from reflexion_gym.loop.rules import UNJUDGED_ENDS, Rules
from reflexion_gym.strategies.past import NotedTrial, Past, Stretch
from reflexion_gym.strategies.reflexion import listed_notes
from reflexion_gym.strategies.strategy import Strategy

_NEW_ATTEMPT = "A new attempt begins now, from the start."


class DueNote(NamedTuple):
    subject: NotedTrial
    part: Part
    write: Callable[[], str]


class TrialLoop:
    """A driver opens a task in its env, and then calls, for each trial until `is_over`:

        episode = loop.begin(task_id, observation, info, context)
        episode.record(...)                                          # for each step
        loop.record(loop.judge(episode.finished(...)))

    `begin` writes the notes that are due, and `judge` asks the evaluator. A driver that must await, count or
    parallelise those calls makes them itself, through `notes_due` and `keep_note`, or `to_judge` and `with_verdict`.
    A call that raises changes nothing, so it can be made again.

    `earlier` are the trials of other tasks that a strategy with scope `run` sees before those of `history`.
    """

    def __init__(
        self,
        strategies: Sequence[Strategy],
        rules: Rules,
        *,
        evaluator: Role,
        reflector: Role | None,
        window: int,
        model: Any = None,
        lessons: LessonSource | None = None,
        history: Iterable[Trial] = (),
        earlier: Stretch | None = None,
        keeper: Keeper | None = None,
    ) -> None:
        window = require_count("window", window)
        self._parts = [Part(strategy, reflector, model, window) for strategy in strategies]
        self._rules, self._evaluator, self._lessons = rules, evaluator, lessons
        self.records = Records(history, earlier, keeper, keeps_log=any(part.spans_tasks for part in self._parts))

    @property
    def memory(self) -> EpisodicMemory:
        return self.records.memory

    def is_over(self, task_id: str) -> bool:
        return self._rules.is_over(self.memory.trials(task_id))

    def retry_would_be_lost(self, task_id: str) -> bool:
        """Whether a rewind would forget a failure that is due for a retry."""
        new = self.records.since_rewind(task_id)
        return bool(new) and not self.is_over(task_id) and new[-1].end_reason != "abandoned"

    def notes_due(self, task_id: str | None) -> list[DueNote]:
        """Those that the next trial of this task, or of a new one, will read. They must be written in this order."""
        latest = None if task_id is None or self.is_over(task_id) else self.records.latest(task_id)
        due = []
        for part in (part for part in self._parts if part.writes_notes):
            if part.spans_tasks:
                due += [self._due(part, *each) for each in self.records.lacking_notes(part.name)]
            elif latest and part.name not in latest.notes:
                log, end = self.records.of_task(latest.trial.task_id)
                due.append(self._due(part, latest, [Stretch(log, end - 1)]))
        return due

    def keep_note(self, due: DueNote, note: object) -> None:
        if not isinstance(note, str):
            raise ConfigError(f"A reflector must return a str, not {type(note).__name__}.")
        self.records.add_note(due.subject, due.part.name, str(note), is_closing=due.part.spans_tasks)

    def write_notes(self, task_id: str | None) -> None:
        for due in self.notes_due(task_id):
            self.keep_note(due, due.write())

    def begin(
        self, task_id: str, observation: str, info: Info, context: Mapping[str, Any], given: Sequence[str] | None = None
    ) -> Episode:
        """`given` are the caller's own reflections, which take the place of the parts with scope `task`."""
        if not isinstance(observation, str):
            raise ConfigError(f"Reflexion needs str observations, not {type(observation).__name__}.")
        self.write_notes(task_id if given is None else None)
        earlier, notes = self.memory.reflections(task_id), self._notes_on_latest(task_id)
        if given is None:
            new = [notes[part.name] for part in self._parts if part.reflects and part.name in notes]
        else:
            new = [note for note in given if note not in earlier]
        number = len(self.memory.trials(task_id)) + 1
        lessons = tuple(map(str, self._lessons.recall(observation) or ())) if self._lessons is not None else ()
        instructions = str(info.get("instructions", ""))
        opening = Trial(task_id, number, instructions, observation, context, (*earlier, *new), lessons=lessons)
        return Episode(self.with_memory(opening, given))

    def with_memory(self, opening: Trial, given: Sequence[str] | None = None) -> Trial:
        notes, recalls, is_retold = self._notes_on_latest(opening.task_id), [], bool(listed_notes(given or ()))
        for part in (part for part in self._parts if given is None or part.stays_beside_given_reflections):
            stretches = self.records.of_run() if part.spans_tasks else [self.records.of_task(opening.task_id)]
            recall = Recall(part.name, notes.get(part.name, ""), part.recall(opening, self._past(part, stretches)))
            is_retold |= bool(recall.memory) and not part.spans_tasks and opening.number > 1
            # Across tasks even an empty note is kept, or a resume would take it for one that is still due.
            if recall.note or recall.memory or (part.spans_tasks and part.name in notes):
                recalls.append(recall)
        lessons = "".join(f"\n- {lesson}" for lesson in opening.lessons)
        texts = [lessons and f"Lessons from other tasks:{lessons}", *(recall.memory for recall in recalls)]
        texts += [listed_notes(given or ()), _NEW_ATTEMPT * is_retold]
        return replace(opening, memory="".join(f"{text}\n\n" for text in texts if text), recalls=tuple(recalls))

    def to_judge(self, trial: Trial) -> Trial:
        return trial if self._evaluator.sees_truth else blinded(trial)

    def judge(self, trial: Trial) -> Trial:
        if trial.end_reason in UNJUDGED_ENDS:
            return with_verdict(trial, Verdict(False, 0.0, format_feedback(trial)))
        return with_verdict(trial, self._evaluator(self.to_judge(trial)))

    def record(self, judged: Trial) -> None:
        self.records.add(judged)

    def _notes_on_latest(self, task_id: str) -> Mapping[str, str]:
        latest = self.records.latest(task_id)
        return latest.notes if latest else {}

    def _past(self, part: Part, stretches: Sequence[Stretch]) -> Past:
        return Past(stretches, part.name, blind=not self._evaluator.sees_truth)

    def _due(self, part: Part, subject: NotedTrial, before: Sequence[Stretch]) -> DueNote:
        trial = subject.seen_by(part.name, blind=not self._evaluator.sees_truth)
        return DueNote(subject, part, functools.partial(part.note, trial, self._past(part, before)))


def with_verdict(trial: Trial, verdict: object) -> Trial:
    if not isinstance(verdict, Verdict):
        raise ConfigError(f"An evaluator must return a Verdict(passed, score, feedback), not {verdict!r:.80}.")
    score = None if verdict.score is None else float(verdict.score)
    return replace(trial, verdict=Verdict(bool(verdict.passed), score, str(verdict.feedback or "")))
