"""From an agent's reply to `Search[...]`, `Lookup[...]` or `Finish[...]`."""

from __future__ import annotations

from reflexion_gym.text.commands import THOUGHT, Command, first_command
from reflexion_gym.text.replies import labelled_action, labelled_answer, own_reasoning, own_turn, plain_lines

SEARCH, LOOKUP, FINISH = VERBS = ("Search", "Lookup", "Finish")
_ANSWER = "Answer"


def parse_action(action: str, *, only_answers: bool) -> str:
    """Where answering is all there is to do, a bare answer needs no `Finish`."""
    reply = own_reasoning(action) if only_answers else own_turn(action)
    searches = () if only_answers else (SEARCH, LOOKUP)
    if call := first_command(reply, (*searches, FINISH, _ANSWER), bare=searches):
        return str(Command(FINISH, call.argument) if call.verb == _ANSWER else call)
    if stated := labelled_answer(reply):
        return str(Command(FINISH, stated.splitlines()[0]))
    labelled, lines = labelled_action(reply), plain_lines(reply) or [""]
    line = lines[-1] if labelled is None else labelled
    if only_answers and line and not THOUGHT.match(line) and not first_command(line, VERBS):
        return str(Command(FINISH, line))
    return line
