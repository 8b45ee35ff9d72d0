"""Our own form of reply: a thought, and then `Action:` or `Answer:`."""

from __future__ import annotations

import itertools
import re

from reflexion_gym.text.structured import is_whole_json
from reflexion_gym.text.thinking import before_end_token, strip_thinking

LABEL_END = r"[*_`]{0,3}[ \t]{0,3}\d{0,4}[*_`]{0,3}[ \t]{0,3}:(?:\*\*|__(?=\s))?"
_INVENTED_OBSERVATION = re.compile(
    rf"^[ \t>#*_`-]{{0,12}}(?:observation{LABEL_END}|<(?:observation|information|tool_response)>)",
    re.IGNORECASE | re.MULTILINE,
)
_ACTION_OPENS_LINE = re.compile(rf"^[ \t>#*_`\d.)-]{{0,12}}(?:next[ ])?action{LABEL_END}", re.IGNORECASE | re.MULTILINE)
_ACTION_OPENS_SENTENCE = re.compile(rf"[.!?] \**Action{LABEL_END}")
_ACTION_INSIDE_LINE = re.compile(rf"\bAction{LABEL_END}")
_OPEN_CALL = re.compile(r"\w\[[^]\n]*\Z")
_ANSWER_OPENS_LINE = re.compile(rf"^[ \t>#*_`-]{{0,12}}(?:final[ ])?answer{LABEL_END}", re.IGNORECASE | re.MULTILINE)
_ANSWER_OPENS_SENTENCE = re.compile(rf"[.!?] \**(?:Final [Aa]|A)nswer{LABEL_END}")
_BULLET = re.compile(r"\A(?:>\s*|[-*•]\s+){1,3}")
_FENCED = re.compile(r"```[\w+-]{0,20}[ \t]{0,8}\n(.*?)(?:```|\Z)", re.DOTALL)
_PROSE = re.compile(r"[A-Z][a-z']* .*[.!?]", re.DOTALL)
_FENCE = re.compile(r"```\w*")
_ANY_TAG = re.compile(r"<(/?)\w{1,30}>")
_ANNOUNCEMENT = re.compile(r"[ \t]*(?:(?:I|We|Let)(?:'\w+)? |[A-Z]\w*[ \t]*\n)")
_MOST_RECAPS = 20


def spoken(reply: str, asked: str = "") -> str:
    """The reply without its thinking, up to its end token."""
    if is_whole_json(reply):  # Any mark in it is part of a string.
        return reply.strip()
    return before_end_token(strip_thinking(reply, asked)).strip()


def own_turn(reply: str, asked: str = "") -> str:
    """The same, up to where the model begins to invent the env's answer to its action."""
    reply = spoken(reply, asked)
    label = action_label(reply)
    marks = itertools.islice(_INVENTED_OBSERVATION.finditer(reply, label.end() if label else 1), _MOST_RECAPS)
    invented = next((mark for mark in marks if mark[0].endswith(">") or outside_tags(mark)), None)
    return (reply[: invented.start()] if invented else reply).strip()


def own_reasoning(reply: str, asked: str = "") -> str:
    """The same where no observation is due, so that one before the answer is only part of the reasoning."""
    return own_turn(reply, asked) if action_label(said := spoken(reply, asked)) else said


def outside_tags(label: re.Match[str] | None) -> re.Match[str] | None:
    """The label, unless it stands in something like `<notes>`, where it only recalls an earlier step."""
    tag = label and _ANY_TAG.search(label.string, label.end())
    return None if label and tag and tag[1] and f"<{tag[0][2:]}" in label.string[: label.start()] else label


def announces_only(value: str) -> bool:
    """Whether a label's value is a sentence or a lone word, so that the command itself may follow in another form."""
    return _ANNOUNCEMENT.match(value) is not None


def last_word(thinking: str) -> str:
    """Of a text that weighs several actions, the part from the last one on."""
    labels = [*_ACTION_OPENS_LINE.finditer(own_turn(thinking))]
    return labels[-1].string[labels[-1].start() :] if len(labels) > 1 else thinking


def without_action_label(line: str) -> str:
    label = _ACTION_OPENS_LINE.match(line)
    return _unmarked(line[label.end() :].strip()) if label else line


def labelled_action(reply: str) -> str | None:
    """What follows the first `Action:` label, or `None` without such a label."""
    label = action_label(reply)
    if label is None:
        return None
    return next(iter(plain_lines(reply[label.end() :])), "")


def labelled_answer(reply: str) -> str | None:
    """What follows the last `Answer:` label, or `None` without such a label."""
    label = answer_label(reply)
    return label and stated_answer(reply[label.end() :])


def split_answer(reply: str) -> tuple[str, str | None]:
    """The reasoning, and the answer that follows `Action:` or `Answer:`, which may take several lines."""
    prose = reply.partition("```")[0] or reply  # Code may have a variable of either name.
    label = action_label(prose) or answer_label(prose) or action_label(reply) or answer_label(reply)
    if label is None:
        return reply, None
    ends_sentence = reply[label.start()] in ".!?"
    return reply[: label.start() + ends_sentence].strip(), reply[label.end() :].strip()


def plain_lines(reply: str) -> list[str]:
    """The lines that say something, without the quoting and Markdown around them."""
    lines = (line.strip() for line in reply.splitlines())
    return [bare for line in lines if not _FENCE.fullmatch(line) and (bare := _unmarked(line))]


def _unmarked(line: str) -> str:
    """Marks that could be part of a command stay, as in `-5`, `ls *` or `__init__`."""
    line = _BULLET.sub("", line).removeprefix("**").removesuffix("**").strip()
    return line.strip("`").strip() if line.startswith("`") and line.endswith("`") else line


def action_label(reply: str) -> re.Match[str] | None:
    if ":" not in reply or "action" not in reply.lower():  # Far quicker than the patterns.
        return None
    labels = filter(None, (_ACTION_OPENS_LINE.search(reply), _ACTION_OPENS_SENTENCE.search(reply)))
    label = min(labels, key=re.Match.end, default=None) or _ACTION_INSIDE_LINE.search(reply)
    # As in Search[Missing in Action 2: The Beginning].
    return None if label and _OPEN_CALL.search(reply, max(0, label.start() - 200), label.start()) else label


def answer_label(reply: str) -> re.Match[str] | None:
    return next(reversed([*_ANSWER_OPENS_LINE.finditer(reply)] or [*_ANSWER_OPENS_SENTENCE.finditer(reply)]), None)


def stated_answer(text: str) -> str:
    """An answer without what models put around it: a fence, emphasis, or a closing remark in prose."""
    if fenced := _FENCED.search(text):
        return fenced[1].rstrip()
    paragraphs = text.strip().split("\n\n")
    if not _PROSE.fullmatch(paragraphs[0].strip()):
        while len(paragraphs) > 1 and _PROSE.fullmatch(paragraphs[-1]):
            paragraphs.pop()
    answer = "\n\n".join(paragraphs).strip()
    for mark in ("**", "```", "`"):
        if answer.startswith(mark) and answer.endswith(mark) and answer.count(mark) == 2:
            answer = answer[len(mark) : -len(mark)].strip()
    return answer
