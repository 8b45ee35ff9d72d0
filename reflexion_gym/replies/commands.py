"""Finding a command of the form `verb[argument]` in a reply."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from reflexion_gym.replies.labels import labelled_action, plain_lines, without_action_label

THOUGHT = re.compile(r"(?:thought|think)\s?\d{0,4}\**\s?:", re.IGNORECASE)
_CLOSERS = {"[": "]", "(": ")"}
_ANY_CALL = re.compile(r"\W{0,3}\w+\[")
_SPELLINGS = (
    (re.compile(r"\\(?=[][])"), ""),  # Markdown's escapes
    (re.compile(r"(?<=\[)[ \t]{0,8}\n\s{0,8}|[ \t]{0,8}\n\s{0,8}(?=\])"), ""),
    (re.compile(r"(?<=\w)[ *\r]{0,4}\n[\s*]{0,8}Action Input[*:]{1,4}\s{0,8}(.*)"), r"[\1]"),  # LangChain's form
)
_FLAGS = re.IGNORECASE | re.ASCII


class Command(NamedTuple):
    """A command of the form `verb[argument]`.

    Args:
        verb: The word before the brackets.
        argument: The text inside them.
    """

    verb: str
    argument: str

    def __str__(self) -> str:
        return f"{self.verb}[{self.argument}]"

    @classmethod
    def of(cls, command: str) -> Command:
        """Parses a command. Text of any other form becomes the argument of an empty verb.

        Args:
            command: The command as text.
        """
        verb, bracket, rest = command.partition("[")
        return cls(verb, rest[:-1]) if bracket and rest.endswith("]") else cls("", command)


def first_command(reply: str, verbs: Sequence[str], *, bare: Collection[str] = ()) -> Command | None:
    """Returns the command after the first `Action:` label, else one that opens a line, else one inside a line.

    `verb(x)` and `verb: x` also count. Without any command, it returns `None`.

    Args:
        reply: The model's reply.
        verbs: The env's verbs.
        bare: Those verbs for which `verb x` counts too.
    """
    for spelling, plain in _SPELLINGS:
        reply = spelling.sub(plain, reply)
    found = next(filter(None, _candidates(reply, _any_of(verbs), _any_of(bare))), None)
    if found is None:
        return None
    rest, opener = found.string[found.end() :], found[2]
    verb = next(verb for verb in verbs if verb.lower() == found[1].lower().replace(" ", ""))
    return Command(verb, (_enclosed(rest, opener) if opener else rest.strip().removesuffix(".")).strip())


def _candidates(reply: str, verbs: str, bare: str) -> Iterator[re.Match[str] | None]:
    bracketed = re.compile(rf"\b({verbs})[*_`]{{0,2}}(?::| on| for)? ?(\[)", _FLAGS)
    loose = re.compile(rf"(?=(?:{verbs})(?: ?\(|:)|(?:{bare}) )({verbs})(?: ?(\()|: *|(?: for| on)? +)(?=\S)", _FLAGS)
    opening = re.compile(rf"\W{{0,3}}{bracketed.pattern}", _FLAGS)
    # A thought may mention a call without making it.
    after_thought = re.compile(rf"(?<=[.!?] ){bracketed.pattern}", _FLAGS)

    def inside(line: str) -> re.Match[str] | None:
        return None if _ANY_CALL.match(line) else (after_thought if THOUGHT.match(line) else bracketed).search(line)

    labelled, lines = labelled_action(reply), [without_action_label(line) for line in plain_lines(reply)]
    if labelled:
        yield from (opening.match(labelled), loose.match(labelled), inside(labelled))
    yield from map(opening.match, lines)
    if labelled is None:
        yield from map(inside, lines)
        yield from map(loose.match, lines if len(lines) == 1 else ())


def _any_of(verbs: Collection[str]) -> str:
    return "|".join(verbs).lower().replace("lookup", "look ?up") or "(?!)"


def _enclosed(rest: str, opener: str) -> str:
    """Returns the text up to the matching bracket, or else up to the last bracket or the end of the line."""
    closer, depth = _CLOSERS[opener], 1
    for bracket in re.finditer(f"[\\{opener}\\{closer}]", rest):
        depth += 1 if bracket[0] == opener else -1
        if not depth:
            return rest[: bracket.start()]
    return rest.rstrip().removesuffix(closer)
