"""The `map` reflector: the paper's memory map, compiled from transcripts without a language model."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from reflexion_gym.core.errors import ConfigError
from reflexion_gym.core.trial import Trial
from reflexion_gym.envs.alfworld.observations import THING, goal_in, kind_of, receptacles_in, things_in, view_in
from reflexion_gym.envs.alfworld.wording import NOTHING_HAPPENS

_HEADING = "Map of this room as it is at the start, compiled from your attempts without a language model."
_EMPTY = "Empty:"
_DID_NOTHING = "Did nothing:"
_SEEN = re.compile(rf"^ *Seen at ({THING}): (.*)$", re.MULTILINE)
_PLACED = re.compile(rf"You (?:move|put) the ({THING}) (?:to|in/on) the ({THING})\.")
_TAKEN = re.compile(rf"You pick up the ({THING}) from the ({THING})\.")
_MOST_FAILED_COMMANDS = 8
_LONGEST_COMMAND = 80


@dataclass
class RoomMap:
    contents: dict[str, list[str]] = field(default_factory=dict)  # by receptacle; empty ones too
    did_nothing: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, text: str) -> RoomMap:
        """Returns a map with all that the written maps in this text say."""
        room = cls({receptacle: things_in(things) for receptacle, things in _SEEN.findall(text)})
        for line in map(str.strip, text.splitlines()):
            if line.startswith(_EMPTY):
                room.contents.update({receptacle: [] for receptacle in things_in(line)})
            elif line.startswith(_DID_NOTHING):
                room.did_nothing += re.findall(r'"([^"]*)"', line)
        return room

    def add(self, trial: Trial) -> None:
        # The room is reset for the next trial, so what the agent moved is noted where it began.
        moved: dict[tuple[str, str], bool] = {}  # (item, receptacle): was it there at the start?
        for step in trial.steps:
            if step.observation == NOTHING_HAPPENS and 0 < len(step.command) <= _LONGEST_COMMAND:
                self.did_nothing.append(" ".join(step.command.replace('"', "'").split()))
            elif move := _PLACED.match(step.observation) or _TAKEN.match(step.observation):
                moved.setdefault((move[1], move[2]), move.re is _TAKEN)
            elif (view := view_in(step.observation)) and view[0] not in self.contents:
                receptacle, items = view
                self.contents[receptacle] = [item for item in items if (item, receptacle) not in moved]
                self.contents[receptacle] += [item for (item, at), was in moved.items() if at == receptacle and was]

    def write(self, opening: str) -> str:
        lines = [_HEADING]
        if goal := goal_in(opening):
            lines += [self._whereabouts(kind) for kind in (goal.item, goal.target)[: 1 + (goal.task_type == "examine")]]
        lines += [f"Seen at {receptacle}: {', '.join(items)}" for receptacle, items in self.contents.items() if items]
        failed = list(dict.fromkeys(reversed(self.did_nothing)))[:_MOST_FAILED_COMMANDS]
        lists = {
            _EMPTY: [receptacle for receptacle, items in self.contents.items() if not items],
            "Not searched yet:": [each for each in receptacles_in(opening) if each not in self.contents],
            _DID_NOTHING: [f'"{command}"' for command in reversed(failed)],
        }
        return "\n  ".join(lines + [f"{label} {', '.join(entries)}" for label, entries in lists.items() if entries])

    def _whereabouts(self, kind: str) -> str:
        finds = [f"{item} is at {at}" for at, items in self.contents.items() for item in items if kind_of(item) == kind]
        return f"For the task: {'; '.join(finds)}." if finds else f"For the task: no {kind} was seen so far."


class MapReflector:
    """Writes what was seen where, which places were empty, and what did nothing. It uses no language model.

    Each map includes the ones before it, so `window=1` loses nothing.
    """

    uses_model = False

    def __call__(self, trial: Trial) -> str:
        """Returns the map as text.

        Args:
            trial: A failed trial. What it saw is added to the map in its latest reflection.
        """
        if goal_in(trial.observation) is None:
            raise ConfigError("The map reflector reads only ALFWorld transcripts. Use another reflector on this env.")
        room = RoomMap.read("\n".join(trial.reflections[-1:]))
        room.add(trial)
        return room.write(trial.observation)


def build(model: object) -> MapReflector:
    return MapReflector()
