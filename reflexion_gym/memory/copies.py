"""`Passages`: finding where deleted text has been copied to, and telling a copy from a trial's own text."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

MARK = "[deleted]"
_RUN = 6  # So many words in a row are a copy, and not chance.
_SHORTEST_WHOLE = 3  # words. A shorter text, such as "yes" or a label, is nobody's own.
_IDEOGRAPH = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_IDEOGRAPH}]|[^\W{_IDEOGRAPH}]+(?:[@.+/-][^\W{_IDEOGRAPH}]+)*")
_IDENTIFIER = re.compile(r"(?=.*[\d@]).{5,}|.{24,}")  # such as an address, a phone number, an order's id or a key
_FEWEST_DIGITS = 7  # in groups with spaces between, as a card's or a phone's number has
_CAPITALISED = r"[A-ZÀ-ÖØ-Þ][^\W\d_]+"
_NAME = re.compile(rf"(?<=[\w,:] )(?=((?:{_CAPITALISED}|\d+) {_CAPITALISED})\b)")  # as "Kim Quigley" or "12 Elm"
_DIGIT_GROUPS = re.compile(r"(?<![\w@.+/-])\+?\d+(?: \d+)+(?![\w@])")
_OWN_FIELDS = ("id", "parent", "task_id", "started", "end_reason", "instructions", "observation", "context")
_AGENTS_FIELDS = ("action", "command", "trace")
# One person's number may slip into another's answer. One that is right for so many requests is the service's own.
_RIGHT_ANSWERS_FOR_AN_IDENTIFIER = 3

Run = tuple[str, ...]


class Answer(NamedTuple):
    """What the agent said in a trial that stays. `shown` is its memory, or `None` if that is no longer known."""

    task: str
    asker: str  # the same for all requests that count as one opinion
    said: str
    comment: str
    shown: str | None
    passed: bool


class Passages:
    """A set of passages. Those of a text are its identifiers and names, any six words in a row, and short lines."""

    def __init__(self, runs: Iterable[Run]) -> None:
        self._runs = frozenset(runs)
        self._lengths = sorted({len(run) for run in self._runs})

    @classmethod
    def of(cls, texts: Iterable[str]) -> Passages:
        return cls(run for text in texts for run in _runs_of(text))

    @classmethod
    def union(cls, several: Iterable[Passages]) -> Passages:
        return cls(run for each in several for run in each._runs)

    def __bool__(self) -> bool:
        return bool(self._runs)

    def __or__(self, other: Passages) -> Passages:
        return Passages(self._runs | other._runs)

    def __sub__(self, other: Passages) -> Passages:
        return Passages(self._runs - other._runs) if other else self

    def found_in(self, text: str) -> Passages:
        return Passages(run for run, _, _ in self._matches(text))

    def as_text(self) -> str:
        """Returns a text in which each of the passages is found. The word between them keeps them apart."""
        return " _ ".join(sorted(" ".join(run) for run in self._runs))

    def identifiers(self) -> Passages:
        return Passages(filter(_is_an_identifier, self._runs))

    def addresses(self) -> Passages:
        """Returns the e-mail addresses."""
        return Passages(run for run in self._runs if len(run) == 1 and "@" in run[0])

    def without_stock_phrases(self, answers: Iterable[Answer], *, from_outside: Passages, quoted: Passages) -> Passages:
        """Leaves out what the agent says to anyone, and is therefore not the deleted trials' own.

        That is a passage which it said without having read it, or which was right for other requests too. Being
        right does not count for the passages `from_outside`, which a user, a tool or a note brought in, nor in an
        answer that repeats one of their identifiers, since that has plainly copied. The passages `quoted` were only
        in notes, and are also left out if another trial's user or tools said them.
        """
        found_in = functools.lru_cache(1000)(lambda text: self.found_in(text)._runs)
        personal = from_outside.identifiers()._runs
        unprompted: set[Run] = set()
        right_for: dict[Run, set[str]] = {}
        for answer in answers:
            said = found_in(answer.said)
            if said and answer.shown is not None:
                unprompted |= said - found_in(answer.shown) - found_in(answer.task)
            if quoted:
                unprompted |= (found_in(answer.task) | found_in(answer.comment) - said) & quoted._runs
            if said and answer.passed and personal.isdisjoint(said - found_in(answer.task)):
                for run in said - from_outside._runs:
                    right_for.setdefault(run, set()).add(answer.asker)
        stock = {run for run, askers in right_for.items() if len(askers) >= _right_answers_needed(run)}
        return Passages(self._runs - unprompted - stock)

    def out_of_trial(self, body: str) -> str:
        """Returns a stored trial without its copies of the passages.

        What its own task, user or tools said before the agent did is its own, and stays.
        """
        fields = json.loads(body)
        foreign = self - self.found_in(fields["observation"])
        cleaned: dict[str, Any] = {}
        if "branches" in fields:
            cleaned["branches"] = [[*where, foreign._out_of_steps(steps)[0]] for *where, steps in fields["branches"]]
        cleaned["steps"], foreign = foreign._out_of_steps(fields["steps"])
        others = {name: foreign.out_of(each) for name, each in fields.items() if name not in (*_OWN_FIELDS, *cleaned)}
        return json.dumps(fields | others | cleaned)

    def _out_of_steps(self, steps: list[dict[str, Any]]) -> tuple[list[Any], Passages]:
        """Returns the steps without their copies, and the passages that no user or tool said first in them."""
        foreign, repeated, cleaned = self, Passages(()), []
        for step in steps:
            repeated |= foreign.found_in(_said_in(step))
            cleaned.append(repeated.out_of(step))
            foreign -= foreign.found_in(step["observation"]) - repeated
        return cleaned, foreign

    def out_of(self, value: Any) -> Any:
        """Returns a text, or JSON data, with a mark in the place of each passage."""
        if isinstance(value, list):
            return [self.out_of(each) for each in value]
        if isinstance(value, dict):
            return {name: self.out_of(each) for name, each in value.items()}
        if not isinstance(value, str):
            return value
        pieces, done = [], 0
        for _, start, end in self._matches(value):
            if start >= done:
                pieces += [value[done:start], MARK]
            done = max(done, end)
        return "".join([*pieces, value[done:]])

    def _matches(self, text: str) -> Iterator[tuple[Run, int, int]]:
        found = list(_WORD.finditer(text)) if self._runs else []
        words = [each[0].casefold() for each in found]
        for start in range(len(words)):
            for length in self._lengths:
                run = tuple(words[start : start + length])
                if len(run) == length and run in self._runs:
                    yield run, found[start].start(), found[start + length - 1].end()


def said_by_the_agent(body: str) -> list[str]:
    """Returns the replies of a stored trial."""
    return [step[name] for step in _all_steps(json.loads(body)) for name in _AGENTS_FIELDS]


def said_by_others(body: str, verdict: str | None) -> list[str]:
    """Returns all that a stored trial's user and tools wrote."""
    fields = json.loads(body)
    feedback = json.loads(verdict)["feedback"] if verdict else ""
    steps = (step[name] or "" for step in _all_steps(fields) for name in ("observation", "feedback"))
    return [fields["observation"], *steps, feedback]


def _all_steps(fields: dict[str, Any]) -> list[dict[str, Any]]:
    return [*fields["steps"], *(step for *_, steps in fields.get("branches", ()) for step in steps)]


def _said_in(step: dict[str, Any]) -> str:
    return "\n".join(step.get(name) or "" for name in (*_AGENTS_FIELDS, "diff"))


def _right_answers_needed(run: Run) -> int:
    has_an_identifier = _is_an_identifier(run) or any(map(_IDENTIFIER.fullmatch, run))
    return _RIGHT_ANSWERS_FOR_AN_IDENTIFIER if has_an_identifier else 1


def _is_an_identifier(run: Run) -> bool:
    """Only identifiers and names are shorter than a line may be."""
    return len(run) < _SHORTEST_WHOLE or all(word.isdigit() for word in run)


def _words_of(text: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(text)]


def _runs_of(text: str) -> Iterator[Run]:
    words = _words_of(text)
    yield from ((word,) for word in words if _IDENTIFIER.fullmatch(word))
    yield from (tuple(_words_of(name)) for name in _NAME.findall(text))
    numbers = map(_words_of, _DIGIT_GROUPS.findall(text))
    yield from (tuple(groups) for groups in numbers if sum(map(len, groups)) >= _FEWEST_DIGITS)
    yield from (tuple(words[start : start + _RUN]) for start in range(len(words) - _RUN + 1))
    yield from (tuple(line) for line in map(_words_of, text.splitlines()) if _SHORTEST_WHOLE <= len(line) < _RUN)
