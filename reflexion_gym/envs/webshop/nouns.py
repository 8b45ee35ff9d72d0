"""Finding the nouns of a title, by which the reward tells a product's type."""

from __future__ import annotations

import functools
import re
import threading
from collections.abc import Callable, Sequence
from typing import Any

from reflexion_gym.core.errors import MissingExtraError, missing_extra, unknown_name
from reflexion_gym.plumbing.search.words import FUNCTION_WORDS

NounFinder = Callable[[str], Sequence[str]]

_SPACY_MODEL = "en_core_web_sm"
_TOKEN = re.compile(r"[^\W_]+(?:[.,][^\W_]+)*")
_spacy_lock = threading.Lock()


def noun_finder(choice: str | NounFinder) -> NounFinder:
    if callable(choice):
        return choice
    if choice == "spacy":
        _pipeline()
        return spacy_nouns
    if choice != "simple":
        raise unknown_name("noun finder", choice, ("simple", "spacy"))
    return simple_nouns


def simple_nouns(title: str) -> list[str]:
    """Approximates spaCy's nouns by dropping only function words and numbers.

    That comes close, because titles are capitalised, and so spaCy takes nearly every word in them for a name.
    """
    words = _TOKEN.findall(re.sub(r"['\u2019]s\b", "", title.lower()))
    return [word for word in words if word not in FUNCTION_WORDS and any(map(str.isalpha, word))]


def spacy_nouns(title: str) -> list[str]:
    with _spacy_lock:
        return [token.text.lower() for token in _pipeline()(title) if token.pos_ in ("NOUN", "PROPN")]


@functools.cache
def _pipeline() -> Any:
    try:
        import spacy
    except ImportError as error:
        raise missing_extra("spacy", 'nouns="spacy"') from error
    try:
        return spacy.load(_SPACY_MODEL)
    except OSError as error:
        raise MissingExtraError(f'nouns="spacy" needs a model. Run: python -m spacy download {_SPACY_MODEL}') from error
