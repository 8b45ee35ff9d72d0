"""From an agent's reply to a command of the game. Wording is mended; meaning never is."""

from __future__ import annotations

import re

from reflexion_gym.envs.alfworld.game_file import Grammar
from reflexion_gym.envs.alfworld.sightings import THING
from reflexion_gym.envs.alfworld.wording import PLACE_COMMAND
from reflexion_gym.text.replies import labelled_action, own_turn, plain_lines

THINK = "think:"
_THOUGHT = re.compile(r"(think|thought)\s?\d*\**\s?:\**\s*", re.IGNORECASE)
_COMMAND = re.compile(
    rf"look|inventory|help|(?:go to|open|close|examine|use) {THING}"
    rf"|(?:take|put|move|clean|heat|cool|slice) {THING} [a-z/]+ {THING}"
)
_ARTICLE = re.compile(rf"\bthe (?={THING})")
# What models write after a whole command: its purpose, a remark, or the next command.
_AFTERTHOUGHT = re.compile(r"[.,;:] | [(#-]| (?:to|and|then|so|again|first|because|for|in order) ?\b")
_PLACE = re.compile(rf"(?:put|move) ({THING}) (?:in/on|in|on|into|onto|to) ({THING})")


def parse_command(action: str, grammar: Grammar, *, strict: bool) -> str:
    line = _command_line(own_turn(action))
    if thought := _THOUGHT.match(line):
        return f"{THINK} {line[thought.end() :]}".strip()
    if strict:
        return line
    command = _tidy(line)
    whole = _COMMAND.match(command)
    if whole and " " in whole[0] and _AFTERTHOUGHT.match(command, whole.end()):
        command = whole[0]
    place = _PLACE.fullmatch(command)
    return PLACE_COMMAND[grammar].format(*place.groups()) if place else command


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
    return _ARTICLE.sub("", plain)
