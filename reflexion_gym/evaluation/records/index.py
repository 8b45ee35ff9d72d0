"""A run's trials, read once and reduced to a few numbers each, so that a large run fits in memory."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from reflexion_gym.core.errors import DataError
from reflexion_gym.core.rules import Rules
from reflexion_gym.core.trial_json import JsonObject
from reflexion_gym.core.usage import FREE, Usage, total_usage
from reflexion_gym.evaluation.records.calls import ModelCall
from reflexion_gym.evaluation.records.error_records import ErrorRecord
from reflexion_gym.evaluation.records.manifest import ERRORS, NOTES, TRIALS, UNJUDGED, Manifest
from reflexion_gym.evaluation.records.migrations import LineUpgrader
from reflexion_gym.evaluation.records.trials import Job, RunNote, RunTrial, arms_usage, cost_of
from reflexion_gym.plumbing.files.journal import read_journal, read_line
from reflexion_gym.replies.mentions import answer_in_memory

_LONGEST_ITEM = 200


class Entry(NamedTuple):
    """The few numbers of one trial that figures need, and its place in `trials.jsonl`, which has the rest."""

    offset: int
    offset_before: int | None  # of the trial before it on the same task
    passed: bool
    success: bool
    score: float
    verdict_score: float | None
    ballot: int | None
    end_reason: str
    usage: Usage | None
    imported_cost: float | None  # which a source may give without the tokens
    env_usage: Usage | None
    known_tokens: int  # of the roles whose usage is known, as they count towards `tokens_per_task`
    closing_tokens: int  # of the notes that were written on it for later tasks
    used_reflector: bool
    seconds: float
    opening: int  # a hash, to notice a retry of another task
    actions: int  # a hash, to notice trials that repeat each other
    answer: int | None  # a hash, to notice a retry that gives a failed answer again
    steps: int
    empty_actions: int
    not_understood: int
    cut_off: int
    dropped_calls: int
    kept_steps: int
    replay_differed: bool
    branch_steps: int
    other_cut_off: int  # replies to the reflector, the evaluator or the env
    may_have_copied: bool  # whether it succeeded with an answer that stands in its memory


# One arm's trials on one job, in order.
Chain = Sequence[Entry]
# Stands in for an attempt that failed without leaving a trial. It fits into no budget of tokens.
FAILED_ATTEMPT = Entry._make([0] * len(Entry._fields))._replace(
    passed=False, success=False, end_reason="gave-up", verdict_score=None, ballot=None, known_tokens=sys.maxsize
)


class RecalledItem(NamedTuple):
    """The beginning of an item of memory, how many trials were shown it, and how many of those succeeded."""

    text: str
    trials: int
    solved: int


class _NoteLine(NamedTuple):
    """Where `notes.jsonl` has a note."""

    offset: int
    strategy: str
    is_closing: bool


class Index:
    """The entries of a run's trials, by arm and job. It reads whole trials, notes and errors from disk when asked."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.path = folder.resolve() / TRIALS
        self.manifest = manifest
        self.entries: list[Entry] = []
        self.chains: dict[str, dict[Job, list[Entry]]] = defaultdict(dict)
        self.recalled: dict[str, dict[int, RecalledItem]] = defaultdict(dict)  # by arm, and a hash of the text
        self.arms_with_notes: set[str] = set()
        self.unread_replies: dict[str, dict[tuple[int, str], str]] = defaultdict(dict)  # by arm, trial and strategy
        self._notes_path = self.path.with_name(NOTES)
        self._notes: dict[int, list[_NoteLine]] = {}  # by the offset of their trial
        self._upgrader = LineUpgrader(manifest)
        for offset, trial in read_journal(self.path, self._trial_of):
            if trial.arm not in manifest.arms or trial.number != len(self.chain(trial.arm, trial.job)) + 1:
                raise DataError(
                    f"{self.path} has trial {trial.number} of {trial.task_id} (arm {trial.arm}, repeat "
                    f"{trial.repeat}) out of sequence. Restore the file, or delete that task's lines and resume."
                )
            self.add(offset, trial)
        for offset, note in read_journal(self._notes_path, self._upgrader.note):
            self.add_note(offset, note)

    def add(self, offset: int, trial: RunTrial) -> Chain:
        """Adds a trial that stands at that offset, and returns its chain."""
        chain = self.chains[trial.arm].setdefault(Job(sys.intern(trial.task_id), trial.repeat), [])
        entry = Entry(
            offset=offset,
            offset_before=chain[-1].offset if chain else None,
            passed=trial.passed,
            success=bool(trial.success),
            score=float(bool(trial.success)) if trial.score is None else round(trial.score, 9),
            verdict_score=trial.verdict.score if trial.verdict else None,
            ballot=_ballot(trial),
            end_reason=sys.intern(trial.end_reason),
            usage=total_usage(arms_usage(trial).values()),
            imported_cost=cost_of(trial) if self.manifest.imported else None,
            env_usage=trial.usage.get("env", FREE),
            known_tokens=trial.known_tokens,
            closing_tokens=0,
            used_reflector=trial.usage.get("reflector", FREE) != FREE,
            seconds=trial.seconds,
            opening=hash(trial.observation),
            actions=hash(tuple((step.action, step.diff) for step in trial.steps)),
            answer=_answer(trial),
            steps=len(trial.steps),
            empty_actions=sum(not step.action.strip() and not step.cut_off for step in trial.steps),
            not_understood=sum(step.understood is False and not step.cut_off for step in trial.steps),
            cut_off=sum(step.cut_off for step in trial.steps),
            dropped_calls=sum(step.dropped_calls for step in trial.steps),
            kept_steps=trial.kept_steps,
            replay_differed=trial.replay_differed,
            branch_steps=sum(len(branch.steps) for branch in trial.branches),
            other_cut_off=sum(call.cut_off and call.role != "agent" for call in trial.calls or ()),
            may_have_copied=bool(trial.success and answer_in_memory(trial)),
        )
        chain.append(entry)
        self.entries.append(entry)
        recalled = self.recalled[trial.arm]
        for text in {item.text for recall in trial.recalls for item in recall.items}:
            shown, trials, solved = recalled.get(hash(text), (text.strip()[:_LONGEST_ITEM], 0, 0))
            recalled[hash(text)] = RecalledItem(shown, trials + 1, solved + entry.success)
        return chain

    def add_note(self, offset: int, record: RunNote) -> None:
        """Adds a note. A closing note's cost is added to its trial. Any other's is in the retry's usage already."""
        chain = self.chains[record.arm].get(record.job, [])
        if not 0 < record.number <= len(chain):  # A run under way may have added both since we read its trials.
            return
        entry = chain[record.number - 1]
        self.arms_with_notes.add(record.arm)
        if record.note.unread_reply is not None:
            self.unread_replies[record.arm][entry.offset, record.note.strategy] = record.note.unread_reply[:200]
        line = _NoteLine(offset, sys.intern(record.note.strategy), record.note.is_closing)
        self._notes.setdefault(entry.offset, []).append(line)
        entry = entry._replace(other_cut_off=entry.other_cut_off + sum(call.cut_off for call in record.calls))
        if record.note.is_closing:
            entry = entry._replace(
                usage=total_usage([entry.usage, record.usage]),
                closing_tokens=entry.closing_tokens + (record.usage.total_tokens if record.usage else 0),
                seconds=entry.seconds + record.seconds,
            )
        chain[record.number - 1] = entry

    def chain(self, arm: str, job: Job) -> Chain:
        return self.chains[arm].get(job, ())

    def read(self, entry: Entry) -> RunTrial:
        """Returns the whole trial, with its notes."""
        return self.with_notes(entry, self.read_without_notes(entry))

    def read_without_notes(self, entry: Entry) -> RunTrial:
        """Returns only what `trials.jsonl` holds of the trial."""
        return self._trial_of(read_line(self.path, entry.offset))

    def read_unjudged(self) -> list[RunTrial]:
        """Returns the attempts that still wait for a verdict."""
        attempts = (trial for _, trial in read_journal(self.path.with_name(UNJUDGED), self._trial_of))
        return [trial for trial in attempts if trial.number > len(self.chain(trial.arm, trial.job))]

    def read_notes(self) -> Iterator[RunNote]:
        return (note for _, note in read_journal(self._notes_path, self._upgrader.note))

    def read_errors(self) -> Iterator[ErrorRecord]:
        return (error for _, error in read_journal(self.path.with_name(ERRORS), self._upgrader.error))

    def _trial_of(self, row: JsonObject) -> RunTrial:
        return self._upgrader.trial(row, self._trial_before)

    def _trial_before(self, trial: RunTrial) -> RunTrial | None:
        chain = self.chain(trial.arm, trial.job)
        if not 1 < trial.number <= len(chain) + 1:
            return None
        # Only its steps and its verdict are wanted, so its own predecessor is not read.
        return self._upgrader.trial(read_line(self.path, chain[trial.number - 2].offset), lambda _: None)

    def with_notes(self, entry: Entry, trial: RunTrial) -> RunTrial:
        """Returns the trial with its closing notes, and with their calls and those of the notes written for it."""
        read = self.notes_on(entry.offset_before, closing=False)
        closing = self.notes_on(entry.offset, closing=True)
        if not read and not closing:
            return trial
        calls = (*_calls_of(read), *(trial.calls or ()), *_calls_of(closing))
        if not closing:
            return replace(trial, calls=calls)
        usage = {**trial.usage, "notes": total_usage(record.usage for record in closing.values())}
        texts = {strategy: record.note.text for strategy, record in closing.items()}
        return replace(trial, closing_notes=texts, usage=usage, calls=calls)

    def notes_on(self, trial_offset: int | None, *, closing: bool) -> dict[str, RunNote]:
        """Returns, by strategy, the trial's closing notes or its others. Of a strategy's notes, the last counts."""
        lines = self._notes.get(trial_offset, ()) if trial_offset is not None else ()
        latest = {line.strategy: line for line in lines}
        return {
            strategy: self._upgrader.note(read_line(self._notes_path, line.offset))
            for strategy, line in latest.items()
            if line.is_closing == closing
        }


def _calls_of(notes: Mapping[str, RunNote]) -> list[ModelCall]:
    return [call for record in notes.values() for call in record.calls]


def task_score(rules: Rules, chain: Chain) -> float:
    """Returns the score of the trial that counts. With an oracle any trial counts, so that is the highest."""
    if not (counted := rules.counted(chain)):
        return 0
    return max(entry.score for entry in counted) if rules.oracle else float(rules.deciding(counted).score)


def opens_differently(chain: Chain) -> bool:
    """Returns whether a retry had another opening than the first trial."""
    return any(entry.opening != chain[0].opening for entry in chain)


def _ballot(trial: RunTrial) -> int | None:
    """Returns the trial's vote. Answers that differ only in case, spacing or a final full stop are one answer."""
    if not trial.answer.strip() or trial.steps[-1].understood is False:
        return None
    return hash(" ".join(trial.answer.casefold().split()).replace(".]", "]").removesuffix("."))


def _answer(trial: RunTrial) -> int | None:
    """Returns a hash of what the trial handed in: its diff, its one or final answer, or else all its commands."""
    if not trial.steps:
        return None
    if trial.steps[-1].diff:
        return hash(trial.steps[-1].diff)
    if len(trial.steps) == 1 or trial.answer.lower().startswith("finish["):
        return _ballot(trial)
    return hash(tuple(step.command for step in trial.steps))
