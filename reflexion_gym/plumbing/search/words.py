"""Text to search terms, as Lucene's English analyser does it."""

from __future__ import annotations

import functools
import re
import threading

import Stemmer

STOP_WORDS = frozenset(
    "a an and are as at be but by for if in into is it no not of on or such that the their then there these they "  # noqa: SIM905
    "this to was will with".split()
)
_SEARCHED_FUNCTION_WORDS = """
about above after all also any before both can down each every from has have her his its more most my only other our
out over own per so some than too under up very via when which who while within without you your
one two three four five six seven eight nine ten
"""
# Words that name no topic. Lucene drops only the stop words among them. WebShop's reward depends on this set.
FUNCTION_WORDS = STOP_WORDS | set(_SEARCHED_FUNCTION_WORDS.split())
_IDEOGRAPH = r"\u3040-\u309f\u3400-\u9fff"
_LETTER = r"[^\W\d_]"
# Unicode's word breaks: "don't", "u.s.a" and "60.00" stay whole, and each ideograph is a word.
_WORD = re.compile(
    rf"[^\W{_IDEOGRAPH}]+(?:(?:(?<={_LETTER})[.:'\u2019](?={_LETTER})|(?<=\d)[.,;'\u2019](?=\d))[^\W{_IDEOGRAPH}]+)*"
    rf"|[{_IDEOGRAPH}]"
)
_stemmer = Stemmer.Stemmer("porter", 0)
_stemmer_lock = threading.Lock()


def search_terms(text: str) -> list[str]:
    """Returns the text's words in lower case and stemmed, without stop words.

    Args:
        text: A document or a query.
    """
    return [term for term in map(_term, _WORD.findall(text.lower())) if term]


@functools.lru_cache(maxsize=1 << 17)
def _term(word: str) -> str:
    word = word.removesuffix("'s").removesuffix("\u2019s")
    if word in STOP_WORDS:
        return ""
    if len(word) <= 2:
        return word
    with _stemmer_lock:
        stem: str = _stemmer.stemWord(word)
    return stem
