"""`Passages`: finding where deleted text has been copied to."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

MARK = "[deleted]"
_RUN = 6  # So many words in a row are a copy, and not chance.
_SHORTEST_WHOLE = 3  # words. A shorter text, such as "yes" or a label, is nobody's own.
_IDEOGRAPH = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_IDEOGRAPH}]|[^\W{_IDEOGRAPH}]+(?:[@.+/-][^\W{_IDEOGRAPH}]+)*")
_IDENTIFIER = re.compile(r"(?=.*[\d@]).{5,}|.{24,}")  # such as an address, a phone number, an order's id or a key
_OWN_FIELDS = ("id", "parent", "task_id", "started", "end_reason", "instructions", "observation", "context")


class Passages:
    """The passages of some texts: their identifiers, any six words in a row, and each shorter line as a whole."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._runs = {run for text in texts for run in _runs_of(text)}
        self._lengths = sorted({len(run) for run in self._runs})

    def are_in(self, text: str) -> bool:
        return any(self._spans(text, ""))

    def out_of_trial(self, body: str) -> str:
        """Returns a stored trial without the passages. What its own task says too is its own, and stays."""
        fields = json.loads(body)
        own = " ".join(["", *_words_of(fields["observation"]), ""])
        cleaned = {name: self._out_of(value, own) for name, value in fields.items() if name not in _OWN_FIELDS}
        return json.dumps(fields | cleaned)

    def _out_of(self, value: Any, own: str) -> Any:
        if isinstance(value, list):
            return [self._out_of(each, own) for each in value]
        if isinstance(value, dict):
            return {name: self._out_of(each, own) for name, each in value.items()}
        if not isinstance(value, str):
            return value
        pieces, done = [], 0
        for start, end in self._spans(value, own):
            if start >= done:
                pieces += [value[done:start], MARK]
            done = max(done, end)
        return "".join([*pieces, value[done:]])

    def _spans(self, text: str, own: str) -> Iterator[tuple[int, int]]:
        found = list(_WORD.finditer(text))
        words = [each[0].casefold() for each in found]
        for start in range(len(words)):
            for length in self._lengths:
                run = tuple(words[start : start + length])
                if len(run) == length and run in self._runs and f" {' '.join(run)} " not in own:
                    yield found[start].start(), found[start + length - 1].end()


def texts_of_trial(body: str, verdict: str | None) -> list[str]:
    """Returns all that a stored trial's user and agent wrote."""
    fields = json.loads(body)
    steps = [step[name] for step in fields["steps"] for name in ("action", "trace", "observation")]
    return [fields["observation"], *steps, json.loads(verdict)["feedback"] if verdict else ""]


def _words_of(text: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(text)]


def _runs_of(text: str) -> Iterator[tuple[str, ...]]:
    words = _words_of(text)
    yield from ((word,) for word in words if _IDENTIFIER.fullmatch(word))
    yield from (tuple(words[start : start + _RUN]) for start in range(len(words) - _RUN + 1))
    yield from (tuple(line) for line in map(_words_of, text.splitlines()) if _SHORTEST_WHOLE <= len(line) < _RUN)
