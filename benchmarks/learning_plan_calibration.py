"""How often the range that a dry run projects for a `learn` holds its real cost.

python -m benchmarks.learning_plan_calibration [--runs 2]

The pilot and the whole are real runs of `learn` with the default learners, or with `tested-rules` alone. The model is
simulated, and a call costs a token for every four characters. Put TMPDIR on a memory disk, since each trial is synced.
"""

from __future__ import annotations

import argparse
import functools
import itertools
import random
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from reflexion_gym import Completion, FunctionEnv, Usage, learn
from reflexion_gym.learning.dry_run import learning_projection
from reflexion_gym.learning.record import read_record

PILOT = 20
ONLY_RACES, NO_RACES = ("tested-rules",), ("examples", "insights", "insights+examples", "history")
BASE_RATE = 0.4


class Setting(NamedTuple):
    """One kind of study."""

    effect: float  # of any memory, on the chance to solve a task
    words: int  # in a usual task
    sizes: tuple[int, int, int]  # of train, validation and test
    learners: tuple[str, ...]


SIZES = (100, 50, 100), (40, 20, 400)
LEARNERS = ONLY_RACES, ONLY_RACES + NO_RACES
SETTINGS = [Setting(*each) for each in itertools.product((0.25, 0.0, -0.2), (5, 100), SIZES, LEARNERS)]


def make_env(setting: Setting, seed: int) -> FunctionEnv:
    draw = random.Random(seed)
    rows: list[dict[str, str]] = []
    for split, size in zip(("train", "validation", "test"), setting.sizes, strict=True):
        for number in range(size):
            words = [f"w{draw.randrange(300)}" for _ in range(1 + int(setting.words * draw.lognormvariate(0, 0.5)))]
            rows.append({"id": f"{split}{number}", "split": split, "question": f"Task {len(rows)}: {' '.join(words)}"})
    return FunctionEnv(data=rows, check=lambda row, answer: answer == "right", solution=lambda row: "right")


def reply(setting: Setting, messages: Sequence[Any]) -> Completion:
    prompt = "\n".join(message["content"] for message in messages)
    draw = random.Random(prompt)
    has_memory = prompt.count("Task ") > 1 or "earlier tasks" in prompt or "these rules" in prompt
    answer = "right" if draw.random() < BASE_RATE + setting.effect * has_memory else "wrong"
    rules = [" ".join(f"r{draw.randrange(1000)}" for _ in range(20)) for _ in range(3)]
    if "propose rules" in prompt:
        text = "\n".join(f"Rule: {rule}" for rule in rules)
    else:
        text = f"Rule: {rules[0]}" if "<right>" in prompt else f"{rules[0]}\nAction: {answer}"
    return Completion(text, Usage(len(prompt) // 4, len(text) // 4))


def tokens_of_a_learn(setting: Setting, seed: int, out: Path, limit: int | None) -> int:
    env, model = functools.partial(make_env, setting, seed), functools.partial(reply, setting)
    arms = list(setting.learners)
    learned = learn(env, model=model, arms=arms, seed=seed, limit=limit, workers=1, out=out, progress=False)
    paid = learned.summary()["paid"]
    return int(paid["learning"]["tokens"] + paid["test"]["tokens"])


def projected_and_real(setting: Setting, seed: int) -> tuple[list[float], int]:
    with tempfile.TemporaryDirectory() as folder:
        pilot, whole = Path(folder, "pilot"), Path(folder, "whole")
        tokens_of_a_learn(setting, seed, pilot, PILOT)
        real = tokens_of_a_learn(setting, seed, whole, None)
        planned = read_record(whole)
        return learning_projection(pilot, planned, planned.sizes["test"])["tokens"], real


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2)
    runs = parser.parse_args().runs
    with ProcessPoolExecutor() as pool:
        for setting in SETTINGS:
            outcomes = list(pool.map(functools.partial(projected_and_real, setting), range(runs)))
            held = sum(low <= real <= high for (_, low, high), real in outcomes)
            ratios = [real / expected for (expected, _, _), real in outcomes]
            width = max(high / low for (_, low, high), _ in outcomes)
            print(
                f"{setting}: the range holds {held} of {runs}. The real cost is {min(ratios):.2f} to {max(ratios):.2f} "
                f"times the expected. The top of a range is at most {width:.1f} times its bottom.",
                flush=True,
            )


if __name__ == "__main__":
    main()
