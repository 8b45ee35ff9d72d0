"""Deciding whether a reply that hit the token limit is an answer or unfinished thinking."""

from __future__ import annotations

import re

from reflexion_gym.core.usage import Completion
from reflexion_gym.replies.labels import LABEL_END, action_label, own_turn

_LABELS = "thought|think|reasoning|action|act|command|(?:final )?answer|verdict"
_LIKE_AN_ANSWER = re.compile(
    rf"[\s>#*_`-]{{0,12}}(?:(?:{_LABELS}){LABEL_END}|[<{{\[]|\w+\[|\\boxed)"
    r"|(?-i:\s*(?:def|import|from|fn|use|class) \w)|(?:.{0,200}\n\s*)?```",
    re.IGNORECASE,
)
_WORDS_OF_DOUBT = re.compile(r"\b(?:okay|alright|hmm+|wait|maybe|perhaps|the user)\b", re.IGNORECASE)
_LONGEST_BARE_ANSWER = 200


def said_by(completion: Completion) -> str:
    """Returns a reply's text, or "" if it was cut off and may be only thinking.

    Many chat templates open the thinking block themselves, so a reply that is cut off there has no mark at all. We read
    a cut-off reply only if its thinking had ended, it begins as an answer does, it goes on to invent an observation
    without any words of doubt, or it is one short line.

    Args:
        completion: The model's reply.
    """
    text = completion.text.strip()
    if not completion.cut_off or completion.thought or _LIKE_AN_ANSWER.match(text):
        return completion.text
    is_short = len(text) <= _LONGEST_BARE_ANSWER and "\n" not in text
    plays_on = action_label(text) and own_turn(text) != text and not _WORDS_OF_DOUBT.search(text)
    return completion.text if is_short or plays_on else ""
