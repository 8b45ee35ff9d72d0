import random
import threading
import time
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from reflexion_gym import ConfigError, ReflexionWrapper, as_text_env, evaluate
from tests.toys import note, play


class OldStyle:
    """No seed, no info, four values, and the global generators."""

    def reset(self):
        first = random.random()
        time.sleep(0.001)
        return {"numbers": (first, random.random(), np.random.random())}

    def step(self, action):
        time.sleep(0.001)
        return random.random(), None, action == "stop", {"won": False}


def wander(observation, info):
    return "stop" if info["step"] else "go"


wander.uses_model = False


def test_a_seed_gives_one_task_and_one_course_with_any_number_of_workers(tmp_path):
    def courses(workers):
        settings = {"agent": wander, "reflector": note, "limit": 16, "workers": workers, "progress": False}
        run = evaluate(lambda: as_text_env(OldStyle()), out=tmp_path / str(workers), **settings)
        return {(trial.task_id, trial.observation, trial.steps[0].observation) for trial in run.trials}

    assert len(alone := courses(1)) == 16
    assert courses(8) == alone


def test_the_callers_generators_are_left_alone():
    random.seed(1)
    before = random.getstate()
    env = as_text_env(OldStyle())
    env.reset(seed=5)
    env.step("go")
    assert random.getstate() == before


@pytest.fixture
def another_thread():
    waiting = threading.Timer(60, print)
    waiting.start()
    yield
    waiting.cancel()


class Shuffled(OldStyle):
    """One of its deals loses a draw, as it would to another thread."""

    def __init__(self, disturbed_deal=None):
        self.deals, self.disturbed_deal = 0, disturbed_deal

    def reset(self):
        self.deals += 1
        if self.deals == self.disturbed_deal:
            random.random()
        return random.sample(range(81), 81)


@pytest.mark.parametrize("disturbed_deal", [1, 2, 3])
def test_a_draw_by_another_thread_does_not_change_the_task(another_thread, disturbed_deal):
    for seed in range(40):
        assert as_text_env(Shuffled(disturbed_deal)).reset(seed=seed) == as_text_env(Shuffled()).reset(seed=seed)


def test_an_opening_that_never_repeats_is_dealt_only_a_few_times(another_thread):
    class Numbered(Shuffled):
        def reset(self):
            return {"cards": super().reset(), "deal": self.deals}

    as_text_env(inner := Numbered()).reset(seed=1)
    assert inner.deals == 5


def test_an_env_of_numbers_becomes_one_of_text():
    moves = {"left": 0, "down": 1, "right": 2, "up": 3}
    lake = gym.make("FrozenLake-v1", is_slippery=False)
    env = as_text_env(lake, observe=lambda cell: f"Cell {cell}.", act=moves.__getitem__, instructions="Cross.")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        check_env(env, skip_close_check=True)
    env = ReflexionWrapper(env, note, success=lambda observation, reward, info: reward > 0)
    assert env.reset(seed=0)[1]["instructions"] == "Cross."
    with pytest.warns(match="not understood"):
        assert play(env, *["Sideways!"] * 10)[3]
    assert env.reset()[0].endswith("Cell 0.")
    assert play(env, "down", "down", "right", "right", "down", "right")[4]["passed"]


def test_what_cannot_be_adapted_is_named():
    with pytest.raises(ConfigError, match="reset and step"):
        as_text_env(OldStyle)
    with pytest.raises(ConfigError, match="observe must return a str"):
        as_text_env(OldStyle(), observe=len).reset()
    odd = OldStyle()
    odd.step = lambda action: (True, {})
    with pytest.raises(ConfigError, match="step must return"):
        as_text_env(odd).step("a")
