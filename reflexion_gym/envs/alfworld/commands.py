"""The game's commands: offering them as tools, and finding one in an agent's reply.

We correct a command's wording, and never swap it for another command.
"""

from __future__ import annotations

import re

from reflexion_gym.envs.alfworld.game_file import Grammar
from reflexion_gym.envs.alfworld.observations import THING
from reflexion_gym.envs.alfworld.wording import PLACE_COMMAND
from reflexion_gym.envs.tools import tool_schema
from reflexion_gym.replies.labels import labelled_action, own_turn, plain_lines
from reflexion_gym.replies.statements import CommandSyntax, in_our_form

_MEANINGS = {"thing": "A thing and its number, such as mug 1.", "place": "A place and its number, such as desk 1."}
# For each tool: its command, and what it does.
_TOOLS = {
    "go_to": ("go to {place}", "Go to one of the places listed at the start."),
    "open": ("open {place}", "Open the place where you stand."),
    "close": ("close {place}", "Close the place where you stand."),
    "take": ("take {thing} from {place}", "Take a thing from the place where you stand. You can hold only one."),
    "put": ("put {thing} in/on {place}", "Put the thing that you hold in or on the place where you stand."),
    "clean": ("clean {thing} with {place}", "Clean the thing that you hold, at a sinkbasin."),
    "heat": ("heat {thing} with {place}", "Heat the thing that you hold, at a microwave."),
    "cool": ("cool {thing} with {place}", "Cool the thing that you hold, at a fridge."),
    "use": ("use {thing}", "Turn on a lamp at the place where you stand."),
    "examine": ("examine {place}", "Look at the place where you stand, or at the thing that you hold."),
    "inventory": ("inventory", "See what you hold."),
    "look": ("look", "See where you stand."),
}
TOOL_COMMANDS = {name: command for name, (command, _) in _TOOLS.items()}
TOOL_SCHEMAS = [
    tool_schema(name, purpose, **{field: meaning for field, meaning in _MEANINGS.items() if f"{{{field}}}" in command})
    for name, (command, purpose) in _TOOLS.items()
]

THINK = "think:"
_THOUGHT = re.compile(r"(think|thought)\s?\d*\**\s?:\**\s*", re.IGNORECASE)
_COMMAND = re.compile(
    rf"look|inventory|help|(?:go to|open|close|examine|use) {THING}"
    rf"|(?:take|put|move|place|clean|heat|cool|slice) {THING} [a-z/]+ {THING}"
)
_ARTICLE = re.compile(rf"\bthe (?={THING})")
# What models write after a whole command: its purpose, a remark, or the next command.
_TEXT_AFTER_COMMAND = re.compile(r"[.,;:] | [(#-]| (?:to|and|then|so|again|first|because|for|in order) ?\b")
_PLACE = re.compile(rf"(?:put|move|place) ({THING}) (?:in/on|on/in|in|on|into|onto|inside|to) ({THING})")
_OTHER_WORDINGS = (
    (re.compile(r" (?:in ?/ ?on|on ?/ ?in|in or on|on top of) "), " in/on "),
    (re.compile(r"\A(?:goto|go_to) "), "go to "),
)
# A name without its number still makes a command, though one that the game cannot carry out.
_NAME = r"[a-z]+(?: [a-z]+)?(?: ?\d+)?"
_WELL_FORMED = re.compile(
    rf"look|inventory|help|(?:go to|open|close|examine|use|take) {_NAME}"
    rf"|(?:take|put|move|clean|heat|cool|slice) {_NAME} (?:in/on|in|on|to|from|with) {_NAME}"
)


def parse_command(action: str, grammar: Grammar, *, strict: bool) -> str:
    line = _command_line(in_our_form(action, _DIALECT))
    if thought := _THOUGHT.match(line):
        return f"{THINK} {line[thought.end() :]}".strip()
    if strict:
        return line
    command = _tidy(line)
    whole = _COMMAND.match(command)
    if whole and " " in whole[0] and _TEXT_AFTER_COMMAND.match(command, whole.end()):
        command = whole[0]
    place = _PLACE.fullmatch(command)
    return PLACE_COMMAND[grammar].format(*place.groups()) if place else command


def is_understood(action: str, command: str) -> bool:
    if command.startswith(THINK):  # A thought of several lines may hold a command in a form that we do not know.
        return len(plain_lines(in_our_form(action, _DIALECT))) == 1 or labelled_action(own_turn(action)) is not None
    return _WELL_FORMED.fullmatch(command) is not None


def _command_line(reply: str) -> str:
    labelled = labelled_action(reply)
    if labelled is not None:
        return labelled
    lines = plain_lines(reply) or [""]
    if lines[0].lower().startswith(THINK):
        return " ".join(lines)
    return next((line for line in lines if _COMMAND.fullmatch(_tidy(line))), lines[0])


def _tidy(line: str) -> str:
    plain = " ".join(line.lower().replace("`", "").replace("*", "").split()).strip("\"'“”‘’.! ")  # noqa: RUF001
    for wording, usual in _OTHER_WORDINGS:
        plain = wording.sub(usual, plain)
    return _ARTICLE.sub("", plain)


_DIALECT = CommandSyntax(lambda line: _COMMAND.fullmatch(_tidy(line)))
