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
from reflexion_gym.core.trial import Trial
from reflexion_gym.loop.bound_strategy import BoundStrategy
from reflexion_gym.memory import folds, terms
from reflexion_gym.memory.database import Database
from reflexion_gym.memory.folds import Folded
from reflexion_gym.memory.rows import Namespace, trial_in
from reflexion_gym.memory.schema import WITHOUT_NOTES
from reflexion_gym.strategies.past import Past

T = TypeVar("T")

_COLUMNS = "e.place, e.note, e.is_reflection, t.number, t.body, t.verdict, t.recalls"
_FIRST_PAGE, _LARGEST_PAGE = 8, 1000
_COMPARED = 24  # of the best candidates, whose whole openings are compared with the text
_WORTH_SAVING = 8  # trials that a fold had to read


def entries_of(strategy: BoundStrategy) -> str:
    """Returns the name under which the strategy's entries are filed."""
    return strategy.name if strategy.writes_notes else WITHOUT_NOTES


def stream_of(database: Database, namespace: Namespace, task: str = "") -> str:
    """Returns the `past.stream` of a namespace, or of one of its tasks."""
    return (not task and namespace.stream) or text_hash(f"{database.id}/{namespace.id}/{task}")


class StoredPast(Past):
    """The trials of a namespace that are ready for the strategy, in the order in which they became so.

    With scope `task` they are those of the same task's text. `read` collects the ids of those that it handed out.
    """

    def __init__(
        self, database: Database, namespace: Namespace, strategy: BoundStrategy, task: str, *, blind: bool = True
    ) -> None:
        own_task = text_hash(task) if strategy.scope == "task" else ""
        super().__init__([], strategy.name, blind, stream_of(database, namespace, own_task))
        self.read: set[str] = set()
        self._database = database
        self._namespace = namespace
        self._is_one_task = bool(own_task)
        self._values = {"namespace": namespace.id, "strategy": entries_of(strategy), "task": own_task}
        self._values["end"] = 0 if strategy.scope == "none" else namespace.counter  # type: ignore[assignment]

    def similar(
        self, text: str, count: int = 3, *, where: Callable[[Trial], object] | None = None, by: Any = None
    ) -> Any:
        count = require_count("count", count, 0)
        if by is not None:
            chosen = list(map(self._logged, self._rows()))
        else:
            wanted = (
                each for each in map(self._logged, self._likely_rows(text)) if not where or where(self._seen(each))
            )
            chosen = list(itertools.islice(wanted, max(_COMPARED, count)))[::-1]
        in_memory = Past([TrialLog(chosen).so_far()], self._strategy, self._blind)
        return list(map(self._handed_out, in_memory.similar(text, count, where=where, by=by)))

    def fold(self, step: Callable[[T, Trial], T], start: T) -> T:
        reader = self._strategy if self._blind else f"{self._strategy}/truth"
        key = None if self._is_one_task else folds.key_of(reader, step, start)
        folded = first = Folded(start)
        if key:
            with self._database.reading() as db:
                folded = first = folds.load(db, self._namespace, key) or first
        worth_keeping = []
        for row in self._rows(after=first.place):
            folded = Folded(step(folded.value, self._seen(self._logged(row))), folded.trials + 1, row.place)
            if folded.trials % folds.MILESTONE == 0:
                worth_keeping.append(folded)
        if key and (worth_keeping or folded.trials - first.trials >= _WORTH_SAVING):
            with self._database.writing() as db:
                folds.save(db, self._namespace, key, [*worth_keeping, folded])
        value: T = folded.value
        return value

    def reflections(self) -> tuple[str, ...]:
        return tuple(json.loads(row.note) for row in self._rows() if row.is_reflection)

    def __len__(self) -> int:
        return self._length

    def __bool__(self) -> bool:
        return any(self._rows())

    def __iter__(self) -> Iterator[Trial]:
        return map(self._trial, self._rows())

    def __reversed__(self) -> Iterator[Trial]:
        return map(self._trial, self._rows(backwards=True))

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            order = "DESC" if index < 0 else "ASC"
            rows = self._select(
                f"ORDER BY e.place {order} LIMIT 1 OFFSET :skip", skip=-index - 1 if index < 0 else index
            )
            if not rows:
                raise IndexError(f"past has {len(self)} trials, so there is no past[{index}]")
            return self._trial(rows[0])
        if index.start is not None and index.start < 0 and (index.stop or -1) < 0 and index.step is None:
            last = list(itertools.islice(self._rows(backwards=True), -index.start))[::-1]
            return tuple(map(self._trial, last[: index.stop]))
        return tuple(map(self._trial, list(self._rows())[index]))

    @functools.cached_property
    def _length(self) -> int:
        return int(self._select("", "COUNT(*)")[0][0])

    def _select(self, rest: str, columns: str = _COLUMNS, **values: Any) -> Sequence[Any]:
        # Where the trials are few and known, SQLite must be made to begin with them.
        are_few = self._is_one_task or "numbers" in values
        tables = (
            "memory_trials t CROSS JOIN memory_entries e" if are_few else "memory_entries e CROSS JOIN memory_trials t"
        )
        conditions = f"{'t' if are_few else 'e'}.namespace = :namespace AND e.strategy = :strategy AND e.place <= :end"
        task = "AND t.task = :task" if self._is_one_task else ""
        with self._database.reading() as db:
            sql = f"SELECT {columns} FROM {tables} WHERE t.id = e.trial AND {conditions} {task} {rest}"
            return db.all(sql, **self._values, **values)

    def _rows(self, *, after: int = 0, backwards: bool = False) -> Iterator[Any]:
        """Yields the entries page by page. Most callers want only a few."""
        beyond, order = ("<", "DESC") if backwards else (">", "ASC")
        last, size = self._namespace.counter + 1 if backwards else after, _FIRST_PAGE
        while True:
            rows = self._select(
                f"AND e.place {beyond} :last ORDER BY e.place {order} LIMIT :size", last=last, size=size
            )
            yield from rows
            if len(rows) < size:
                return
            last, size = rows[-1].place, min(4 * size, _LARGEST_PAGE)

    def _likely_rows(self, text: str) -> Iterator[Any]:
        """Yields the entries that share words with the text, the likeliest first, and then the others."""
        with self._database.reading() as db:
            numbers = terms.candidates(db, self._namespace.id, self._namespace.counter, text)
        for start in range(0, len(numbers), 2 * _COMPARED):
            page = numbers[start : start + 2 * _COMPARED]
            rows = {row.number: row for row in self._select("AND t.number IN :numbers", numbers=page)}
            yield from (rows[number] for number in page if number in rows)
        tried = set(numbers)
        yield from (row for row in self._rows(backwards=True) if row.number not in tried)

    def _logged(self, row: Any) -> LoggedTrial:
        entry = LoggedTrial(trial_in(row))
        entry.add_note(Note(entry.trial.id, self._strategy, json.loads(row.note)))
        return entry

    def _seen(self, entry: LoggedTrial) -> Trial:
        return entry.seen_by(self._strategy, self._blind)

    def _trial(self, row: Any) -> Trial:
        return self._handed_out(self._seen(self._logged(row)))

    def _handed_out(self, trial: Trial) -> Trial:
        self.read.add(trial.id)
        return trial
