import contextlib
import functools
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
    _, infos = group.reset(seed=6)
    assert (list(infos["active"]), infos["trial"][2], set(infos["task_id"])) == ([False, False, True], 2, {"t5"})
    group.step(["", "", "9"])
    _, infos = group.reset()
    assert (set(infos["task_id"]), infos["active"].all()) == ({"t6"}, True)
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


@pytest.mark.parametrize("seed", [None, 7])
@pytest.mark.parametrize(("mode", "settings"), [("sync", {}), ("async", {}), ("async", {"shared_memory": False})])
def test_gymnasiums_own_forms_give_each_env_its_own_tasks(mode, settings, seed):
    wrappers = (functools.partial(ReflexionWrapper, reflector=note, max_trials=2),)
    envs = gym.make_vec("Vector-Test-v0", 4, vectorization_mode=mode, vector_kwargs=settings, wrappers=wrappers)
    with contextlib.closing(envs):
        played = [envs.reset(seed=seed)]
        for _ in range(3):
            envs.step(["9"] * 4)
            played.append(envs.step([""] * 4)[::4])
    assert sorted(each for _, info in played[::2] for each in info["task_id"]) == [f"t{n}" for n in range(8)]
    observations, info = played[1]
    assert isinstance(observations, tuple)
    assert all(f"note on {task}" in text for text, task in zip(observations, info["task_id"], strict=True))


@pytest.mark.slow
def test_workers_that_are_not_forked_get_their_own_tasks_and_any_text():
    data = {"a": 1, "b": 2, "c": 3}
    register_env("Vector-Long-Test-v0", LongEnv, data=data)
    envs = gym.make_vec("Vector-Long-Test-v0", 2, vectorization_mode="async", vector_kwargs={"context": "spawn"})
    with contextlib.closing(envs):
        assert envs.reset()[0] == (LongEnv().start(1), LongEnv().start(2))
        assert envs.get_attr("task_ids") == (("a", "c"), ("b",))


class LongEnv(GuessEnv):
    def start(self, task):
        return super().start(task) + "\u4e2d\0\ud800" * 500_000


def test_an_env_that_a_sub_env_makes_for_itself_keeps_its_tasks():
    def with_a_helper():
        env = GuessEnv(2)
        env.helper = gym.make("Vector-Test-v0")
        return env

    register_env("Vector-Helper-Test-v0", with_a_helper)
    envs = gym.make_vec("Vector-Helper-Test-v0", 3, vectorization_mode="sync").envs
    assert [env.unwrapped.task_ids for env in envs] == [("t0",), ("t1",), ("t0",)]
    assert {len(env.unwrapped.helper.unwrapped.task_ids) for env in envs} == {8}
