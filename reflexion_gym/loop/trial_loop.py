"""`TrialLoop`: the one place that begins, judges and records trials."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from reflexion_gym.core.episodic_memory import EpisodicMemory
from reflexion_gym.core.errors import ConfigError
from reflexion_gym.core.log import LoggedTrial, LogPrefix, Note, TrialLog, new_trial_id
from reflexion_gym.core.naming import time_now
from reflexion_gym.core.roles import Info
from reflexion_gym.core.rules import UNJUDGED_ENDS, Rules
from reflexion_gym.core.transcript import format_feedback
from reflexion_gym.core.trial import Recall, Trial, Verdict, blinded, changed
from reflexion_gym.loop.bound_strategy import BoundStrategy
from reflexion_gym.loop.episode import FROM_THE_START, Episode
from reflexion_gym.loop.frozen_memory import EpisodeWithSkill, told_by
from reflexion_gym.loop.role import Role
from reflexion_gym.loop.trial_history import TrialHistory
from reflexion_gym.strategies.briefing import SKILL_TEXT
from reflexion_gym.strategies.past import Past
from reflexion_gym.strategies.skills.skill import Skill, combined, sources_of
from reflexion_gym.strategies.strategy import Strategy

# Gives the id for a task's trial of that number.
TrialNamer = Callable[[str, int], str]


class GivenReflections(NamedTuple):
    """Reflections that the driver's caller wrote, and the strategy that shows them."""

    texts: Sequence[str]
    shown_by: Strategy


class DueNote(NamedTuple):
    """A note that a strategy has yet to write: on `trial`, which is `subject` as that strategy sees it."""

    subject: LoggedTrial
    strategy: BoundStrategy
    trial: Trial
    past: Past

    def write(self) -> Note:
        return self.strategy.note(self.trial, self.past)

    def as_it_is_kept(self, note: Note) -> Note:
        return note._replace(text=str(note.text), is_closing=self.strategy.spans_tasks)

    def written(self) -> Note:
        return self.as_it_is_kept(self.write())


class TrialLoop:
    """The Reflexion loop, without an env and without an agent. `build_loop` makes one.

    A driver opens a task in its env, and then calls, for each trial until `is_over`:

        episode = loop.begin(task_id, observation, info, context)
        episode.record(...)                                          # for each step
        loop.record(loop.judge(episode.finished(...)))

    `begin` writes the notes that are due. A driver that must count those calls makes them itself beforehand, through
    `notes_due` and `keep_note`. A call that raises changes nothing, so it can be made again.
    """

    def __init__(
        self,
        strategies: Sequence[BoundStrategy],
        evaluator: Role,
        rules: Rules,
        history: TrialHistory,
        name_trial: TrialNamer | None,
        model: Any,
    ) -> None:
        self._model = model
        self._strategies = strategies
        self._rules = rules
        self._name_trial = name_trial
        self.evaluator = evaluator
        self.history = history

    @property
    def memory(self) -> EpisodicMemory:
        return self.history.memory

    def is_over(self, task_id: str) -> bool:
        """Returns whether the task has passed, or has used up its trials or tokens."""
        return self._rules.is_over([entry.trial for entry in self.history.chain(task_id)])

    def notes_due(self, task_id: str | None) -> list[DueNote]:
        """Returns the notes that the next trial of this task, or of a new one, will read. Write them in this order."""
        is_retry = task_id is not None and not self.is_over(task_id)
        chain = self.history.chain(task_id) if task_id is not None and is_retry else ()
        due = []
        for strategy in self._strategies:
            if not strategy.writes_notes:
                continue
            if strategy.spans_tasks:
                for subject, before in self.history.lacking_notes(strategy.name):
                    due.append(self._due_note(strategy, subject, before))
            elif chain and strategy.name not in chain[-1].notes:
                due.append(self._due_note(strategy, chain[-1], [TrialLog(chain[:-1]).so_far()]))
        return due

    def keep_note(self, due: DueNote, note: Note) -> None:
        due.subject.add_note(due.as_it_is_kept(note))

    def write_notes(self, task_id: str | None) -> None:
        """Writes and keeps the notes that are due."""
        store = self.history.store
        for due in self.notes_due(task_id):
            note = due.written()
            if store:
                store.add_note(note)
            due.subject.add_note(note)
        if store:
            store.prepare_recall(self._strategies, self._model, blind=not self.evaluator.sees_truth)

    def begin(
        self,
        task_id: str,
        observation: str,
        info: Info,
        context: Mapping[str, Any],
        given: GivenReflections | None = None,
    ) -> Episode:
        """Returns the task's next trial, with its memory.

        `given` are the caller's own reflections. They take the place of the strategies that write notes on this task.
        """
        if not isinstance(observation, str):
            raise ConfigError(f"Reflexion needs str observations, not {type(observation).__name__}.")
        started = time_now()
        self.write_notes(task_id if given is None else None)
        parent = self.history.latest(task_id)
        notes = parent.notes if parent else {}
        number = parent.trial.number + 1 if parent else 1
        reflections = parent.trial.reflections if parent else ()
        if given is None:
            strategies = list(self._strategies)
            own_notes = (notes[strategy.name] for strategy in strategies if strategy.name in notes)
            reflections += tuple(note.text for note in own_notes if note.is_reflection)
        else:
            strategies = [each for each in self._strategies if each.spans_tasks or not each.writes_notes]
            strategies.append(BoundStrategy(given.shown_by, None, None, len(given.texts)))
            reflections += tuple(text for text in given.texts if text not in reflections)
        opening = Trial(
            task_id,
            number,
            str(info.get("instructions", "")),
            observation,
            context,
            reflections,
            id=self._name_trial(task_id, number) if self._name_trial else new_trial_id(),
            parent=parent.trial.id if parent else None,
            started=started,
        )
        opening = self._with_memory(opening, strategies, notes)
        keep = min((recall.keep_steps for recall in opening.recalls if recall.keep_steps), default=0)
        to_keep = parent.trial.steps[:-1][:keep] if parent else ()
        frozen = [strategy.frozen for strategy in strategies if strategy.frozen is not None]
        return EpisodeWithSkill(opening, to_keep, frozen=frozen) if frozen else Episode(opening, to_keep)

    def as_roles_see_it(self, trial: Trial) -> Trial:
        """Returns the trial blinded, unless the evaluator is the ground truth."""
        return trial if self.evaluator.sees_truth else blinded(trial)

    def with_its_skill(self, trial: Trial) -> Trial:
        """Returns the trial for the writer of a note, who must know the skill: a wrong rule can be the very cause."""
        frozen = [strategy.frozen for strategy in self._strategies if strategy.frozen is not None]
        skill = "\n\n".join(text for _, text in told_by(frozen, trial))
        return replace(trial, context={**trial.context, SKILL_TEXT: skill}) if skill else trial

    def judge(self, trial: Trial) -> Trial:
        """Returns the trial with its verdict. One that ended without an answer fails, and no evaluator is asked."""
        if trial.end_reason in UNJUDGED_ENDS:
            return changed(trial, verdict=verdict_without_an_answer(trial))
        return changed(trial, verdict=_as_verdict(self.evaluator(self.as_roles_see_it(trial))))

    def record(self, judged: Trial) -> Trial:
        """Adds the trial to the history, and returns it as it is kept."""
        return self.history.add(judged)

    def freeze(self) -> Skill:
        """Returns as one skill what the strategies would tell a new task, from the notes that have been written."""
        lasting = [strategy for strategy in self._strategies if strategy.scope != "task"]
        skills = [strategy.freeze(self._past(strategy, "", self._in_scope(strategy, ""))) for strategy in lasting]
        trials = (entry.trial for log, end in self.history.across_tasks() for entry in log.entries[:end])
        return combined(skills, sources_of(trials))

    def _with_memory(self, opening: Trial, strategies: Sequence[BoundStrategy], notes: Mapping[str, Note]) -> Trial:
        texts: list[str] = []
        recalls: list[Recall] = []
        tells_of_this_task = False
        for strategy in strategies:
            note = notes.get(strategy.name)
            past = self._past(strategy, opening.task_id, self._in_scope(strategy, opening.task_id))
            recall = strategy.recall(opening, past, note.text if note else "")
            texts.append(recall.memory)
            if recall.memory and strategy.scope == "task":
                tells_of_this_task = True
            # Across tasks even an empty note is shown, or `history=` would take it for one that is still due.
            if recall.note or recall.memory or recall.keep_steps or (note and strategy.spans_tasks):
                recalls.append(recall)
        if tells_of_this_task and (opening.number > 1 or opening.reflections):
            texts.append(FROM_THE_START)
        memory = "".join(f"{text}\n\n" for text in texts if text)
        return changed(opening, memory=memory, recalls=tuple(recalls)) if memory or recalls else opening

    def _in_scope(self, strategy: BoundStrategy, task_id: str) -> list[LogPrefix]:
        if strategy.spans_tasks:
            return self.history.across_tasks()
        return [TrialLog(self.history.chain(task_id)).so_far()] if strategy.scope == "task" else []

    def _past(self, strategy: BoundStrategy, task_id: str, prefixes: Sequence[LogPrefix]) -> Past:
        if self.history.store and strategy.spans_tasks:
            return self.history.store.past(strategy, blind=not self.evaluator.sees_truth)
        stream = self.history.stream if strategy.spans_tasks else self.history.stream_of_task(task_id)
        return Past(prefixes, strategy.name, blind=not self.evaluator.sees_truth, stream=stream)

    def _due_note(self, strategy: BoundStrategy, subject: LoggedTrial, before: Sequence[LogPrefix]) -> DueNote:
        trial = self.with_its_skill(subject.seen_by(strategy.name, blind=not self.evaluator.sees_truth))
        return DueNote(subject, strategy, trial, self._past(strategy, trial.task_id, before))


def verdict_without_an_answer(trial: Trial) -> Verdict:
    return Verdict(False, 0.0, format_feedback(changed(trial, verdict=None)))


def _as_verdict(answer: object) -> Verdict:
    if isinstance(answer, bool | np.bool_):
        return Verdict(bool(answer))
    if not isinstance(answer, Verdict):
        raise ConfigError(f"An evaluator must return a bool or a Verdict(passed, score, feedback), not {answer!r:.80}.")
    score = None if answer.score is None else float(answer.score)
    return Verdict(bool(answer.passed), score, str(answer.feedback or ""))
