"""How often a store's summary claims a gain if it is read after every request, and how soon it finds a real one.

python -m benchmarks.memory_evidence [--stores 1000]
"""

from __future__ import annotations

import argparse
import random
import statistics

from reflexion_gym.memory.evidence import Group, compared


def first_claim(seed: object, holdout: float, rate: float, gain: float, requests: int) -> int | None:
    """Returns after how many requests the summary first said that the memory helps. A fifth get no feedback."""
    draw, groups = random.Random(str(seed)), [Group(), Group()]
    for request in range(1, requests + 1):
        is_held_out, is_judged = draw.random() < holdout, draw.random() < 0.8
        has_passed = is_judged and draw.random() < rate + (0 if is_held_out else gain)
        trials, judged, passed = groups[is_held_out]
        groups[is_held_out] = Group(trials + 1, judged + is_judged, passed + has_passed)
        if compared({holdout: (groups[0], groups[1])})["helps"]:
            return request
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stores", type=int, default=400)
    stores = range(parser.parse_args().stores)
    for holdout, rate in ((0.1, 0.5), (0.1, 0.05), (0.1, 0.95), (0.5, 0.5)):
        claims = sum(first_claim((seed, holdout, rate), holdout, rate, 0, 5000) is not None for seed in stores)
        print(
            f"no gain, holdout {holdout}, rate {rate}: {claims / len(stores):.1%} of stores ever claim one", flush=True
        )
    for holdout in (0.1, 0.5):
        found = sorted(first_claim(seed, holdout, 0.6, 0.1, 50_000) or 50_000 for seed in stores)
        median, most = statistics.median(found), found[len(found) * 4 // 5]
        print(
            f"10 points, holdout {holdout}: found after {median:,.0f} requests in half, and {most:,} in 4 of 5 stores"
        )


if __name__ == "__main__":
    main()
