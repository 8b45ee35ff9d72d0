"""Small envs and roles for tests."""

import hashlib
import json
import random
from dataclasses import replace

import gymnasium as gym

from reflexion_gym import Outcome, TaskEnv, Verdict, evaluate


class GuessEnv(TaskEnv):
    """Task n is won by saying n modulo 4. Any other digit loses, and anything else goes on."""

    instructions = "Say a digit."
    max_steps = 3
    selection_arguments = ("tasks",)

    def __init__(self, tasks=4, **kwargs):
        self.count = tasks
        super().__init__(**kwargs)

    def load_tasks(self, split, data):
        return data or {f"t{number}": number for number in range(self.count)}

    def start(self, task):
        self.answer = str(task % 4)
        self.context = {"kind": "digit"}
        return f"Riddle {task}."

    def act(self, command):
        if not command.isdigit():
            return Outcome("Go on.")
        right = command == self.answer
        return Outcome("Noted.", True, right, feedback="" if right else "SECRET: wrong digit")


class DiceEnv(gym.Env):
    """A foreign env: no task ids, and a space of its own."""

    observation_space = action_space = gym.spaces.Text(20, charset="abcdefghijklmnopqrstuvwxyz0123456789 ")

    def __init__(self, key="won"):
        self.key = key

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.number = str(self.np_random.integers(10**9))
        return f"say {self.number}{(options or {}).get('suffix', '')}", {}

    def step(self, action):
        won = action == self.number
        return "ok", float(won), action != "wait", False, {self.key: won}


def guesser(observation, info):
    """Lucky or not by the seed that evaluate gives it."""
    return str(random.Random(info["seed"]).randrange(4))


def note(trial):
    return f"note on {trial.task_id} trial {trial.number}"


def always_passes(trial):
    return Verdict(True)


guesser.uses_model = note.uses_model = always_passes.uses_model = False


def hashed_reply(request):
    """A model whose reply follows from the request alone, so that whole runs can be compared."""
    digest = hashlib.sha256(json.dumps(request["messages"]).encode()).digest()
    if "Write the note" in request["messages"][0]["content"]:
        return f"Note {digest.hex()[:6]}"
    return f"Action: {digest[0] % 4}" if len(request["messages"]) > 2 else f"Action: hmm {digest.hex()[:6]}"


def run_guess(out, env=GuessEnv, **options):
    defaults = {"agent": guesser, "reflector": note, "max_trials": 3, "progress": False}
    if "model" in options or "agent_factory" in options:
        defaults = {"max_trials": 3, "progress": False} | ({} if "model" in options else {"reflector": note})
    return evaluate(env, out=out, **(defaults | options))


def comparable(run):
    """The trials, without their order or which arm happened to play a shared one."""
    trials = [replace(trial, shared=False) for trial in run.trials]
    return sorted(trials, key=lambda trial: (trial.arm, trial.task_id, trial.repeat, trial.number))


def play(env, *actions):
    return [env.step(action) for action in actions][-1]
