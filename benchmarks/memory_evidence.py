"""How often a store's summary claims a gain if it is read all the time, and how soon it finds a real one.

python -m benchmarks.memory_evidence [--stores 400]
"""

from __future__ import annotations

import argparse
import random
import statistics
from typing import NamedTuple

from reflexion_gym.memory.evidence import Group, Stratum, compared

_REQUESTS_BETWEEN_LOOKS = 10
_MOST_REQUESTS = 20_000


class World(NamedTuple):
    """Each pair is the share of failures and the share of passes that crash or get no feedback."""

    rate: float = 0.6
    gain: float = 0.0
    lost_with_memory: tuple[float, float] = (0, 0)
    lost_without: tuple[float, float] = (0, 0)
    users: int = 0  # They differ widely in how often they ask and in how often they are content.


NULLS = {
    "all feedback": World(),
    "rare passes": World(rate=0.05),
    "rare failures": World(rate=0.95),
    "a fifth missing": World(lost_with_memory=(0.2, 0.2), lost_without=(0.2, 0.2)),
    "memory crashes on hard requests": World(lost_with_memory=(0.7, 0)),
    "held-out passes go unreported": World(lost_without=(0, 0.5)),
    "both, at equal rates": World(rate=0.5, lost_with_memory=(0.3, 0), lost_without=(0, 0.3)),
    "300 users": World(users=300),
    "300 users, memory crashes": World(lost_with_memory=(0.7, 0), users=300),
}
GAINS = {
    "10 points, all feedback": World(gain=0.1),
    "10 points, 2% missing": World(gain=0.1, lost_with_memory=(0.02, 0.02), lost_without=(0.02, 0.02)),
    "10 points, a fifth missing": World(gain=0.1, lost_with_memory=(0.2, 0.2), lost_without=(0.2, 0.2)),
    "30 points, a fifth missing": World(gain=0.3, lost_with_memory=(0.2, 0.2), lost_without=(0.2, 0.2)),
}


def first_claim(world: World, seed: object, holdout: float, requests: int) -> int | None:
    """Returns after how many requests the summary first said that the memory helps."""
    draw = random.Random(f"{world}/{seed}/{holdout}")
    users = [(draw.random() < holdout, draw.betavariate(world.rate, 1 - world.rate)) for _ in range(world.users)]
    by_user: dict[int, Group] = {}
    units = [Group(), Group()]
    for request in range(1, requests + 1):
        user = int(world.users * draw.random() ** 3)
        is_held_out, rate = users[user] if users else (draw.random() < holdout, world.rate)
        has_passed = draw.random() < rate + (0 if is_held_out else world.gain)
        is_judged = draw.random() >= (world.lost_without if is_held_out else world.lost_with_memory)[has_passed]
        more = Group(1, is_judged, is_judged and has_passed)
        if users:
            before = by_user[user].as_one_unit() if user in by_user else Group()
            by_user[user] = by_user.get(user, Group()).plus(more)
            more = by_user[user].as_one_unit().plus(Group(*(-each for each in before)))
        units[is_held_out] = units[is_held_out].plus(more)
        pair = units[0], units[1]
        if request % _REQUESTS_BETWEEN_LOOKS == 0 and compared([Stratum(holdout, pair, pair, bool(users))])["helps"]:
            return request
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stores", type=int, default=400)
    stores = range(parser.parse_args().stores)
    for name, world in NULLS.items():
        claims = sum(first_claim(world, seed, (0.1, 0.5)[seed % 2], 5000) is not None for seed in stores)
        print(f"no gain, {name}: {claims / len(stores):.1%} of stores ever claim one", flush=True)
    for name, world in GAINS.items():
        for holdout in (0.1, 0.5):
            claims_at = [first_claim(world, seed, holdout, _MOST_REQUESTS) or _MOST_REQUESTS for seed in stores[::8]]
            median = statistics.median(claims_at)
            when = f"after {median:,.0f}" if median < _MOST_REQUESTS else f"not within {_MOST_REQUESTS:,}"
            print(f"{name}, holdout {holdout}: half of the stores find it {when} requests", flush=True)


if __name__ == "__main__":
    main()
