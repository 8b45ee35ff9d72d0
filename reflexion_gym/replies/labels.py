"""Our own form of reply: a thought, and then `Action:` or `Answer:`."""

from __future__ import annotations

import itertools
import re

from reflexion_gym.core.usage import Completion
from reflexion_gym.replies.structured import is_whole_json
from reflexion_gym.replies.thinking import before_end_token, strip_thinking, without_box_tokens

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
_FINAL_ANSWER = re.compile(rf"^[ \t>#*_`-]{{0,12}}final[ ]answer{LABEL_END}", re.IGNORECASE | re.MULTILINE)
_NEXT_QUESTION = re.compile(rf"^[ \t>#*_`-]{{0,12}}(?:question|task|problem){LABEL_END}", re.IGNORECASE | re.MULTILINE)
_REMARK = re.compile(
    r"\n[ \t*_#]{0,8}(?:Explanation|Reason(?:ing)?|Rationale|Justification|Note|Confidence|Check|Thought)[*_]{0,2}:"
)
_CLOSING_STARS = re.compile(r"\*\*(?=[.!]?[ \t\r]*$)", re.MULTILINE)
_BULLET = re.compile(r"\A(?:>\s*|[-*•]\s+){1,3}")
_FENCED = re.compile(r"```[\w+-]{0,20}[ \t]{0,8}\n(.*?)(?:```|\Z)", re.DOTALL)
_PROSE = re.compile(r"[A-Z][a-z']* .*[.!?]", re.DOTALL)
_FENCE = re.compile(r"```\w*")
_ANY_TAG = re.compile(r"<(/?)\w{1,30}>")
_ANNOUNCEMENT = re.compile(r"[ \t]*(?:(?:I|We|Let)(?:'\w+)? |[A-Z]\w*[ \t]*\n)")
_MOST_RECAPS = 20
_LABELS = "thought|think|reasoning|action|act|command|(?:final )?answer|verdict"
_LIKE_AN_ANSWER = re.compile(
    rf"[\s>#*_`-]{{0,12}}(?:(?:{_LABELS}){LABEL_END}|[<{{\[]|\w+\[|\\boxed)"
    r"|(?-i:\s*(?:def|import|from|fn|use|class) \w)|(?:.{0,200}\n\s*)?```",
    re.IGNORECASE,
)
_WORDS_OF_DOUBT = re.compile(r"\b(?:okay|alright|hmm+|wait|maybe|perhaps|the user)\b", re.IGNORECASE)
_LONGEST_BARE_ANSWER = 200


class _Cleaned(str):
    """A reply whose thinking has been removed. The type keeps it from being cleaned again by other rules."""


def spoken(reply: str, asked: str = "") -> str:
    """Returns the reply without its thinking, up to its end token.

    Args:
        reply: The model's reply.
        asked: The prompt. Tags that it mentions are not taken for thinking.
    """
    if isinstance(reply, _Cleaned):
        return reply
    if is_whole_json(reply):  # Any mark in it is part of a string.
        return _Cleaned(reply.strip())
    return _Cleaned(without_box_tokens(before_end_token(strip_thinking(reply, asked))).strip())


def own_turn(reply: str, asked: str = "") -> str:
    """Returns what `spoken` does, up to where the model begins to invent the env's answer to its action.

    Args:
        reply: The model's reply.
        asked: The prompt. Tags that it mentions are not taken for thinking.
    """
    reply = spoken(reply, asked)
    label = action_label(reply)
    marks = itertools.islice(_INVENTED_OBSERVATION.finditer(reply, label.end() if label else 1), _MOST_RECAPS)
    invented = next((mark for mark in marks if mark[0].endswith(">") or outside_tags(mark)), None)
    return _Cleaned(reply[: invented.start()].strip()) if invented else reply


def own_reasoning(reply: str, asked: str = "") -> str:
    """Returns what `own_turn` does, for an env of one step. An observation before the answer is kept, as reasoning.

    Args:
        reply: The model's reply.
        asked: The prompt. Tags that it mentions are not taken for thinking.
    """
    said = spoken(reply, asked)
    if not action_label(said):
        return said
    turn = own_turn(said)
    # A model may act out a calculation before it answers. It may also make up the next question.
    played_on = said[len(turn) :]
    return said if _FINAL_ANSWER.search(played_on) and not _NEXT_QUESTION.search(played_on) else turn


def outside_tags(label: re.Match[str] | None) -> re.Match[str] | None:
    """Returns the label, or `None` if it stands in tags such as `<notes>`, where it only recalls an earlier step.

    Args:
        label: The match of a label, such as `Action:`.
    """
    tag = label and _ANY_TAG.search(label.string, label.end())
    return None if label and tag and tag[1] and f"<{tag[0][2:]}" in label.string[: label.start()] else label


def announces_only(value: str) -> bool:
    """Returns whether a label's value is a sentence or a lone word, so that the command itself may still follow.

    Args:
        value: The text after the label.
    """
    return _ANNOUNCEMENT.match(value) is not None


def from_last_action(thinking: str) -> str:
    """Returns the text from its last `Action:` line on, if it has several, and else all of it.

    Args:
        thinking: A reply that the server put into the field for reasoning.
    """
    labels = [*_ACTION_OPENS_LINE.finditer(own_turn(thinking))]
    return labels[-1].string[labels[-1].start() :] if len(labels) > 1 else thinking


def without_action_label(line: str) -> str:
    """Returns the line without an `Action:` label at its start.

    Args:
        line: One line of a reply.
    """
    label = _ACTION_OPENS_LINE.match(line)
    return _unmarked(line[label.end() :].strip()) if label else line


def labelled_action(reply: str) -> str | None:
    """Returns the line that follows the first `Action:` label, or `None` without such a label.

    Args:
        reply: The model's reply.
    """
    label = action_label(reply)
    if label is None:
        return None
    return next(iter(plain_lines(value_after(label))), "")


def labelled_lines(reply: str) -> str | None:
    """Returns all lines after the first `Action:` label, or the content of a fence that opens them.

    Args:
        reply: The model's reply.
    """
    label = action_label(reply)
    if label is None:
        return None
    value = value_after(label).strip()
    fenced = _FENCED.match(value)
    return fenced[1].rstrip() if fenced else value


def labelled_answer(reply: str) -> str | None:
    """Returns what follows the last `Answer:` label, or `None` without such a label.

    Args:
        reply: The model's reply.
    """
    label = answer_label(reply)
    return label and stated_answer(value_after(label))


def split_answer(reply: str) -> tuple[str, str | None]:
    """Returns the reasoning, and the answer that follows `Action:` or `Answer:`. Without a label, that is `None`.

    Args:
        reply: The model's reply.
    """
    prose = reply.partition("```")[0] or reply  # Code may have a variable of either name.
    label = action_label(prose) or answer_label(prose) or action_label(reply) or answer_label(reply)
    if label is None:
        return reply, None
    ends_sentence = reply[label.start()] in ".!?"
    return reply[: label.start() + ends_sentence].strip(), (value_after(label) + reply[len(label.string) :]).strip()


def value_after(label: re.Match[str]) -> str:
    """Returns all that follows a label. If the label opened a bold line, the stars that close it are left out.

    Args:
        label: The match of a label, such as `Action:`.
    """
    value = label.string[label.end() :]
    return _CLOSING_STARS.sub("", value, count=1) if label[0].count("**") == 1 and label[0][-1] == ":" else value


def answer_labels(reply: str) -> list[re.Match[str]]:
    """Returns the `Action:` and `Answer:` labels that open a line or a sentence, in their order.

    Args:
        reply: The model's reply.
    """
    patterns = (_ACTION_OPENS_LINE, _ACTION_OPENS_SENTENCE, _ANSWER_OPENS_LINE, _ANSWER_OPENS_SENTENCE)
    return sorted((label for pattern in patterns for label in pattern.finditer(reply)), key=re.Match.end)


def plain_lines(reply: str) -> list[str]:
    """Returns the lines that hold text, without the quoting and Markdown around them.

    Args:
        reply: The model's reply.
    """
    lines = (line.strip() for line in reply.splitlines())
    return [bare for line in lines if not _FENCE.fullmatch(line) and (bare := _unmarked(line))]


def _unmarked(line: str) -> str:
    """Returns the line without Markdown. Marks that could be part of a command stay, as in `-5` or `ls *`."""
    line = _BULLET.sub("", line).removeprefix("**").removesuffix("**").strip()
    return line.strip("`").strip() if line.startswith("`") and line.endswith("`") else line


def action_label(reply: str) -> re.Match[str] | None:
    """Returns the match of the first `Action:` label, or `None`.

    Args:
        reply: The model's reply.
    """
    if ":" not in reply or "action" not in reply.lower():  # Far quicker than the patterns.
        return None
    labels = filter(None, (_ACTION_OPENS_LINE.search(reply), _ACTION_OPENS_SENTENCE.search(reply)))
    label = min(labels, key=re.Match.end, default=None) or _ACTION_INSIDE_LINE.search(reply)
    # As in Search[Missing in Action 2: The Beginning].
    return None if label and _OPEN_CALL.search(reply, max(0, label.start() - 200), label.start()) else label


def answer_label(reply: str) -> re.Match[str] | None:
    """Returns the match of the last `Answer:` label, or `None`.

    Args:
        reply: The model's reply.
    """
    return next(reversed([*_ANSWER_OPENS_LINE.finditer(reply)] or [*_ANSWER_OPENS_SENTENCE.finditer(reply)]), None)


def stated_answer(text: str) -> str:
    """Returns an answer without what models put around it: a fence, emphasis, or a closing remark in prose.

    Args:
        text: The text after the answer's label.
    """
    text = text.replace("\r\n", "\n")
    fenced = _FENCED.search(text)
    if fenced and _leads_up_to_it(text[: fenced.start()]):
        return fenced[1].rstrip()
    if fenced:  # The answer came first, and the code only checks it.
        text = text[: fenced.start()].strip().partition("\n\n")[0]
    text = _REMARK.split(text.strip(), maxsplit=1)[0]
    paragraphs = text.strip().split("\n\n")
    if not _PROSE.fullmatch(paragraphs[0].strip()):
        while len(paragraphs) > 1 and _PROSE.fullmatch(paragraphs[-1]):
            paragraphs.pop()
    answer = "\n\n".join(paragraphs).strip()
    for mark in ("**", "```", "`"):
        if answer.startswith(mark) and answer.endswith(mark) and answer.count(mark) == 2:
            answer = answer[len(mark) : -len(mark)].strip()
    return answer


def _leads_up_to_it(before_a_fence: str) -> bool:
    """Returns whether the text only introduces the fence, and is no answer by itself."""
    first = before_a_fence.strip().partition("\n\n")[0].strip(" *")
    if not first or first.endswith(":"):
        return True
    is_a_sentence = _ANNOUNCEMENT.match(first) is not None or len(first.split()) > 3
    return is_a_sentence and not re.search(r"answer is .{1,80}\.\Z", first)


def usable_text(completion: Completion) -> str:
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
