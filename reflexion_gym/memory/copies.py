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
_OWN_FIELDS = ("id", "parent", "task_id", "started", "end_reason", "instructions", "observation", "context")
_AGENTS_FIELDS = ("action", "command", "trace")
# One person's number may slip into another's answer. One that is right for so many requests is the service's own.
_RIGHT_ANSWERS_FOR_AN_IDENTIFIER = 3

Run = tuple[str, ...]


class Answer(NamedTuple):
    """What the agent said in a trial that stays. `shown` is its memory, or `None` if that is no longer known."""

    task: str
    said: str
    shown: str | None
    passed: bool


class Passages:
    """A set of passages. Those of a text are its identifiers, any six words in a row, and each shorter line."""

    def __init__(self, runs: Iterable[Run]) -> None:
        self._runs = frozenset(runs)
        self._lengths = sorted({len(run) for run in self._runs})

    @classmethod
    def of(cls, texts: Iterable[str]) -> Passages:
        return cls(run for text in texts for run in _runs_of(text))

    def __bool__(self) -> bool:
        return bool(self._runs)

    def __or__(self, other: Passages) -> Passages:
        return Passages(self._runs | other._runs)

    def __sub__(self, other: Passages) -> Passages:
        return Passages(self._runs - other._runs)

    def found_in(self, text: str) -> Passages:
        return Passages(run for run, _, _ in self._matches(text))

    def without_stock_phrases(self, answers: Iterable[Answer], *, from_outside: Passages) -> Passages:
        """Leaves out what the agent says to anyone, and is therefore not the deleted trials' own.

        That is a passage which it said without having read it, or which was right for other requests too. Being
        right does not count for the passages `from_outside`, which a user, a tool or a note brought in.
        """
        found_in = functools.lru_cache(1000)(lambda text: self.found_in(text)._runs)
        unprompted: set[Run] = set()
        right_for: dict[Run, set[str]] = {}
        for answer in answers:
            said = found_in(answer.said)
            if said and answer.shown is not None:
                unprompted |= said - found_in(answer.shown) - found_in(answer.task)
            for run in said - from_outside._runs if answer.passed else ():
                right_for.setdefault(run, set()).add(answer.task)
        stock = {run for run, tasks in right_for.items() if len(tasks) >= _right_answers_needed(run)}
        return Passages(self._runs - unprompted - stock)

    def out_of_trial(self, body: str) -> str:
        """Returns a stored trial without its copies of the passages.

        What its own task, user or tools said before the agent did is its own, and stays.
        """
        fields = json.loads(body)
        foreign, repeated, steps = self - self.found_in(fields["observation"]), Passages(()), []
        for step in fields["steps"]:
            repeated |= foreign.found_in(_said_in(step))
            steps.append(repeated._out_of(step))
            foreign -= foreign.found_in(step["observation"]) - repeated
        others = {name: foreign._out_of(each) for name, each in fields.items() if name not in (*_OWN_FIELDS, "steps")}
        return json.dumps(fields | others | {"steps": steps})

    def _out_of(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._out_of(each) for each in value]
        if isinstance(value, dict):
            return {name: self._out_of(each) for name, each in value.items()}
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
    return [step[name] for step in json.loads(body)["steps"] for name in _AGENTS_FIELDS]


def said_by_others(body: str, verdict: str | None) -> list[str]:
    """Returns all that a stored trial's user and tools wrote."""
    fields = json.loads(body)
    feedback = json.loads(verdict)["feedback"] if verdict else ""
    steps = (step[name] or "" for step in fields["steps"] for name in ("observation", "feedback"))
    return [fields["observation"], *steps, feedback]


def _said_in(step: dict[str, Any]) -> str:
    return "\n".join(step.get(name) or "" for name in (*_AGENTS_FIELDS, "diff"))


def _right_answers_needed(run: Run) -> int:
    return _RIGHT_ANSWERS_FOR_AN_IDENTIFIER if any(map(_IDENTIFIER.fullmatch, run)) else 1


def _words_of(text: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(text)]


def _runs_of(text: str) -> Iterator[Run]:
    words = _words_of(text)
    yield from ((word,) for word in words if _IDENTIFIER.fullmatch(word))
    yield from (tuple(words[start : start + _RUN]) for start in range(len(words) - _RUN + 1))
    yield from (tuple(line) for line in map(_words_of, text.splitlines()) if _SHORTEST_WHOLE <= len(line) < _RUN)
