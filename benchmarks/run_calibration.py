"""How often two equal arms give a winner in real runs that meet the mishaps of real studies.

python -m benchmarks.run_calibration [RUNS]
"""

from __future__ import annotations

import functools
import itertools
import math
import random
import sys
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from reflexion_gym import Arm, FunctionEnv, Reply, Run, Usage, evaluate
from reflexion_gym.evaluation.analysis.run import joint_summaries

TASKS = 48


class Guesser:
    """Wins by chance, anew in each attempt. Of its wrong attempts, a share raises, as at a turn limit."""

    def __init__(self, seed: object, chance: Callable[[str], float] = lambda task: 0.3, raises: float = 0) -> None:
        self.fingerprint = str(seed)
        self._rng = random.Random(str(seed))
        self._chance = chance
        self._raises = raises

    def __call__(self, observation: str, info: dict[str, Any]) -> str:
        wins = self._rng.random() < self._chance(observation)
        if not wins and self._rng.random() < self._raises:
            raise RuntimeError("Too many turns.")
        return Reply("right" if wins else "wrong", usage=Usage(10, 0 if wins else 30))


def questions(distinct: int) -> FunctionEnv:
    rows = [{"id": f"q{number}", "question": f"Question {number % distinct}?"} for number in range(TASKS)]
    return FunctionEnv(data=rows, check=lambda row, answer: answer == "right")


def compare(out: Path, a: Guesser, b: Guesser, distinct: int = TASKS, **settings: Any) -> Run:
    arms = {"a": Arm(strategy="retry", agent=a, baseline="b"), "b": Arm(strategy="retry", agent=b)}
    return evaluate(
        questions, env_args={"distinct": distinct}, arms=arms, max_trials=1, out=out, progress=False, **settings
    )


def resumed_errors(seed: int, out: Path, raises: tuple[float, float]) -> list[Run]:
    a, b = Guesser((seed, "a"), raises=raises[0]), Guesser((seed, "b"), raises=raises[1])
    while (run := compare(out, a, b)).errors:
        pass
    return [run]


def copies(seed: int, out: Path) -> list[Run]:
    """Each arm knows its own random half of 12 questions, of which the run has 4 copies each."""

    def knows(arm: str, task: str) -> float:
        return random.Random(f"{seed}/{arm}/{task}").random() < 0.5

    a, b = (Guesser((seed, arm), functools.partial(knows, arm)) for arm in "ab")
    return [compare(out, a, b, distinct=12)]


def stopped(seed: int, out: Path) -> list[Run]:
    """The budget ends the run somewhere in its second or third repeat, and sooner if there are many wrong answers."""
    budget = random.Random(seed).randint(3500, 8000)
    return [compare(out, Guesser((seed, "a")), Guesser((seed, "b")), repeats=3, max_tokens_total=budget)]


def sweep(seed: int, out: Path) -> list[Run]:
    return [compare(out / str(run), Guesser((seed, run, "a")), Guesser((seed, run, "b"))) for run in range(6)]


STUDIES: dict[str, Callable[[int, Path], list[Run]]] = {
    "one arm's wrong attempts raise, and are resumed": functools.partial(resumed_errors, raises=(0.6, 0)),
    "both arms' do, more and less often": functools.partial(resumed_errors, raises=(0.1, 0.02)),
    "copies of tasks": copies,
    "stopped by the budget": stopped,
    "a sweep of six runs": sweep,
}


def has_a_winner(study: str, seed: int) -> bool:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        summaries = joint_summaries(STUDIES[study](seed, Path(folder)))
        return any(each["different"] for _, summary in summaries for each in summary["comparisons"])


def main() -> None:
    runs = int(sys.argv[1]) if sys.argv[1:] else 400
    print(f"At a true share of 5%, the standard error of {runs} runs is {math.sqrt(0.05 * 0.95 / runs):.1%}.")
    with ProcessPoolExecutor() as pool:
        for study in STUDIES:
            winners = sum(pool.map(has_a_winner, itertools.repeat(study), range(runs), chunksize=10))
            print(f"{study}: {winners} of {runs} name a winner, {winners / runs:.1%}", flush=True)


if __name__ == "__main__":
    main()
