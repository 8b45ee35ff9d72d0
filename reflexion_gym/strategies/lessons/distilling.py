"""Turning reflections on single tasks into lessons for others."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rapidfuzz import fuzz

from reflexion_gym.core.templates import fill_template
from reflexion_gym.models.model import Model
from reflexion_gym.plumbing.search.words import FUNCTION_WORDS, search_terms
from reflexion_gym.replies.replies import plain_lines
from reflexion_gym.strategies.lessons.items import Lesson, Origin

_TASK_CHARACTERS = 700
_LONGEST_NOTE = 1500
_LONGEST_LESSON = 400
_ALIKE_RATIO = 60
_ABOUT_WORDS = 12
# Common in sentences. Adding them to the shared set would change WebShop's rewards.
_NO_TOPIC = FUNCTION_WORDS | {"been", "did", "does", "had", "him", "may", "she", "them", "were", "what"}
_NEGATION = re.compile(r"\b(?:not|no|never|avoid)\b|n't\b", re.IGNORECASE)
_LABEL = re.compile(r"\A(?:\d+[.)]\s+|lesson\W{0,3}:\W*)", re.IGNORECASE)
_PROMPT = """\
An agent failed the task below and wrote a note. {outcome}

<task>
{task}
</task>

<note>
{note}
</note>

State the one lesson in this that would help on different tasks of the same kind. Write one sentence of the form \
"When <situation>, <what to do>." Leave out this task's answer and the names that only this task has. If nothing \
carries over, write NONE. Reply with that sentence alone."""
_SAME_PROMPT = """\
A: {a}
B: {b}

Do A and B give the same advice for the same situation, so that one of them can be deleted? Reply yes or no."""
_OUTCOMES = {True: "With the note, it then succeeded.", False: "It failed again, so the note may be wrong."}


class Case(NamedTuple):
    """A reflection, and whether the trial that read it succeeded."""

    task_id: str
    opening: str
    reflection: str
    fixed: bool
    digest: str


def lessons_from(cases: Sequence[Case], openings: Iterable[str], model: Model) -> list[Lesson]:
    """Returns the lessons of these cases. Those that say the same are merged, and the most useful come first."""
    groups: list[tuple[str, list[Case]]] = []
    for case in cases:
        if text := _lesson_of(case, model):
            nearest = max(groups, key=lambda group: _likeness(group[0], text), default=None)
            if nearest and _same(nearest[0], text, model):
                nearest[1].append(case)
            else:
                groups.append((text, [case]))
    groups.sort(key=lambda group: (-sum(case.fixed for case in group[1]), -len(group[1])))
    telling = _telling_terms(list(openings))
    return [
        Lesson(text, tuple(dict.fromkeys(map(_origin, members))), _about(members, telling)) for text, members in groups
    ]


def _lesson_of(case: Case, model: Model) -> str:
    """Returns the lesson that the model draws from the case, or "" for none."""
    task = case.opening.strip()
    if len(task) > _TASK_CHARACTERS:  # The request itself stands at one end or the other.
        task = f"{task[: _TASK_CHARACTERS // 2]}\n[...]\n{task[-_TASK_CHARACTERS // 2 :]}"
    values = {"task": task, "note": case.reflection[:_LONGEST_NOTE], "outcome": _OUTCOMES[case.fixed]}
    reply = model([{"role": "user", "content": fill_template(_PROMPT, values)}]).text
    lines = [_LABEL.sub("", line).strip('"\u201c\u201d ') for line in plain_lines(reply) if not line.endswith(":")]
    in_the_asked_form = [line for line in lines if line.lower().startswith("when")]
    candidates = in_the_asked_form or lines or [""]
    text = " ".join(candidates[0].split())
    return "" if re.match(r"none\b", text, re.IGNORECASE) or len(text) > _LONGEST_LESSON else text


def _likeness(a: str, b: str) -> float:
    if bool(_NEGATION.search(a)) != bool(_NEGATION.search(b)):
        return 0
    return fuzz.token_set_ratio(" ".join(search_terms(a)), " ".join(search_terms(b)))


def _same(a: str, b: str, model: Model) -> bool:
    """Returns whether two lessons say the same. Words cannot tell "heat" from "cool", so near cases go to the model."""
    if _likeness(a, b) < _ALIKE_RATIO:
        return a == b
    if search_terms(a) == search_terms(b):
        return True
    reply = model([{"role": "user", "content": fill_template(_SAME_PROMPT, {"a": a, "b": b})}]).text
    return bool(re.match(r"\W*yes\b", reply, re.IGNORECASE))


def _origin(case: Case) -> Origin:
    return Origin(case.task_id, case.digest, case.fixed)


def _telling_terms(openings: Sequence[str]) -> Counter[str]:
    """Returns the terms that mark a kind of task, as several of the run's tasks have them, but not most."""
    spread = Counter(term for opening in openings for term in set(search_terms(opening)))
    return Counter({term: count for term, count in spread.items() if 2 <= count <= len(openings) / 2})


def _about(cases: Sequence[Case], telling: Counter[str]) -> str:
    words = {
        terms[0]: word
        for case in cases
        for word in re.findall(r"[^\W\d_]{3,}", case.opening.lower())
        if word not in _NO_TOPIC and (terms := search_terms(word)) and terms[0] in telling
    }
    return " ".join(words[term] for term in sorted(words, key=lambda term: -telling[term])[:_ABOUT_WORDS])
