import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.error import ResetNeeded

from reflexion_gym import ReflexionWrapper, register_env
from tests.toys import GuessEnv, note


@pytest.fixture(autouse=True, scope="module")
def registered():
    register_env("Vector-Test-v0", GuessEnv, tasks=8)


def make(reflector=note, **options):
    return gym.make_vec("Vector-Test-v0", 3, wrap=lambda env: ReflexionWrapper(env, reflector, max_trials=2), **options)


@pytest.mark.parametrize("how", ["autoreset", "reset", "mask", "group"])
def test_reflections_are_written_at_the_same_time_and_once(how):
    together, written = threading.Barrier(2, timeout=20), []

    def reflector(trial):
        together.wait()
        written.append(trial.task_id)
        return "Try harder."

    envs = make(reflector, same_task=how == "group")
    envs.reset()
    envs.step(["0", "9", "9"])
    if how == "autoreset":
        observations = envs.step([""] * 3)[0]
    else:
        observations = envs.reset(options={"reset_mask": np.array([False, True, True])} if how == "mask" else None)[0]
    assert (["Try harder." in each for each in observations], len(written)) == ([False, True, True], 2)


def test_no_reflection_is_written_for_a_reset_that_will_not_show_it():
    envs = make(lambda trial: pytest.fail("It reflected."))
    envs.reset(), envs.step(["9"] * 3)
    assert list(envs.reset(options={"fresh": True})[1]["trial"]) == [1, 1, 1]


def test_a_group_stays_on_its_task_until_all_are_done():
    group = make(same_task=True)
    assert set(group.reset(seed=5)[1]["task_id"]) == {"t5"}
    assert list(group.step(["1", "wait", "9"])[4]["active"]) == [False, True, False]
    _, rewards, terminated, _, infos = group.step(["1", "1", "1"])
    assert (list(rewards), terminated.all(), list(infos["success"])) == ([0, 1, 0], True, [True, True, False])
    with pytest.raises(ResetNeeded):
        group.step([""] * 3)
    _, infos = group.reset()
    assert (list(infos["active"]), infos["trial"][2], set(infos["task_id"])) == ([False, False, True], 2, {"t5"})
    group.step(["", "", "9"])
    _, infos = group.reset()
    assert (set(infos["task_id"]), infos["active"].all()) == ({"t6"}, True)
    with pytest.warns(match="abandoned"):
        group.step(["wait"] * 3)
        observations, _ = group.reset(options={"task_id": "t5"})
    assert observations == ("Riddle 5.",) * 3


def test_a_group_of_plain_envs_moves_on_together():
    group = gym.make_vec("Vector-Test-v0", 2, same_task=True)
    group.reset(), group.step(["0", "9"])
    assert group.reset()[0] == ("Riddle 1.",) * 2


def test_a_factory_is_sharded_too():
    register_env("Vector-Factory-Test-v0", lambda: GuessEnv(tasks=5))
    envs = gym.make_vec("Vector-Factory-Test-v0", 2)
    assert [env.unwrapped.task_ids for env in envs.envs] == [("t0", "t2", "t4"), ("t1", "t3")]
