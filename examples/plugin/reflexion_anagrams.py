"""A plugin with an env, an agent and an evaluator.

pip install ./examples/plugin
reflexion-gym run anagrams --agent shuffler --evaluator dictionary --arm last-attempt --arm retry
reflexion-gym run anagrams --model "$MODEL"
"""

import itertools
import random
from typing import Any

from reflexion_gym import Outcome, Recipe, TaskEnv, Trial, Verdict, register_agent, register_env, register_evaluator

WORDS = ["owl", "fig", "jam", "box", "zip", "wet", "cup", "kid", "fox", "hen", "joy", "van"]


class Anagrams(TaskEnv[str]):
    instructions = "Unscramble the word. Reply with `Action: WORD`."
    caveat = "These are example tasks, not a benchmark."

    def load_tasks(self, split: str, data: Any) -> dict[str, str]:
        return {f"anagram/{number}": word for number, word in enumerate(WORDS)}

    def start(self, task: str) -> str:
        self.word = task
        return "Letters: " + " ".join(sorted(task, reverse=True))

    def act(self, command: str) -> Outcome:
        right = command.lower() == self.word
        return Outcome("Noted.", done=True, success=right, feedback="" if right else "That is not the word.")


def shuffler(observation: str, info: dict[str, Any]) -> str:
    """Guesses any order of the letters that its memory does not mention."""
    orders = map("".join, itertools.permutations(observation.rpartition("Letters:")[2].split()))
    return random.Random(info.get("seed")).choice([word for word in orders if f"> {word}" not in observation])


def dictionary(trial: Trial) -> Verdict:
    """Passes any known word, without seeing the truth."""
    known = trial.answer.lower() in WORDS
    return Verdict(known, feedback="" if known else "The dictionary does not have that word.")


def register() -> None:
    for role in (shuffler, dictionary):
        vars(role)["uses_model"] = False  # so that its usage is 0, and not unknown
    register_env("Anagrams-v0", Anagrams, recipe=Recipe(agent="cot", max_trials=4))
    register_agent("shuffler", lambda model: shuffler)
    register_evaluator("dictionary", lambda model: dictionary)
