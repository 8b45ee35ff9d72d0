"""What an agent is told about how to act in ALFWorld."""

from __future__ import annotations

import functools

from reflexion_gym.envs.alfworld.examples import EXAMPLES, play_example
from reflexion_gym.envs.alfworld.game_file import Grammar
from reflexion_gym.envs.alfworld.wording import PLACE_COMMAND

_INSTRUCTIONS = """\
You are doing a household task in a text game. Each turn, reply with exactly two lines and then stop:
Thought: one short sentence
Action: one command from this list, and nothing after it

Commands:
go to PLACE
open PLACE
close PLACE
take THING from PLACE
{place}
clean THING with PLACE (a sinkbasin)
heat THING with PLACE (a microwave)
cool THING with PLACE (a fridge)
use THING (turns on a lamp)
examine PLACE
inventory

Rules:
- Name every place and thing with its number, as the game does.
- "go to" works only for the places listed at the start. To reach a thing, go to the place where you saw it.
- All other commands work only at the place where you stand, on things that you have seen there or hold.
- You hold one thing at a time. Take a thing before you clean, heat, cool or put it down.
- "Nothing happens." means that the command was not possible. You did not move and saw nothing. Try another.
- The task can always be done. The game ends by itself when it is; until then, keep going.

Example 1 (another room):
{examples[0]}

Example 2 (another room):
{examples[1]}

The examples end here. Your own room has other places and things."""


@functools.cache
def instructions_for(task_type: str, grammar: Grammar) -> str:
    examples = [play_example(example, task_type, grammar)[0] for example in EXAMPLES[task_type]]
    return _INSTRUCTIONS.format(place=PLACE_COMMAND[grammar].format("THING", "PLACE"), examples=examples)
