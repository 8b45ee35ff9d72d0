"""Whether two short rules say the same."""

from __future__ import annotations

import functools
import re

from reflexion_gym.plumbing.search.words import search_terms

_NEGATION = re.compile(r"\b(?:no|not|never|avoid\w*|without|except|unless|cannot|instead|rather)\b|n['\u2019]t\b")
_EMPHASIS = frozenset(search_terms("always make sure ensure remember you your should must do"))
_LEAST_SHARED = 0.6  # of the longer rule's words


def says_the_same(one: str, other: str) -> bool:
    """Returns whether one rule is the other with a few words added, none of which negates it.

    A single word in the place of another makes a new rule, since that word is often all that the rule is about.
    """
    (words, negations), (other_words, other_negations) = _parts(one), _parts(other)
    shorter, longer = sorted((words, other_words), key=len)
    if negations != other_negations or len(shorter) < _LEAST_SHARED * len(longer) or not shorter:
        return one == other
    rest = iter(longer)
    return all(word in rest for word in shorter)


@functools.lru_cache(maxsize=1024)
def _parts(rule: str) -> tuple[list[str], int]:
    """Returns the rule's words and signs in order, without those that only stress it, and its number of negations."""
    pieces = re.findall(r"[<>=!*/+%]+|[^<>=!*/+%]+", rule.rstrip("!. ").replace("**", ""))
    words = [word for piece in pieces for word in ([piece] if piece[0] in "<>=!*/+%" else search_terms(piece))]
    return [word for word in words if word not in _EMPHASIS], len(_NEGATION.findall(rule.lower()))
