"""Lessons across tasks, which a model adds, edits and removes one at a time."""

from __future__ import annotations

import re
import textwrap
from typing import NamedTuple

from reflexion_gym.core.errors import require_count
from reflexion_gym.core.trial import Trial
from reflexion_gym.strategies.past import Past
from reflexion_gym.strategies.strategy import Recollection, Strategy, UnreadReply
from reflexion_gym.text.structured import json_objects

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
_VERB = r"(add|edit|remove|keep)\b(?:[ *#]*(?:lesson )?(\d{1,6})\b)?(?:[ *]*(?::|[-\u2013\u2014](?= ))[\s*]*(.*)|\W*$)"
_CHANGE_OPENS_LINE = re.compile(rf"^[\W\d]*{_VERB}", re.IGNORECASE | re.MULTILINE)
_CHANGE_IN_PROSE = re.compile(rf"[:.] \W{{0,2}}(?=[A-Z]{{3}})(?i:{_VERB})", re.MULTILINE)
_JSON_FIELDS = (("operation", "op", "action", "type"), ("number", "index", "id"), ("lesson", "text", "content"))
_LONGEST_TRANSCRIPT = 12_000


class _Book(NamedTuple):
    """The lessons in order, each with the id of the trial that gave it its wording, and the bounds on them."""

    origins: dict[str, tuple[str, ...]]
    max_lessons: int
    max_characters: int


class Playbook(Strategy):
    """Holds at most `max_lessons` lessons of at most `max_characters` each, and shows every task all of them.

    A note is one change, as lines of a diff. The playbook is those changes applied in order, so no reply can
    rewrite it whole.
    """

    name = "playbook"
    scope = "run"
    requires = "model"

    def __init__(self, *, max_lessons: int = 20, max_characters: int = 240) -> None:
        self.max_lessons = require_count("max_lessons", max_lessons)
        self.max_characters = require_count("max_characters", max_characters, 20)

    def note(self, trial: Trial, past: Past) -> str:
        lessons = self.lessons(past)
        numbered = [f"{number}. {lesson}" for number, lesson in enumerate(lessons, 1)]
        prompt = _PROMPT.format(
            lessons="\n".join(numbered) or "It is empty.",
            transcript=_shortened(trial.transcript),
            room=_FULL if len(lessons) >= self.max_lessons else "",
        )
        reply = self.model([{"role": "user", "content": prompt}]).text
        return self._change_in(reply, lessons)

    def recall(self, opening: Trial, past: Past) -> str:
        lessons = self.lessons(past)
        if not lessons:
            return ""
        origins = self._book(past).origins
        text = "\n- ".join(["Your playbook, from earlier tasks:", *lessons])
        return Recollection(text, items=[(lesson, origins.get(lesson, ())) for lesson in lessons])

    def lessons(self, past: Past) -> list[str]:
        """Returns the lessons after all the changes in `past`."""
        return list(self._book(past).origins)

    def _book(self, past: Past) -> _Book:
        return past.fold(_with_change, _Book({}, self.max_lessons, self.max_characters))

    def _change_in(self, reply: str, lessons: list[str]) -> str:
        """Returns the change that the reply asks for as lines of a diff, or "" for none."""
        verb, number, text = _asked_change(reply)
        by_number = {str(position): lesson for position, lesson in enumerate(lessons, 1)}
        old = by_number.get(number or text.strip(" .*"))
        lines = textwrap.wrap(text.strip(" *`"), self.max_characters)
        new = lines[0] if lines else None
        match verb.lower():
            case "add" if new:
                return f"+ {new}"
            case "edit" if old and new:
                return f"- {old}\n+ {new}"
            case "remove" if old:
                return f"- {old}"
            case "keep":
                return ""
        return UnreadReply(reply)


def _asked_change(reply: str) -> tuple[str, ...]:
    """Returns the verb, the lesson's number and the new text that the reply has. What it lacks is ""."""
    if change := _CHANGE_OPENS_LINE.search(reply) or _CHANGE_IN_PROSE.search(reply):
        return change.groups("")
    fields = {str(name).lower(): str(value) for each in json_objects(reply)[:1] for name, value in each.items()}
    return tuple(next((fields[name] for name in names if name in fields), "") for names in _JSON_FIELDS)


def _with_change(book: _Book, trial: Trial) -> _Book:
    """Returns the book after the trial's note. A change to a lesson that has gone, as within a batch, is dropped."""
    change = {line[:1]: line[2:][: book.max_characters] for line in trial.note.split("\n")}
    old, new = change.get("-"), change.get("+")
    lessons = list(book.origins.items())
    added = [(new, (trial.id,))] if new and new not in book.origins else []
    if old in book.origins and old != new:
        place = list(book.origins).index(old)
        lessons[place : place + 1] = added
    elif not old and len(lessons) < book.max_lessons:
        lessons += added
    return book._replace(origins=dict(lessons))


def _shortened(transcript: str) -> str:
    if len(transcript) <= _LONGEST_TRANSCRIPT:
        return transcript
    half = _LONGEST_TRANSCRIPT // 2
    return f"{transcript[:half]}\n(...)\n{transcript[-half:]}"
