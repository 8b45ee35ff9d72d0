"""`lessons=` and the reflections that are given to `reset`, as strategies. So all memory enters a trial one way."""

from __future__ import annotations

from collections.abc import Sequence

from reflexion_gym.core.errors import passed_on_unchanged
from reflexion_gym.core.roles import LessonSource
from reflexion_gym.core.trial import Trial
from reflexion_gym.strategies.past import Past
from reflexion_gym.strategies.reflexion import listed_notes
from reflexion_gym.strategies.strategy import Recollection, Strategy


class GivenLessons(Strategy):
    """Shows the lessons that a source recalls for the opening."""

    name = "lessons="
    scope = "none"
    uses_model = False

    def __init__(self, source: LessonSource) -> None:
        self._source = source

    def recall(self, opening: Trial, past: Past) -> str:
        with passed_on_unchanged():
            lessons = [str(lesson) for lesson in self._source.recall(opening.observation) or ()]
        if not lessons:
            return ""
        text = "\n- ".join(["Lessons from other tasks:", *lessons])
        return Recollection(text, items=[(lesson, ()) for lesson in lessons])


class GivenReflections(Strategy):
    """Shows the caller's own reflections."""

    name = "reflections="
    uses_model = False

    def __init__(self, reflections: Sequence[str]) -> None:
        self._reflections = reflections

    def recall(self, opening: Trial, past: Past) -> str:
        return listed_notes(self._reflections)
