"""Finding the shell command in an action. Text after the first `<<` is left alone, as it may be a file's content."""

from __future__ import annotations

import re

from reflexion_gym.envs.tools import tool_schema
from reflexion_gym.replies.labels import action_label, spoken, value_after
from reflexion_gym.replies.tool_markup import has_call_markup

SUBMIT = "submit"
TOOLS = (
    tool_schema("shell", "Runs a shell command in the folder.", command="The command line."),
    tool_schema(SUBMIT, "Hands in the files as they are now."),
)

# A block in any language, so that the end of one is never taken for the start of another.
_FENCED = re.compile(r"^ {0,3}(`{3,})([^`\n]*)\n(.*?)(?:^ {0,3}\1[ \t\r]*$|\Z)", re.M | re.S)
_SHELLS = ("", "bash", "sh", "shell", "zsh", "console")
_OPENS_AS_A_CALL = re.compile(
    r'^(?:\W*Action\W*)?(?:\[?\s*\{\s*"|```(?:json|tool)|\[?(?:shell|submit)\()', re.MULTILINE
)
_NEXT_TURN = re.compile(r"\n\W{0,2}(?:Observation|Thought|Action)(?: \d+)?\W{0,2}:.*", re.DOTALL)
_HERE_DOCUMENT = re.compile(r"<<-? ?['\"]?(\w+)(?:.*?^\s*\1$|.*)", re.MULTILINE | re.DOTALL)
_SUBMITS = re.compile(r"\W*submit\W*", re.IGNORECASE)


def may_be_a_call(action: str) -> bool:
    head = action.partition("<<")[0]
    return has_call_markup(head) or _OPENS_AS_A_CALL.search(spoken(head)) is not None


def command_in(action: str) -> str:
    """Returns what follows `Action:`, or else what a fence holds, or else the whole action."""
    text = spoken(action) if action.lstrip().startswith("<") or "</think>" in action.partition("<<")[0] else action
    head = text.partition("<<")[0]
    if (label := action_label(head)) and _is_at_the_start_of_a_line(label):
        text = _without_the_next_turn(value_after(label) + text[len(label.string) :])
    text = text.strip()
    fenced = next((block for block in _FENCED.finditer(text) if block[2].strip() in _SHELLS), None)
    if fenced and "<<" not in text[: fenced.start()]:
        text = fenced[3].strip()
    elif re.fullmatch(r"`[^`\n]+`", text):
        text = text[1:-1]
    return SUBMIT if _SUBMITS.fullmatch(text) else text


def _is_at_the_start_of_a_line(label: re.Match[str]) -> bool:
    before = label.string[: label.start()].rpartition("\n")[2]
    return not before.strip() or before.lstrip("*# ").startswith("Thought")


def _without_the_next_turn(text: str) -> str:
    """Cuts off an observation that the model made up."""
    written = max((document.end() for document in _HERE_DOCUMENT.finditer(text)), default=0)
    return text[:written] + _NEXT_TURN.sub("", text[written:])
