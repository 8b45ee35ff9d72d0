"""Recognising the PDDL domains and text grammars whose rules the native engine implements."""

from __future__ import annotations

import functools
import hashlib
import re
from typing import NamedTuple

from reflexion_gym.envs.alfworld.game_file import GameText, Grammar


class UnknownRulesError(Exception):
    """The game uses something that the native engine has not been checked against."""


class GameRules(NamedTuple):
    """The rules that differ between the known versions of ALFWorld."""

    grammar: Grammar
    washes: frozenset[str]  # the receptacle kinds at which `clean` works


_ANY_SINK = frozenset({"sink", "sinkbasin"})
PACKAGE_RULES = GameRules("move", frozenset({"sinkbasin"}))

# By digest, since a single changed word may be a changed rule. In both tables the entries are those of
# the old game files, of the new game files, and of the alfworld 0.4.2 package.
_DOMAINS = {
    "0c42dbe9f67ce247": GameRules("put", _ANY_SINK),
    "e733dcfa5154f9d5": GameRules("move", _ANY_SINK),
    "915e118f4f32b4d8": PACKAGE_RULES,
}
_GRAMMARS = {
    "a546be9da25a71f6": "put",
    "2ee6c7f25c7472f4": "move",
    "32bd52ff2c3de0e8": "move",
}

_TASK = re.compile(r'"Your task is to: ([^"\\#{}\[\]|]*)"')


def recognise(game: GameText) -> tuple[GameRules, str]:
    """Returns the game's rules and its task sentence, or raises `UnknownRulesError`."""
    rules = _DOMAINS.get(_domain_digest(game.pddl_domain))
    if rules is None:
        raise UnknownRulesError("its PDDL domain is not one of ALFWorld's known ones")
    task = _TASK.search(game.grammar)
    if not task or _GRAMMARS.get(_grammar_digest(game.grammar.replace(task[0], "", 1))) != rules.grammar:
        raise UnknownRulesError("its grammar is not one of ALFWorld's known ones")
    return rules, task[1]


def pddl_words(pddl: str) -> str:
    """Returns the PDDL without comments, in lower case and with uniform spacing."""
    bare = re.sub(r";.*", "", pddl).lower()
    return " ".join(bare.replace("(", " ( ").replace(")", " ) ").split())


@functools.lru_cache(maxsize=8)
def _domain_digest(domain: str) -> str:
    return _digest(pddl_words(domain))


@functools.lru_cache(maxsize=8)
def _grammar_digest(grammar: str) -> str:
    return _digest(grammar.strip())


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
