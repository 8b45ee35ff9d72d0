"""Lessons across tasks, which a model adds, edits and removes one at a time."""

from __future__ import annotations

import re
import textwrap

from reflexion_gym.core.errors import require_count
from reflexion_gym.core.trial import Trial
from reflexion_gym.strategies.past import Past
from reflexion_gym.strategies.strategy import Strategy

_PROMPT = """\
You keep a playbook of short lessons that help with future tasks of the same kind. Read the playbook and the \
attempt below, and make at most one change. Reply with one line in one of these forms:

ADD: a new lesson in one sentence
EDIT 2: a better wording of lesson 2
REMOVE 2
KEEP

<playbook>
{lessons}
</playbook>

<attempt>
{transcript}
</attempt>
{room}
Your one line:"""
_FULL = "\nThe playbook is full, so ADD is not possible.\n"
_CHANGE = re.compile(
    r"^[\W\d]*(add|edit|remove|keep)\b(?:[ *#]*(?:lesson )?(\d{1,6})\b)?(?:[ *]*:[\s*]*(.*)|\W*$)", re.I | re.M
)
_LONGEST_TRANSCRIPT = 12_000


class Playbook(Strategy):
    """Holds at most `max_lessons` lessons of at most `max_characters` each, and shows every task all of them.

    A note is one change, as lines of a diff. The playbook is those changes applied in order, so no reply can
    rewrite it whole.
    """

    name = "playbook"
    scope = "run"
    _needs = "model"

    def __init__(self, *, max_lessons: int = 20, max_characters: int = 240) -> None:
        self.max_lessons = require_count("max_lessons", max_lessons)
        self.max_characters = require_count("max_characters", max_characters, 20)

    def note(self, trial: Trial, past: Past) -> str:
        lessons, told, half = self.lessons(past), trial.transcript, _LONGEST_TRANSCRIPT // 2
        prompt = _PROMPT.format(
            lessons="\n".join(f"{number}. {lesson}" for number, lesson in enumerate(lessons, 1)) or "It is empty.",
            transcript=told if len(told) <= _LONGEST_TRANSCRIPT else f"{told[:half]}\n(...)\n{told[-half:]}",
            room=_FULL if len(lessons) >= self.max_lessons else "",
        )
        change = _CHANGE.search(self.model([{"role": "user", "content": prompt}]).text)
        verb, number, text = change.groups("") if change else ("keep", "", "")
        old = {str(position): lesson for position, lesson in enumerate(lessons, 1)}.get(number or text.strip(" .*"))
        new = "".join(textwrap.wrap(text.strip(" *`"), self.max_characters)[:1])
        changes = {"add": new and f"+ {new}", "edit": old and new and f"- {old}\n+ {new}", "remove": old and f"- {old}"}
        return changes.get(verb.lower()) or ""

    def recall(self, opening: Trial, past: Past) -> str:
        items = "".join(f"\n- {lesson}" for lesson in self.lessons(past))
        return items and f"Your playbook, from earlier tasks:{items}"

    def lessons(self, past: Past) -> list[str]:
        """A change to a lesson that has gone meanwhile, as can happen within a batch, is dropped."""
        lessons: list[str] = []
        for trial in past:
            change = {line[:1]: line[2:][: self.max_characters] for line in trial.note.split("\n")}
            old, new = change.get("-"), change.get("+")
            added = [new] if new and new not in lessons else []
            if old in lessons and old != new:
                place = lessons.index(old)
                lessons[place : place + 1] = added
            elif not old and len(lessons) < self.max_lessons:
                lessons += added
        return lessons
