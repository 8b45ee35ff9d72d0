"""The `explorer` agent: a hand-written ALFWorld policy that uses no language model."""

from __future__ import annotations

import random
from collections.abc import Generator, Mapping

from reflexion_gym.core.errors import ConfigError, require_count, require_flag
from reflexion_gym.core.roles import Info
from reflexion_gym.envs.alfworld.goals import TREATMENTS, Goal
from reflexion_gym.envs.alfworld.household import tables
from reflexion_gym.envs.alfworld.memory_map import RoomMap
from reflexion_gym.envs.alfworld.observations import goal_in, kind_of, receptacles_in, view_in
from reflexion_gym.envs.alfworld.places import chances_in

# The spread of the random factor in each place's priority. It is chosen to make plain retries as strong as possible.
NOISE = 1.0
_UNSEEN_PLACE_CHANCE = 0.002  # the chance given to a place where the tables never saw the item


class Explorer:
    """Searches the likeliest places first, in a partly random order, and then does the task directly.

    It sees the observations and the admissible commands, like any agent, and keeps nothing between trials. If its first
    observation holds a map from the `map` reflector, it starts from that knowledge.

    Args:
        seed: Seeds the order of its search, together with the trial's `info["seed"]` if there is one.
        naive: If true, it does not know where things usually are, unless the strategy `places` tells it.
    """

    uses_model = False

    def __init__(self, *, seed: int = 0, naive: bool = False) -> None:
        self._is_naive = require_flag("naive", naive)
        self._seed = require_count("seed", seed, 0)
        self._rng = random.Random(self._seed)

    def __call__(self, observation: str, info: Info) -> str:
        """Returns the next command.

        Args:
            observation: The game's latest text.
            info: The env's `info`, which must have `step` and `admissible_commands`.
        """
        if info["step"] == 0:
            goal = goal_in(observation)
            if goal is None or "admissible_commands" not in info:
                raise ConfigError("The explorer plays only ALFWorld. Use another agent on this env.")
            if "seed" in info:
                self._rng.seed(f"{self._seed}/{info['seed']}")
            chances = chances_in(observation) or ({} if self._is_naive else tables()["places"])
            self._search = _Search(observation, goal, chances, self._rng)
            self._commands = self._search.play()
        else:
            self._search.notice(observation)
        self._search.admissible = info["admissible_commands"]
        return next(self._commands, "look")


class _Search:
    """One episode. Its generators yield commands, and read the state that `notice` keeps current."""

    def __init__(
        self, opening: str, goal: Goal, chances: Mapping[str, Mapping[str, float]], rng: random.Random
    ) -> None:
        self._chances = chances
        self.admissible: list[str] = []
        self._goal = goal
        self._receptacles = receptacles_in(opening)
        self._contents = RoomMap.read(opening).contents
        self._noise = {receptacle: rng.lognormvariate(0, NOISE) for receptacle in self._receptacles}
        self._opened: set[str] = set()
        self._delivered: set[str] = set()

    def notice(self, observation: str) -> None:
        if view := view_in(observation):
            self._contents[view[0]] = view[1]

    def play(self) -> Generator[str, None, None]:
        task_type, _, target_kind = self._goal
        target = None
        for _ in range(2 if task_type == "puttwo" else 1):
            found = yield from self._find(self._goal.item)
            if found is None:
                return
            item, source = found
            yield from self._reach(source, inside=True)
            yield f"take {item} from {source}"
            self._delivered.add(item)
            if task_type == "examine":
                if lamp := (yield from self._find(target_kind)):
                    yield from self._reach(lamp[1])
                    yield f"use {lamp[0]}"
                return
            if task_type in TREATMENTS and (appliance := self._nearest(TREATMENTS[task_type].appliance)):
                yield from self._reach(appliance)
                yield f"{task_type} {item} with {appliance}"
            if target := target or self._nearest(target_kind):
                yield from self._reach(target, inside=True)
                placing = (f"move {item} to {target}", f"put {item} in/on {target}")
                yield from [command for command in placing if command in self.admissible]

    def _find(self, kind: str) -> Generator[str, None, tuple[str, str] | None]:
        """Searches until an item of the kind is known. Returns it and its receptacle."""
        while True:
            finds = [
                (item, receptacle)
                for receptacle, items in self._contents.items()
                for item in items
                if kind_of(item) == kind and item not in self._delivered
            ]
            if finds:
                return min(finds, key=lambda find: self._steps_to(find[1]))
            unsearched = [receptacle for receptacle in self._receptacles if receptacle not in self._contents]
            if not unsearched:
                return None
            place = max(unsearched, key=lambda receptacle: self._priority(kind, receptacle))
            yield from self._reach(place, inside=True)
            if place not in self._contents:
                yield f"examine {place}"
                self._contents.setdefault(place, [])

    def _priority(self, kind: str, receptacle: str) -> float:
        chance = self._chances.get(kind, {}).get(kind_of(receptacle), _UNSEEN_PLACE_CHANCE)
        if (kind, kind_of(receptacle)) == (self._goal.item, self._goal.target) and self._goal.task_type == "put":
            chance = 0  # The task would be done already.
        return chance * self._noise[receptacle] / max(1, self._steps_to(receptacle))

    def _steps_to(self, receptacle: str) -> float:
        door: float = 0 if receptacle in self._opened else tables()["openable"].get(kind_of(receptacle), 0)
        return (f"go to {receptacle}" in self.admissible) + door

    def _nearest(self, kind: str) -> str | None:
        return min((each for each in self._receptacles if kind_of(each) == kind), key=self._steps_to, default=None)

    def _reach(self, receptacle: str, *, inside: bool = False) -> Generator[str, None, None]:
        if f"go to {receptacle}" in self.admissible:
            yield f"go to {receptacle}"
        if inside:
            if f"open {receptacle}" in self.admissible:
                yield f"open {receptacle}"
            self._opened.add(receptacle)


def build(model: object, *, seed: int = 0, naive: bool = False) -> Explorer:
    return Explorer(seed=seed, naive=naive)
