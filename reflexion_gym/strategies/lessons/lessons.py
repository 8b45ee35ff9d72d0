"""`Lessons`: a short list of notes, of which a task is shown the most relevant."""

from __future__ import annotations

import functools
import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reflexion_gym.core.errors import ConfigError, require_count
from reflexion_gym.core.roles import LessonSource
from reflexion_gym.plumbing.files.writing import saving
from reflexion_gym.plumbing.search.words import search_terms
from reflexion_gym.strategies.lessons.file_format import USUAL_COUNT, as_text, read_count, read_lessons
from reflexion_gym.strategies.lessons.items import Lesson, task_digest

LessonsLike = LessonSource | str | os.PathLike[str]
LEARNED_HERE = "A lesson came from a task that is now played, so results will flatter. Use other tasks."


class _NotGiven(int):
    """A default that can be told from the same number when a caller gives it."""


_AS_SAVED = _NotGiven(USUAL_COUNT)


@dataclass(frozen=True, init=False)
class Lessons:
    """Notes from other tasks, of which a task is shown the `count` most relevant.

    Iterating gives the items, each with its `text` and its `origins`.
    """

    items: tuple[Lesson, ...]
    count: int

    def __init__(self, items: Iterable[Lesson | str], *, count: int = 3) -> None:
        listed = [items] if isinstance(items, str) else items
        object.__setattr__(self, "items", tuple(Lesson(item) if isinstance(item, str) else item for item in listed))
        object.__setattr__(self, "count", require_count("count", count))

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, count: int = _AS_SAVED) -> Lessons:
        """Reads a lessons file. By default `count` is the one that they were saved with."""
        file = Path(path).expanduser()
        return cls(read_lessons(file), count=read_count(file) if count is _AS_SAVED else count)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the lessons as a Markdown file that you can edit."""
        with saving(Path(path).expanduser()) as file:
            file.write(str(self))

    def recall(self, text: str) -> list[str]:
        """Returns the lessons that share the most telling words with the text. Ties go by their order."""
        asked = set(search_terms(text))
        scores = [sum(weight for term, weight in weights.items() if term in asked) for weights in self._weights]
        best = sorted(range(len(scores)), key=lambda position: -scores[position])[: self.count]
        return [self.items[position].text for position in best]

    @functools.cached_property
    def _weights(self) -> list[dict[str, float]]:
        terms = [sorted(set(search_terms(f"{lesson.text} {lesson.about}"))) for lesson in self.items]
        spread = Counter(term for own in terms for term in own)
        return [{term: math.log(1 + len(terms) / spread[term]) / math.sqrt(len(own)) for term in own} for own in terms]

    def __iter__(self) -> Iterator[Lesson]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)

    def __str__(self) -> str:
        return as_text(self.items, self.count)


def as_lessons(lessons: LessonsLike | None) -> LessonSource | None:
    if isinstance(lessons, str | os.PathLike):
        return Lessons.load(lessons)
    if lessons is not None and not hasattr(lessons, "recall"):
        raise ConfigError(f"lessons must be a file, or an object with a method recall(text), not {lessons!r:.80}.")
    return lessons


def was_learned_on(lessons: LessonSource | None, task_id: str, opening: str, context: Mapping[str, Any]) -> bool:
    """Returns whether one of the lessons came from this very task."""
    if not isinstance(lessons, Lessons):
        return False
    digest, task_id = task_digest(opening, context), " ".join(task_id.split())
    # A benchmark's id names its task in any setting. A row's number or id may recur in another file.
    id_is_enough = "task_digest" not in context and not task_id.isdecimal()
    return any(
        origin.digest == digest or (origin.task_id == task_id and (id_is_enough or not origin.digest))
        for lesson in lessons
        for origin in lesson.origins
    )
