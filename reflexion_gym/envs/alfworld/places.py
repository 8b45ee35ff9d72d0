"""The `places` strategy: where things are usually found, counted from transcripts without a language model."""

from __future__ import annotations

import re
from collections import Counter, defaultdict

from reflexion_gym.core.trial import Trial
from reflexion_gym.envs.alfworld.memory_map import RoomMap
from reflexion_gym.envs.alfworld.observations import kind_of
from reflexion_gym.strategies.past import Past
from reflexion_gym.strategies.strategy import Recollection, Strategy

_HEADING = "Where things were found in other rooms, with the share of such places that held one:"
_LINE = re.compile(r"^- Look for ([a-z]+) at: (.*)$", re.MULTILINE)
_SHARE = re.compile(r"([a-z]+) (\d+)%")
_MOST_PLACES = 5


class Places(Strategy):
    """Lists, for each kind of thing in ALFWorld, the kinds of places that most often held one."""

    scope = "run"
    uses_model = False

    def recall(self, opening: Trial, past: Past) -> str:
        looks = Counter[str]()
        finds: dict[str, Counter[str]] = defaultdict(Counter)
        origins: dict[str, list[str]] = defaultdict(list)
        seen: set[tuple[str, str]] = set()
        for trial in past:
            room = RoomMap()
            room.add(trial)
            for receptacle, things in room.contents.items():
                if (trial.task_id, receptacle) in seen:
                    continue
                seen.add((trial.task_id, receptacle))
                looks[kind_of(receptacle)] += 1
                for kind in dict.fromkeys(map(kind_of, things)):
                    finds[kind][kind_of(receptacle)] += 1
                    origins[kind].append(trial.id)
        items = [(_line(kind, finds[kind], looks), list(dict.fromkeys(origins[kind]))[:3]) for kind in sorted(finds)]
        return Recollection("\n- ".join([_HEADING, *(line for line, _ in items)]), items=items) if items else ""


def _line(kind: str, finds: Counter[str], looks: Counter[str]) -> str:
    shares = {place: count / looks[place] for place, count in finds.items()}
    best = sorted(shares, key=lambda place: -shares[place])[:_MOST_PLACES]
    return f"Look for {kind} at: {', '.join(f'{place} {shares[place]:.0%}' for place in best)}"


def chances_in(text: str) -> dict[str, dict[str, float]]:
    """Reads the list that `Places` wrote. Returns the chance of a find, by kind of thing and then by kind of place."""
    return {
        kind: {place: int(percent) / 100 for place, percent in _SHARE.findall(shares)}
        for kind, shares in _LINE.findall(text)
    }
