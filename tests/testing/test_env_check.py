import copy
import itertools
import pickle
import threading

import gymnasium as gym
import pytest

from reflexion_gym import ConfigError, FunctionEnv, Outcome, TaskEnv
from reflexion_gym.testing import check_task_env
from tests.toys import DiceEnv, GuessEnv

# The adapters of other suites have no sample, and the workspace starts processes. They have tests of their own.
BUILT_IN = [
    (name, {})
    for name, spec in gym.registry.items()
    if name.startswith("Reflexion-") and spec.entry_point.split(".")[2] not in ("suites", "workspace", "inspect")
]


@pytest.mark.parametrize(("env_id", "options"), [*BUILT_IN, ("Reflexion-HotPotQA-v0", {"context": "gold"})], ids=str)
def test_every_built_in_env_keeps_the_contract(env_id, options, request):
    if any(name in env_id for name in ("HumanEval", "MBPP", "LeetCode")):
        request.getfixturevalue("sandbox")
    if "TextWorld" in env_id:
        pytest.importorskip("textworld", reason='needs the extra "alfworld"')
    check_task_env(gym.make(env_id, split="sample", **options), tasks=2)


class Sound(TaskEnv):
    def load_tasks(self, split, data):
        return {"a": {"answer": "lemon", "seen": []}, "b": {"answer": "melon", "seen": []}}

    def start(self, task):
        self.task = task
        return "Guess."

    def act(self, command):
        return Outcome("No.", done=True)


def test_sound_envs_pass():
    check_task_env(Sound())
    check_task_env(FunctionEnv(data=[{"question": "a"}], check=lambda row, answer: 0.5))
    with pytest.raises(AssertionError, match="task_ids"):
        check_task_env(DiceEnv())


@pytest.mark.parametrize(
    ("methods", "rule"),
    [
        ({"act": lambda self, command: Outcome(str(int(command)))}, "must get an observation"),
        ({"act": lambda self, command: Outcome(3)}, "must be a str"),
        ({"act": lambda self, command: Outcome("", True, score=5)}, "Scale it"),
        ({"act": lambda self, command: Outcome("", True, feedback=f"It was {self.task['answer']}.")}, "gives away"),
        ({"act": lambda self, command: Outcome(str(self.task["seen"].append(1)), True)}, "changed its task"),
        ({"start": lambda self, task, count=itertools.count(): str(next(count))}, "opens differently"),  # noqa: B008
        ({"start": lambda self, task: str(self.np_random.random())}, "same way each time"),
        ({"extra_info": lambda self: {"last": self._steps or None}}, "same keys and types"),
        ({"extra_info": lambda self: {"more": {}}}, "flat"),
        ({"context": {"client": object()}}, "context as JSON"),
    ],
)
def test_a_broken_rule_is_named(methods, rule):
    with pytest.raises(AssertionError, match=rule):
        check_task_env(type("Broken", (Sound,), methods)())


def test_an_env_can_be_copied_or_says_why_not():
    class Locked(Sound):
        def start(self, task):
            self.lock = threading.Lock()
            return super().start(task)

    with pytest.raises(AssertionError, match="cannot_be_copied"):
        check_task_env(Locked())
    Locked.cannot_be_copied = "it holds a lock."
    check_task_env(Locked())
    for make_copy in (copy.deepcopy, pickle.dumps):
        with pytest.raises(ConfigError, match="Locked cannot be copied or pickled: it holds a lock"):
            make_copy(Locked())


def test_a_copy_that_shares_state_with_its_original_is_found():
    class Sharing(GuessEnv):
        moves = []  # noqa: RUF012

        def start(self, task):
            self.moves.clear()
            return super().start(task)

        def act(self, command):
            self.moves.append(command)
            return super().act(command)._replace(observation=f"Move {len(self.moves)}.")

    with pytest.raises(AssertionError, match="plays on otherwise"):
        check_task_env(Sharing())
