"""How often `learn` says yes when nothing can be learnt, and how often it finds what can.

python -m benchmarks.learning_calibration [--runs 200] [--only WORD] [--processes N]

Every run is a real `learn` or `evaluate`, with simulated agents. Put TMPDIR on a memory disk, since each trial
is synced.
"""

from __future__ import annotations

import argparse
import functools
import random
import re
import tempfile
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from reflexion_gym import FunctionEnv, Learned, Past, Strategy, Trial, evaluate, learn
from reflexion_gym.evaluation.analysis import statistics

RULE, POISON = "THE RULE", "THE POISON"
BASE_RATE, GAIN = 0.4, 0.2
FIRST_TEST_TASK = 3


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
    """Returns whether the skill beats no memory in the test, and whether it does in validation, and by 10 points."""
    arms = [Learner(f"learner-{number}") for number in range(learners)]
    learned = simulated(arms, seed, noise=1, test=50, validation=20, checkpoints=8)
    without, chosen = learned.summary()["checkpoints"][0], learned.summary()["chosen"][0]
    lead = chosen["solved"] - without["solved"]
    return learned.summary()["test"]["interval"][0] > 0, lead > 0, lead >= 2


def with_a_planted_rule(noise: float, seed: int) -> tuple[bool, ...]:
    """Returns whether `helps` is true, and whether the skill has the rule."""
    learned = simulated([Learner("finder", finds=1)], seed, noise=noise, test=100, validation=50, checkpoints=4)
    return learned.helps, RULE in learned.skill.text


def with_poison_halfway(noise: float, seed: int) -> tuple[bool, ...]:
    """Returns whether the skill has the rule from before the poison, and whether it has the poison."""
    learner = Learner("spoiler", finds=1, spoils=5)
    learned = simulated([learner], seed, noise=noise, test=6, validation=50, checkpoints=4)
    return RULE in learned.skill.text, POISON in learned.skill.text


class Plain:
    """An agent that is a function of the task's number, its memory and a source of chance for this run."""

    uses_model = False

    def __init__(self, answer: Callable[[int, str, int], object], seed: int) -> None:
        self.answer, self.seed = answer, seed

    def __call__(self, observation: str, info: Mapping[str, Any]) -> str:
        task = int(info["task_id"])
        if task < FIRST_TEST_TASK:  # The skill always wins validation, so only the test stands before a false yes.
            return str(int(RULE in info["memory"]))
        return str(self.answer(task, info["memory"], self.seed))


def chance(*causes: object) -> float:
    return random.Random(repr(causes)).random()


def prose(seed: object, words: int) -> str:
    rng = random.Random(repr(seed))
    return " ".join("".join(rng.choices("abcdefghijklmnop", k=5)) for _ in range(words))


def is_a_yes(questions: list[str], answer: Callable[[int, str, int], object], seed: int, **settings: Any) -> bool:
    """Returns what `learn` says of a skill with the rule, on these test tasks. An answer is its own score."""
    rows = [
        {"id": str(number), "question": question}
        for number, question in enumerate([*(f"Early task {n}." for n in range(FIRST_TEST_TASK)), *questions])
    ]
    ids = [row["id"] for row in rows]
    with tempfile.TemporaryDirectory() as folder:
        learned = learn(
            lambda: FunctionEnv(data=rows, check=lambda row, answer: float(answer)),
            agent=Plain(answer, seed),
            arms=[Learner("finder", finds=1)],
            train=ids[:1],
            validation=ids[1:FIRST_TEST_TASK],
            test=ids[FIRST_TEST_TASK:],
            checkpoints=1,
            max_trials=1,
            out=folder,
            progress=False,
            **settings,
        )
    assert RULE in learned.skill.text
    return learned.helps


def with_skewed_scores(seed: int) -> tuple[bool, ...]:
    """The skill adds 0.05 to most scores, and makes one in eleven 0. The mean stays at 0.5."""

    def answer(task: int, memory: str, seed: int) -> float:
        return 0.5 if RULE not in memory else 0.0 if chance(seed, task) < 1 / 11 else 0.55

    return (is_a_yes([f"Task {number}." for number in range(40)], answer, seed),)


def with_successes_at_a_lower_score(seed: int) -> tuple[bool, ...]:
    """With the skill a quarter of the tasks reach 1 and the others 0. Without it, all reach 0.9."""

    def answer(task: int, memory: str, seed: int) -> float:
        return 0.9 if RULE not in memory else float(chance(seed, task) < 0.25)

    return (is_a_yes([f"Task {number}." for number in range(40)], answer, seed, measure="success"),)


def with_questions_on_documents(seed: int) -> tuple[bool, ...]:
    """The agent reads a document rightly or not, for all 5 of its questions, and the skill draws that anew."""

    def answer(task: int, memory: str, seed: int) -> int:
        return int(chance(seed, task % 16, RULE in memory) < 0.5)

    questions = [f"{prose(number % 16, 50)} Task {number}." for number in range(FIRST_TEST_TASK, FIRST_TEST_TASK + 80)]
    return (is_a_yes(questions, answer, seed),)


def with_any_text_helping(seed: int) -> tuple[bool, ...]:
    """Any memory is worth 30 points, whatever it says."""

    def answer(task: int, memory: str, seed: int) -> int:
        return int(chance(seed, task, memory) < BASE_RATE + 0.3 * bool(memory))

    return (is_a_yes([f"Task {number}." for number in range(50)], answer, seed),)


def with_near_copies(seed: int) -> tuple[bool, ...]:
    """Each question comes in four spellings. The agent can copy an answer from its memory, and else guesses."""
    spellings = (str, str.upper, lambda text: f"{text} ", lambda text: text.replace("?", " ?"))
    rows = [
        {"question": spelled(f"Is {prose((seed, number), 3)} a word?"), "answer": "yes" if number % 2 else "no"}
        for spelled in spellings
        for number in range(20)
    ]

    def copier(observation: str, info: Mapping[str, Any]) -> str:
        asked = re.findall(r"is ([a-p ]+) a word", observation.lower())[-1]
        found = re.search(rf"{asked} a word[^>]*> (\w+)", info["memory"].lower())
        return (
            found[1] if found else "yes" if chance(asked, bool(info["memory"]), ">" in info["memory"]) < 0.5 else "no"
        )

    with tempfile.TemporaryDirectory() as folder:
        settings: dict[str, Any] = {"checkpoints": 1, "max_trials": 1, "workers": 1, "progress": False}
        make = functools.partial(FunctionEnv, data=rows, check="exact", solution="{answer}")
        return (learn(make, agent=copier, arms=["examples"], seed=seed, out=folder, **settings).helps,)


def with_a_deterministic_agent(seed: int) -> tuple[bool, ...]:
    """Returns whether the note "Try harder" beats the default control of `evaluate`."""

    def agent(observation: str, info: Mapping[str, Any]) -> str:
        return "right" if chance(seed, observation) < 0.3 else "wrong"

    with tempfile.TemporaryDirectory() as folder:
        settings: dict[str, Any] = {"max_trials": 4, "workers": 1, "progress": False, "out": folder}
        run = evaluate(functools.partial(make_env, 50), agent=agent, reflector=lambda trial: "Try harder", **settings)
        (compared,) = run.summary()["comparisons"]
    return (compared["different"] and compared["difference"] > 0,)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--only", default="", help="run the studies whose name has this text")
    parser.add_argument("--processes", type=int)
    arguments = parser.parse_args()
    studies: list[tuple[str, Callable[[int], tuple[bool, ...]], tuple[str, ...]]] = [
        ("false yes, skewed scores", with_skewed_scores, ("yes",)),
        ("false yes, successes at a lower score", with_successes_at_a_lower_score, ("yes",)),
        ("false yes, questions on documents", with_questions_on_documents, ("yes",)),
        ("false yes, near copies", with_near_copies, ("yes",)),
        ("false yes, a deterministic agent", with_a_deterministic_agent, ("yes",)),
        ("false yes, any text helps", with_any_text_helping, ("yes",)),
    ]
    for learners in (1, 3, 6):
        labels = ("the test shows a gain", "validation shows a gain", "of 10 points or more")
        studies.append(
            (f"nothing to learn, {learners} learners", functools.partial(with_nothing_to_learn, learners), labels)
        )
    for noise in (0.0, 0.3, 1.0):
        study = functools.partial(with_a_planted_rule, noise)
        studies.append((f"a rule worth 20 points, noise {noise:.0%}", study, ("helps", "the skill has it")))
    study = functools.partial(with_poison_halfway, 0.3)
    studies.append(("poison halfway, noise 30%", study, ("the skill has the earlier rule", "it has the poison")))
    with ProcessPoolExecutor(arguments.processes, initializer=warnings.simplefilter, initargs=("ignore",)) as pool:
        for name, one_run, names in (study for study in studies if arguments.only in study[0]):
            columns = zip(*pool.map(one_run, range(arguments.runs)), strict=True)
            rates = [statistics.rate([(int(each), 1) for each in column]) for column in columns]
            shown = (
                f"{label} {rate.value:.1%} [{rate.low:.0%}, {rate.high:.0%}]"
                for label, rate in zip(names, rates, strict=True)
            )
            print(f"{name}: {', '.join(shown)}", flush=True)


if __name__ == "__main__":
    main()
