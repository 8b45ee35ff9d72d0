"""`StoredPast`: a strategy's past, read from the database as far as it is asked for."""

from __future__ import annotations

import functools
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from reflexion_gym.core.errors import require_count
from reflexion_gym.core.log import LoggedTrial, Note, TrialLog
from reflexion_gym.core.naming import text_hash
from reflexion_gym.core.transcript import shortened
from reflexion_gym.core.trial import Trial, Verdict, changed
from reflexion_gym.loop.bound_strategy import BoundStrategy
from reflexion_gym.memory import folds, terms
from reflexion_gym.memory.database import Database
from reflexion_gym.memory.folds import Folded
from reflexion_gym.memory.rows import Namespace, trial_in
from reflexion_gym.memory.schema import ALL_READ, APPROVED, EVERYONE, NOBODY_READS, OFF, WITHOUT_NOTES
from reflexion_gym.memory.users import THE_ONE_USER
from reflexion_gym.strategies.past import Past

T = TypeVar("T")

_COLUMNS = """e.place, e.audience, e.note, e.is_reflection,
    t.number, t.owner, t.readers, t.twin, t.passed, t.body, t.verdict, t.recalls"""
_VISIBLE = "e.strategy = :strategy AND e.retired_by IS NULL AND e.place <= :end"
_FIRST_PAGE, _LARGEST_PAGE = 8, 1000
_COMPARED = 24  # of the best candidates of each outcome, whose whole openings are compared with the text
_MOST_PAGES = 4  # of so many candidates, which are read if `where` turns them down
_MOST_OF_ONE_TASK = 50  # trials of each audience, for a strategy with scope `task`
_WORTH_SAVING = 8  # trials that a fold had to read


def entries_of(strategy: BoundStrategy) -> str:
    """Returns the name under which the strategy's entries are filed."""
    return strategy.name if strategy.writes_notes else WITHOUT_NOTES


def stream_of(database: Database, namespace: Namespace, reader: str, task: str = "") -> str:
    """Returns the `past.stream` of a namespace, or of one of its tasks. Users share one only without review."""
    if namespace.review != OFF and reader != THE_ONE_USER:
        return text_hash(f"{database.id}/{namespace.id}/{task}/{reader}")
    return (not task and namespace.stream) or text_hash(f"{database.id}/{namespace.id}/{task}")


class StoredPast(Past):
    """What one `reader` may see of a namespace: the entries that everyone may, and then the reader's own.

    Each part is in the order in which its entries came to it. With scope `task` they are the latest of the same task's
    text. `read` collects the ids of the trials that it handed out.
    """

    def __init__(
        self,
        database: Database,
        namespace: Namespace,
        strategy: BoundStrategy,
        task: str,
        reader: str,
        *,
        blind: bool = True,
    ) -> None:
        own_task = text_hash(task) if strategy.scope == "task" else ""
        super().__init__([], strategy.name, blind, stream_of(database, namespace, reader, own_task))
        self.read: set[str] = set()
        self._database = database
        self._namespace = namespace
        self._reader = reader
        self._is_one_task = bool(own_task)
        end = 0 if strategy.scope == "none" else namespace.counter
        self._values = {"namespace": namespace.id, "strategy": entries_of(strategy), "task": own_task, "end": end}

    def similar(
        self, text: str, count: int = 3, *, where: Callable[[Trial], object] | None = None, by: Any = None
    ) -> Any:
        count, text = require_count("count", count, 0), shortened(text, terms.MOST_CHARACTERS)
        wanted: dict[object, tuple[int, Trial]] = {}
        pages = self._likely_rows(text, max(_COMPARED, count)) if by is None else [list(self._rows(backwards=True))]
        for page in pages:
            for row in page:
                key, trial = (row.twin, row.passed, row.note), self._seen(row)
                if where is None or where(trial):
                    wanted.setdefault(key, (row.number, trial))  # So a copy takes no place.
            if len(wanted) >= count:
                break
        trials = {trial.id: trial for _, trial in sorted(wanted.values(), key=lambda each: each[0])}
        openings = [
            LoggedTrial(Trial("", 1, "", shortened(trial.observation, terms.MOST_CHARACTERS), id=trial.id))
            for trial in trials.values()
        ]
        closest = Past([TrialLog(openings).so_far()], self._strategy, blind=False).similar(text, count, by=by)
        return [self._handed_out(trials[each.id]) for each in closest]

    def fold(self, step: Callable[[T, Trial], T], start: T) -> T:
        name, folded = self._strategy if self._blind else f"{self._strategy}/truth", Folded(start)
        for audience in self._audiences:
            key = None if self._is_one_task else folds.key_of(name, step, start, audience, folded)
            folded = self._fold_part(audience, key, step, folded.value)
        value: T = folded.value
        return value

    def reflections(self) -> tuple[str, ...]:
        return tuple(json.loads(row.note) for row in self._rows() if row.is_reflection)

    def __len__(self) -> int:
        return sum(self._lengths)

    def __bool__(self) -> bool:
        return any(self._rows())

    def __iter__(self) -> Iterator[Trial]:
        return map(self._trial, self._rows())

    def __reversed__(self) -> Iterator[Trial]:
        return map(self._trial, self._rows(backwards=True))

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            if (row := self._row_at(index)) is None:
                raise IndexError(f"past has {len(self)} trials, so there is no past[{index}]")
            return self._trial(row)
        if index.start is not None and index.start < 0 and (index.stop or -1) < 0 and index.step is None:
            last = list(itertools.islice(self._rows(backwards=True), -index.start))[::-1]
            return tuple(map(self._trial, last[: index.stop]))
        return tuple(map(self._trial, list(self._rows())[index]))

    @functools.cached_property
    def _audiences(self) -> list[str]:
        has_own = self._reader != EVERYONE and self._select(self._reader, "LIMIT 1", "1")
        return [EVERYONE, self._reader] if has_own else [EVERYONE]

    @functools.cached_property
    def _lengths(self) -> list[int]:
        if self._is_one_task:
            return [len(self._rows_of_the_task)]
        return [int(self._select(audience, "", "COUNT(*)")[0][0]) for audience in self._audiences]

    @functools.cached_property
    def _rows_of_the_task(self) -> list[Any]:
        latest = f"ORDER BY e.place DESC LIMIT {_MOST_OF_ONE_TASK}"
        return [row for audience in self._audiences for row in reversed(self._select(audience, latest))]

    def _fold_part(self, audience: str, key: folds.FoldKey | None, step: Callable[[T, Trial], T], start: T) -> Folded:
        folded = first = Folded(start)
        if key:
            with self._database.reading() as db:
                folded = first = folds.load(db, self._namespace, key) or first
        worth_keeping = []
        for row in self._rows_of(audience, after=first.place):
            # Every user goes on from this value, so it must hold nothing that only this reader may see.
            trial = self._seen(row, as_anyone=audience == EVERYONE)
            folded = Folded(step(folded.value, trial), folded.trials + 1, row.place)
            if folded.trials % folds.MILESTONE == 0:
                worth_keeping.append(folded)
        if key and (worth_keeping or folded.trials - first.trials >= _WORTH_SAVING):
            with self._database.writing() as db:
                folds.save(db, self._namespace, key, [*worth_keeping, folded])
        return folded

    def _select(self, audience: str, rest: str, columns: str = _COLUMNS, **values: Any) -> Sequence[Any]:
        trials = "CROSS JOIN memory_trials t WHERE t.id = e.trial AND" if columns == _COLUMNS else "WHERE"
        task = "AND e.task = :task" if self._is_one_task else ""
        with self._database.reading() as db:
            return db.all(
                f"""SELECT {columns} FROM memory_entries e {trials}
                e.namespace = :namespace AND e.audience = :audience AND {_VISIBLE} {task} {rest}""",
                **self._values,
                audience=audience,
                **values,
            )

    def _row_at(self, index: int) -> Any:
        if index < 0 or self._is_one_task:
            rows = self._rows(backwards=index < 0)
            return next(itertools.islice(rows, -index - 1 if index < 0 else index, None), None)
        for audience, length in zip(self._audiences, self._lengths, strict=True):
            if index < length:
                places = self._select(audience, "ORDER BY e.place LIMIT 1 OFFSET :skip", "e.place", skip=index)
                return next(self._rows_of(audience, after=places[0].place - 1), None) if places else None
            index -= length
        return None

    def _rows(self, *, backwards: bool = False) -> Iterator[Any]:
        if self._is_one_task:
            return reversed(self._rows_of_the_task) if backwards else iter(self._rows_of_the_task)
        audiences = reversed(self._audiences) if backwards else self._audiences
        return itertools.chain.from_iterable(self._rows_of(each, backwards=backwards) for each in audiences)

    def _rows_of(self, audience: str, *, after: int = 0, backwards: bool = False) -> Iterator[Any]:
        """Yields one part's entries page by page. Most callers want only a few."""
        if self._is_one_task:
            yield from (row for row in self._rows_of_the_task if row.audience == audience)
            return
        beyond, order = ("<", "DESC") if backwards else (">", "ASC")
        last, size = self._namespace.counter + 1 if backwards else after, _FIRST_PAGE
        while True:
            rest = f"AND e.place {beyond} :last ORDER BY e.place {order} LIMIT :size"
            rows = self._select(audience, rest, last=last, size=size)
            yield from rows
            if len(rows) < size:
                return
            last, size = rows[-1].place, min(4 * size, _LARGEST_PAGE)

    def _likely_rows(self, text: str, size: int) -> Iterator[list[Any]]:
        """Yields a few pages of entries, the likeliest first. Each has some that passed and some that failed."""
        if self._is_one_task:
            yield self._rows_of_the_task[::-1]
            return
        words, rankings = terms.words_to_ask(text), []
        with self._database.reading() as db:
            for passed in (True, False):
                indexes = [terms.Index(self._namespace.id, audience, passed) for audience in self._audiences]
                rankings.append(terms.candidates(db, indexes, self._namespace.counter, words))
        for start in range(0, _MOST_PAGES * size, size):
            if numbers := [number for ranking in rankings for number in ranking[start : start + size]]:
                yield self._rows_numbered(numbers)
        if self._values["strategy"] != WITHOUT_NOTES:  # The likely trials may have no note of this strategy.
            yield list(itertools.islice(self._rows(backwards=True), size))

    def _rows_numbered(self, numbers: list[int]) -> list[Any]:
        with self._database.reading() as db:  # SQLite must be made to begin with the trials, which are few and known.
            rows = db.all(
                f"""SELECT {_COLUMNS} FROM memory_trials t CROSS JOIN memory_entries e
                WHERE t.namespace = :namespace AND t.number IN :numbers AND e.trial = t.id
                AND e.audience IN :audiences AND {_VISIBLE}""",
                **self._values,
                numbers=numbers,
                audiences=self._audiences,
            )
        return sorted(rows, key=lambda row: -row.number)

    def _seen(self, row: Any, *, as_anyone: bool = False) -> Trial:
        """Returns the trial as the reader may see it. To approve a note or a trial approves only the text shown."""
        trial = trial_in(row)
        is_own = row.owner == self._reader and not as_anyone
        if row.readers == APPROVED and not is_own:
            trial = changed(trial, memory="", recalls=(), reflections=(), branches=())
        elif row.readers == NOBODY_READS or not (is_own or row.readers == ALL_READ):
            trial = Trial("", trial.number, "", "", verdict=Verdict(trial.passed), id=trial.id, parent=trial.parent)
        entry = LoggedTrial(trial)
        entry.add_note(Note(trial.id, self._strategy, json.loads(row.note)))
        return entry.seen_by(self._strategy, self._blind)

    def _trial(self, row: Any) -> Trial:
        return self._handed_out(self._seen(row))

    def _handed_out(self, trial: Trial) -> Trial:
        if trial.observation or trial.note:
            self.read.add(trial.id)
        return trial
