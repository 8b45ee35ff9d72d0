"""The one reader of replies: the command that a reply states, in whatever form its model was taught.

Where a reply has several forms, the first of these counts:

1. JSON that opens the reply
2. an `Action:` label outside any tags
3. tags, such as `<action>`, `<search>` and `<answer>`
4. another label, such as `Act:` or `Command:`
5. a line that is a bare command
6. JSON after prose, `\\boxed{}`, or an `Answer:` label

Among actions the first counts, since later ones rest on invented observations. Among answers the last counts.
`final_answer` has the order for an env of one step.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from reflexion_gym.replies.labels import (
    LABEL_END,
    action_label,
    announces_only,
    answer_label,
    labelled_action,
    outside_tags,
    own_reasoning,
    own_turn,
    plain_lines,
    spoken,
    stated_answer,
    value_after,
)
from reflexion_gym.replies.structured import boxed, json_objects, opens_with_json

_ACTION_NAMES = ("action", "act", "command", "next_action", "move")
_ANSWER_NAMES = ("answer", "final_answer", "final")
_REASONING = r"(?:thoughts?|think|thinking|reason|reasoning|rationale|plan|explanation|analysis)"
_REASONING_LINE = re.compile(rf"[ \t>#*_`-]{{0,12}}{_REASONING}{LABEL_END}", re.IGNORECASE)
_OTHER_LABEL = re.compile(
    rf"(?:^[ \t>#*_`\d.)-]{{0,12}}|(?P<inline>[.!?] \**))"
    rf"(?P<name>act|(?:next |my |final |chosen )?(?:command|move)|(?:my|final|chosen) action|next step){LABEL_END}",
    re.IGNORECASE | re.MULTILINE,
)
_OPENS_WITH_TAG = re.compile(r"\s*(?:```\w*\s*|[`*]{1,2})?<\w{1,30}>")
_OPENS_WITH_CALL = re.compile(r"\W{0,3}\w+\[")
_NEXT_PARAGRAPH = re.compile(r"\n[ \t]{0,8}\n(?!\s{0,8}(?:\\[\[(]|\$|\\boxed))")
_LEADS_TO_A_BOX = re.compile(r"[$\\]|[A-Z][a-z']+,? ")  # a formula or a sentence, and no command
_BLANK_TO_FILL = re.compile(r"\\boxed(?=\{\s{0,3}(?:\\(?:phantom|q?quad|hspace|[,; ])|[?~]))|(?<=[-+=*/<>] )\\boxed")
_MOST_CANDIDATES = 20
_LONGEST_LINE = 5000
_DEEPEST = 4


class CommandSyntax(NamedTuple):
    """What the reader needs to know about an env's commands.

    Args:
        is_command: Says whether a line is one of the env's commands.
        verbs: The verbs of its commands. They may also serve as tags, as in `<search>`.
        as_answer: Turns a final answer into a command.
        one_step: Whether the env ends after one action.
        asked: The env's prompt, if we do not know its commands. Any form that it mentions is left for the env to read.
        reads_answer_label: Whether the env reads an `Answer:` label itself.
    """

    is_command: Callable[[str], object] = lambda line: False
    verbs: Sequence[str] = ()
    as_answer: Callable[[str], str] = str
    one_step: bool = False
    asked: str | None = None
    reads_answer_label: bool = False


class _Statement(NamedTuple):
    text: str
    is_answer: bool = False


def in_our_form(action: str, dialect: CommandSyntax) -> str:
    """Returns the model's own turn. If it states its command in another form, returns `Action:` and that command.

    Args:
        action: The model's whole reply.
        dialect: What the env's commands look like.
    """
    command = restated_command(action, dialect)
    return turn_of(action, dialect) if command is None else f"Action: {command}"


def turn_of(action: str, dialect: CommandSyntax) -> str:
    """Returns the reply without its thinking, and without the later turns that the model made up.

    Args:
        action: The model's whole reply.
        dialect: What the env's commands look like.
    """
    return (own_reasoning if dialect.one_step else own_turn)(action, dialect.asked or "")


def restated_command(action: str, dialect: CommandSyntax) -> str | None:
    """Returns the command if the reply states it in another form than after `Action:`, and else `None`.

    Args:
        action: The model's whole reply.
        dialect: What the env's commands look like.
    """
    turn = turn_of(action, dialect)
    stated = _statement(turn, dialect)
    if stated is None and not action_label(turn) and not _has_bare_command(turn, dialect):
        # What looked like an invented observation may be a recap that comes before the action.
        stated = _statement(spoken(action, dialect.asked or ""), dialect)
        stated = None if stated is None or stated.is_answer else stated
    if stated is None:
        return None
    for _ in range(_DEEPEST):
        if (inner := _inner(stated.text, dialect)) is None:
            break
        stated = _Statement(inner.text, stated.is_answer or inner.is_answer)
    return dialect.as_answer(stated.text) if stated.is_answer else stated.text


def unwrapped(answer: str, dialect: CommandSyntax) -> str:
    """Returns an answer without the tags, box or JSON around it.

    Args:
        answer: The answer as the model wrote it.
        dialect: What the env's commands look like.
    """
    inner = _wrapped(answer, dialect)
    return answer if inner is None else inner.text


def _statement(reply: str, dialect: CommandSyntax) -> _Statement | None:
    if opens_with_json(reply) and (stated := _in_json(reply, dialect)):
        return stated
    first = action_label(reply)
    if label := outside_tags(first):
        value = value_after(label)
        is_mid_sentence = label[0].startswith("A") and label.start() and reply[label.start() - 1] != "\n"
        may_go_on = is_mid_sentence or (announces_only(value) and not dialect.is_command(value.partition("\n")[0]))
        return (_tagged(reply, dialect) if may_go_on else None) or _wrapped(value, dialect)
    if first and (later := labelled_action(reply[first.end() :].rpartition("</")[2].partition(">")[2])):
        return _Statement(later)
    stated = _tagged(reply, dialect) or _after_other_label(reply, dialect)
    # An answer beside `Search[...]` rests on a page that the model has not seen.
    if stated and not (stated.is_answer and dialect.verbs and not dialect.one_step):
        return stated
    if _has_bare_command(reply, dialect):
        return None
    return stated or _in_json(reply, dialect) or _in_box(reply, dialect) or _after_answer_label(reply, dialect)


def _inner(text: str, dialect: CommandSyntax) -> _Statement | None:
    for label, is_answer in ((action_label(text), False), (answer_label(text), True)):
        if label and label.start() == 0 and (value := text[label.end() :].strip()):
            return _Statement(value, is_answer)
    return _wrapped(text, dialect)


def _wrapped(value: str, dialect: CommandSyntax) -> _Statement | None:
    """Returns what a value holds, if the value is itself JSON, a tag or a box."""
    if opens_with_json(value):
        return _in_json(value.lstrip(), dialect)
    if _OPENS_WITH_TAG.match(value):
        return _tagged(value, dialect)
    paragraph = _NEXT_PARAGRAPH.split(value[:_LONGEST_LINE].strip(), maxsplit=1)[0]
    line = next(iter(plain_lines(paragraph)), "")
    leads_to_a_box = _LEADS_TO_A_BOX.match(line) and not _OPENS_WITH_CALL.match(line) and not dialect.is_command(line)
    return _in_box(paragraph, dialect) if leads_to_a_box else None


def _in_json(reply: str, dialect: CommandSyntax) -> _Statement | None:
    if asks_for(dialect, "json", '{"'):
        return None
    for given in json_objects(reply)[:1]:
        fields = {re.sub(r"\W", "_", str(name).lower()): value for name, value in given.items()}
        is_reasoning = [bool(re.fullmatch(_REASONING, name)) for name in fields]
        if dialect.asked is not None and not (any(is_reasoning) and is_reasoning.count(False) == 1):
            return None  # The env may take JSON as its commands.
        answer = _scalar(fields.get("action_input", fields.get("answer")))
        if answer and _scalar(fields.get("action")).lower() in ("final answer", "answer", "finish"):
            return _Statement(answer, True)
        for name in (*_ACTION_NAMES, *_ANSWER_NAMES, *(("label", "verdict") if dialect.asked is None else ())):
            if text := _scalar(fields.get(name)):
                return _Statement(text, name not in _ACTION_NAMES)
        for verb in dialect.verbs:
            if text := _scalar(fields.get(verb.lower())):
                return _Statement(f"{verb}[{text}]")
    return None


def _tagged(reply: str, dialect: CommandSyntax) -> _Statement | None:
    known = (*_ACTION_NAMES, *_ANSWER_NAMES, *dialect.verbs)
    names = "|".join(name for name in known if not asks_for(dialect, f"<{name}>")) or "(?!)"
    found = []
    for tag in re.finditer(rf"(?is)<({names})>((?:(?!</?\1>).)*)(</\1>)?", reply):
        line = reply[max(0, tag.start() - _LONGEST_LINE) : tag.start()].rpartition("\n")[2]
        ends_line = not reply[tag.end() : tag.end() + 80].partition("\n")[0].strip(" .`*\r")
        text, name = tag[2].strip(), tag[1].lower()
        # A stop sequence takes the closing tag away.
        is_whole = tag[3] or (tag.end() == len(reply) and "\n" not in text and line.strip()[-1:] in ("", ">"))
        if is_whole and text not in ("", "and", "...") and (ends_line or not _REASONING_LINE.match(line)):
            is_verb = name not in (*_ACTION_NAMES, *_ANSWER_NAMES)
            found.append(_Statement(f"{name}[{' '.join(text.split())}]" if is_verb else text, name in _ANSWER_NAMES))
    answers = [each for each in found if each.is_answer]
    return answers[-1] if answers and (dialect.one_step or found[0].is_answer) else next(iter(found), None)


def _after_other_label(reply: str, dialect: CommandSyntax) -> _Statement | None:
    if any(map(dialect.is_command, plain_lines(reply[:_LONGEST_LINE])[:1])):
        return None
    for label in itertools.islice(_OTHER_LABEL.finditer(reply), _MOST_CANDIDATES):
        value, *more = plain_lines(reply[label.end() : label.end() + _LONGEST_LINE]) or [""]
        is_firm = label["name"] in ("Act", "Command")
        if dialect.is_command(value) and (is_firm or not label["inline"]):
            return _Statement(value)
        is_last = value and not more and not label["inline"] and label["name"].lower() != "next step"
        # In an env that we do not know, a line such as `move: e2e4` may be the command, or part of a longer one.
        is_ours = is_firm and (label.start() == 0 or _REASONING_LINE.match(reply))
        may_read = dialect.asked is None or (is_ours and not asks_for(dialect, f"{label['name']}:"))
        if is_last and may_read and not _has_bare_command(reply, dialect):
            return _Statement(value)
    return None


def _after_answer_label(reply: str, dialect: CommandSyntax) -> _Statement | None:
    label = answer_label(reply)
    if label is None or dialect.asked is not None:
        return None
    text = stated_answer(value_after(label))
    if dialect.reads_answer_label:
        return _wrapped(text, dialect)
    return _Statement(text, True) if text else None


def _in_box(reply: str, dialect: CommandSyntax) -> _Statement | None:
    if "\\boxed" not in reply or asks_for(dialect, "boxed", "latex") or "```" in reply:
        return None
    if not dialect.one_step:  # Where more steps may follow, a box in a thought is only an idea.
        reply = "\n".join(line for line in reply.splitlines() if not _REASONING_LINE.match(line))
    if label := answer_label(reply):  # A box in a later remark is not the answer.
        reply = _NEXT_PARAGRAPH.split(reply[label.end() :].strip(), maxsplit=1)[0]
    is_a_command = dialect.asked is not None and re.match(r"[a-z]+ [^\n]*\Z", reply)
    text = None if is_a_command else boxed(reply)
    return None if text is None else _Statement(text, True)


def _has_bare_command(reply: str, dialect: CommandSyntax) -> bool:
    return any(map(dialect.is_command, plain_lines(reply[: 4 * _LONGEST_LINE])))


def asks_for(dialect: CommandSyntax, *forms: str) -> bool:
    """Returns whether the env's prompt mentions one of these forms. A box that is a blank to fill in does not count.

    Args:
        dialect: What the env's commands look like.
        *forms: Texts to look for, such as `boxed` or `<answer>`.
    """
    if dialect.asked is None:
        return False
    asked = _BLANK_TO_FILL.sub("", dialect.asked).lower()
    return any(form.lower() in asked for form in forms)


def _scalar(value: Any) -> str:
    return str(value).strip() if isinstance(value, str | int | float) else ""
