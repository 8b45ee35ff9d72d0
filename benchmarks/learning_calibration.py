"""How often `learn` says yes when nothing can be learnt, and how often it finds what can.

python -m benchmarks.learning_calibration [--runs 200]

Every run is a real `learn`, with simulated agents. Put TMPDIR on a memory disk, since each trial is synced.
"""

from __future__ import annotations

import argparse
import functools
import random
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from reflexion_gym import FunctionEnv, Learned, Past, Strategy, Trial, learn
from reflexion_gym.evaluation.analysis import statistics

RULE, POISON = "THE RULE", "THE POISON"
BASE_RATE, GAIN = 0.4, 0.2


def make_env(tasks: int) -> FunctionEnv:
    rows = [{"id": f"t{number}", "question": f"Task {number}."} for number in range(tasks)]
    return FunctionEnv(data=rows, check=lambda row, answer: answer == "right")


class Agent:
    """Wins 40% of tasks, or 60% with the rule. On a share `noise` of them, any change of its prompt is a new draw."""

    uses_model = False

    def __init__(self, noise: float) -> None:
        self.noise = noise

    def __call__(self, observation: str, info: Mapping[str, Any]) -> str:
        of_task = random.Random(info["seed"])
        is_noisy, luck = of_task.random() < self.noise, of_task.random()
        if is_noisy:
            luck = random.Random(f"{info['seed']}/{observation}").random()
        chance = 0.0 if POISON in observation else BASE_RATE + GAIN * (RULE in observation)
        return "right" if luck < chance else "wrong"


class Learner(Strategy):
    """Says something else after each trial. It finds the rule after `finds` trials, and the poison after `spoils`."""

    scope = "run"
    uses_model = False

    def __init__(self, name: str, finds: float = float("inf"), spoils: float = float("inf")) -> None:
        self.name, self.finds, self.spoils = name, finds, spoils

    def recall(self, opening: Trial, past: Past) -> str:
        found = [word for word, after in ((RULE, self.finds), (POISON, self.spoils)) if len(past) >= after]
        return (
            " ".join([f"{self.name} has seen {len(past)} trials, the last on {past[-1].task_id}.", *found])
            if past
            else ""
        )


def simulated(
    learners: list[Learner], seed: int, *, noise: float, test: int, validation: int, checkpoints: int
) -> Learned:
    train = 2 * checkpoints
    ids = [f"t{number}" for number in range(train + validation + test)]
    with tempfile.TemporaryDirectory() as folder:
        return learn(
            functools.partial(make_env, len(ids)),
            agent=Agent(noise),
            arms=learners,
            train=ids[:train],
            validation=ids[train : train + validation],
            test=ids[train + validation :],
            checkpoints=checkpoints,
            max_trials=1,
            seed=seed,
            out=folder,
            progress=False,
        )


def with_nothing_to_learn(learners: int, seed: int) -> tuple[bool, ...]:
    """Returns whether `helps` is true, and whether the best validation score is 10 points above that of no memory."""
    arms = [Learner(f"learner-{number}") for number in range(learners)]
    learned = simulated(arms, seed, noise=1, test=50, validation=20, checkpoints=8)
    without, chosen = learned.summary()["checkpoints"][0], learned.summary()["chosen"][0]
    lead = chosen["solved"] - without["solved"]
    return learned.helps, lead > 0, lead >= 2


def with_a_planted_rule(noise: float, seed: int) -> tuple[bool, ...]:
    """Returns whether `helps` is true, and whether the skill has the rule."""
    learned = simulated([Learner("finder", finds=1)], seed, noise=noise, test=100, validation=50, checkpoints=4)
    return learned.helps, RULE in learned.skill.text


def with_poison_halfway(noise: float, seed: int) -> tuple[bool, ...]:
    """Returns whether the skill has the rule from before the poison, and whether it has the poison."""
    learner = Learner("spoiler", finds=1, spoils=5)
    learned = simulated([learner], seed, noise=noise, test=6, validation=50, checkpoints=4)
    return RULE in learned.skill.text, POISON in learned.skill.text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    runs = parser.parse_args().runs
    studies: list[tuple[str, Callable[[int], tuple[bool, ...]], tuple[str, ...]]] = []
    for learners in (1, 3, 6):
        labels = ("helps", "validation shows a gain", "of 10 points or more")
        studies.append(
            (f"nothing to learn, {learners} learners", functools.partial(with_nothing_to_learn, learners), labels)
        )
    for noise in (0.0, 0.3, 1.0):
        study = functools.partial(with_a_planted_rule, noise)
        studies.append((f"a rule worth 20 points, noise {noise:.0%}", study, ("helps", "the skill has it")))
    study = functools.partial(with_poison_halfway, 0.3)
    studies.append(("poison halfway, noise 30%", study, ("the skill has the earlier rule", "it has the poison")))
    with ProcessPoolExecutor() as pool:
        for name, one_run, names in studies:
            columns = zip(*pool.map(one_run, range(runs)), strict=True)
            rates = [statistics.rate([(int(each), 1) for each in column]) for column in columns]
            shown = (
                f"{label} {rate.value:.1%} [{rate.low:.0%}, {rate.high:.0%}]"
                for label, rate in zip(names, rates, strict=True)
            )
            print(f"{name}: {', '.join(shown)}", flush=True)


if __name__ == "__main__":
    main()
