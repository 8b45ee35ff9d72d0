"""The expert on official and generated games, and how alike the two kinds are.

python -m benchmarks.alfworld_generator ALFWORLD_DATA... [--generated 10000]
"""

from __future__ import annotations

import argparse
import statistics
from typing import Any

from reflexion_gym.envs.alfworld.env import AlfWorldEnv
from reflexion_gym.envs.alfworld.observations import receptacles_in
from reflexion_gym.envs.alfworld.official import open_data, splits_in


def play_all(**arguments: Any) -> tuple[int, list[int], list[int]]:
    """The expert's wins, and for each game its receptacles and its solution's length."""
    env = AlfWorldEnv(engine="native", strict=True, **arguments)
    wins, receptacles, lengths = 0, [], []
    for task_id in env.task_ids:
        receptacles.append(len(receptacles_in(env.reset(options={"task_id": task_id})[0])))
        results = [env.step(command) for command in env.solution()]
        wins += results[-1][4]["success"]
        lengths.append(len(results))
    return wins, receptacles, lengths


def spread(values: list[int]) -> str:
    return f"{statistics.mean(values):.1f} ± {statistics.stdev(values):.1f} ({min(values)} to {max(values)})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*")
    parser.add_argument("--generated", type=int, default=10_000)
    args = parser.parse_args()
    sets = [{"data": data, "split": split} for data in args.data for split in splits_in(open_data(data))]
    for arguments in (*sets, {"split": "sample"}, {"split": "generated", "num_tasks": args.generated}):
        wins, receptacles, lengths = play_all(**arguments)
        print(f"{arguments}: won {wins} of {len(lengths)}, receptacles {spread(receptacles)}, steps {spread(lengths)}")


if __name__ == "__main__":
    main()
