import gymnasium as gym
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env

from reflexion_gym import ConfigError, ReflexionWrapper, StopOnLoop
from tests.toys import GuessEnv, play

ENV = "Reflexion-AlfWorld-v0"


def sample():
    return gym.make(ENV, split="sample", max_steps=2)


def wrapped():
    return ReflexionWrapper(StopOnLoop(sample()), "map", max_trials=2)


def test_reset_picks_by_seed_by_id_and_in_turn():
    env = GuessEnv()
    picks = [env.reset(), env.reset(seed=7), env.reset(), env.reset(seed=1, options={"task_id": "t2"}), env.reset()]
    assert [info["task_id"] for _, info in picks] == ["t0", "t3", "t0", "t2", "t3"]


def test_shards_are_disjoint_and_closed():
    assert [GuessEnv(tasks=5, shard=(index, 2)).task_ids for index in (0, 1)] == [("t0", "t2", "t4"), ("t1", "t3")]
    with pytest.raises(ConfigError, match="Unknown task 't1'"):
        GuessEnv(shard=(0, 2)).reset(options={"task_id": "t1"})


@pytest.mark.parametrize(
    "arguments", [{"shard": (2, 2)}, {"shard": 1}, {"shard": (5, 9)}, {"max_steps": 0}, {"render_mode": "rgb"}]
)
def test_bad_arguments_are_named(arguments):
    with pytest.raises(ConfigError, match=next(iter(arguments))):
        GuessEnv(**arguments)


def test_running_out_of_steps_is_truncation_and_no_success():
    env = GuessEnv()
    env.reset()
    _, reward, terminated, truncated, info = play(env, "a", "b", "c")
    assert (reward, terminated, truncated, info["success"]) == (0, False, True, False)
    assert "limit of 3 steps" in info["feedback"]
    with pytest.raises(ResetNeeded):
        env.step("0")


def test_a_win_on_the_last_step_counts():
    env = GuessEnv()
    env.reset()
    assert play(env, "a", "b", "Action: 0")[1:4] == (1.0, True, False)


def test_a_non_string_raises_and_costs_no_step():
    env = GuessEnv()
    env.reset()
    with pytest.raises(TypeError, match="must be a str"):
        env.step(0)
    assert env.step("")[4]["step"] == 1


def test_both_render_modes_show_the_transcript(capsys):
    for mode in ("ansi", "human"):
        env = GuessEnv(render_mode=mode)
        env.reset(), env.step("hm")
        assert (env.render() or capsys.readouterr().out.strip()) == "Riddle 0.\n> hm\nGo on."


@pytest.mark.filterwarnings("error", "ignore:.*different from the unwrapped version", "ignore:.*Seed only once")
@pytest.mark.parametrize("make", [lambda: sample().unwrapped, wrapped])
def test_check_env_passes(make):
    env = make()
    check_env(env)
    infos = [env.reset(seed=0)[1], env.step("look")[4], env.step("look")[4]]
    assert len({tuple(sorted((key, type(value).__name__) for key, value in info.items())) for info in infos}) == 1


@pytest.mark.parametrize("make", [sample, wrapped])
@pytest.mark.parametrize(
    "vector", [gym.vector.SyncVectorEnv, lambda fns: gym.vector.AsyncVectorEnv(fns, shared_memory=False)]
)
def test_vector_envs_autoreset(make, vector):
    envs = gym.wrappers.vector.RecordEpisodeStatistics(vector([make, make]))
    envs.reset(seed=0)
    assert list(play(envs, ("look", "inventory"), ("look", "look"))[4]["episode"]["l"]) == [2, 2]
    observations, *_, info = envs.step(("", ""))
    envs.close()
    assert all("Your task is to" in observation for observation in observations)
    if make is wrapped:
        assert list(info["trial"]) == [2, 2]
        assert "Map of this room" in observations[1]


@pytest.mark.parametrize("make", [sample, wrapped])
def test_episode_statistics_are_recorded(make):
    env = gym.wrappers.RecordEpisodeStatistics(make())
    env.reset()
    assert play(env, "look", "look")[4]["episode"]["l"] == 2


@pytest.mark.parametrize("asynchronous", [False, True])
def test_make_vec_gives_disjoint_shards(asynchronous):
    envs = gym.make_vec(
        ENV, 3, split="sample", asynchronous=asynchronous, wrap=lambda env: ReflexionWrapper(env, "map")
    )
    shards = envs.get_attr("pending_task_ids")
    envs.close()
    assert sorted(sum(shards, ())) == sorted(sample().unwrapped.task_ids)
