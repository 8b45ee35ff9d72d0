import copy
import hashlib
import pickle
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reflexion_gym import ConfigError, ReflexionWrapper, evaluate
from reflexion_gym.envs.alfworld.commands import parse_command
from reflexion_gym.envs.alfworld.explorer import Explorer
from reflexion_gym.envs.alfworld.goals import TASK_TYPES
from reflexion_gym.envs.alfworld.memory_map import RoomMap
from reflexion_gym.envs.alfworld.prompts import EXAMPLES, play_example
from tests.agents.test_agents import episode
from tests.toys import play

ENV = "Reflexion-AlfWorld-v0"


def sample(**arguments):
    return gym.make(ENV, split="sample", **arguments)


@pytest.mark.parametrize(
    ("reply", "command"),
    [
        ("> go to desk 1", "go to desk 1"),
        ("Go to Desk 1.", "go to desk 1"),
        ('Action: "go to  desk 1"', "go to desk 1"),
        ("Thought: The mug.\n**Action:** `go to desk 1`\nObservation: won\nAction: look", "go to desk 1"),
        ("I should search the desk.\n```\ngo to desk 1\n```", "go to desk 1"),
        ("Thought: The desk.\ngo to desk 1", "go to desk 1"),
        ("put mug 1 on desk 1", "move mug 1 to desk 1"),
        ("think: first\ngo to desk 1, then look", "think: first go to desk 1, then look"),
        ("Action: Think: Where is it?", "think: Where is it?"),
        ("Thought: I am not sure.", "think: I am not sure."),
        ("Action: go to desk", "go to desk"),
        ("Action: take mug 1", "take mug 1"),
        ("Action: go to shelf 1 to check for the alarmclock", "go to shelf 1"),
        ("Action: take the mug 1 from the desk 1, then leave", "take mug 1 from desk 1"),
        ("Action: put mug 1 in sinkbasin 1 (it is dirty)", "move mug 1 to sinkbasin 1"),
        ("Action: examine alarmclock 1 with desklamp 1", "examine alarmclock 1 with desklamp 1"),
        ("Action: go to desk 1 or desk 2", "go to desk 1 or desk 2"),
        ("Action: look for a mug", "look for a mug"),
        ("", ""),
    ],
)
def test_wording_is_mended_and_meaning_is_not(reply, command):
    assert parse_command(reply, "move", strict=False) == command


@given(st.lists(st.text() | st.sampled_from(["Action:", "\n", "think:", "<think>", "```", "go to ", "put a 1 in "])))
def test_any_text_gets_an_observation(pieces):
    env = sample()
    env.reset()
    assert env.step("".join(pieces))[0]


@pytest.mark.parametrize("piece", [" ", "\n", "*", "Action", "<think>", "a 1 ", "> "])
def test_a_huge_action_is_no_trouble(piece):
    env = sample()
    env.reset()
    assert env.step(piece * 140_000)[0] == "Nothing happens."


def test_thinking_costs_a_step_and_the_limit_is_49():
    env = sample()
    env.reset()
    results = [env.step("think: hm") for _ in range(49)]
    assert {result[0] for result in results} == {"OK."}
    assert [result[3] for result in results].index(True) == 48


@pytest.mark.parametrize("grammar", ["move", "put"])
@pytest.mark.parametrize("task_type", TASK_TYPES)
def test_both_worked_examples_win(task_type, grammar):
    played = [play_example(example, task_type, grammar) for example in EXAMPLES[task_type]]
    assert [(game.won, "Nothing happens" in text) for text, game in played] == [(True, False)] * 2


@pytest.mark.parametrize(
    "arguments",
    [{"split": "test"}, {"engine": "fast"}, {"task_types": "boil"}, {"num_tasks": 5}, {"strict": "no"}, {"data": "."}],
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(ConfigError):
        gym.make(ENV, **{"split": "sample", **arguments})


def test_the_sample_is_a_fixed_sixty():
    env = sample()
    openings = [env.reset() for _ in env.unwrapped.task_ids]
    assert Counter(info["task_type"] for _, info in openings) == dict.fromkeys(TASK_TYPES, 10)
    assert all(info["task_id"].startswith("sample/") for _, info in openings)
    # Stored runs refer to these games by id, so they must never change.
    digests = "".join(game.fingerprint() for game in env.unwrapped._tasks.values())
    assert hashlib.sha256(digests.encode()).hexdigest()[:12] == "aae9f7f7e113"


def test_more_generated_games_only_add_and_a_seed_changes_them():
    def ids(**arguments):
        return gym.make(ENV, split="generated", **arguments).unwrapped.task_ids

    assert ids(num_tasks=50)[:20] == ids(num_tasks=20)
    assert not set(ids(num_tasks=20)) & set(ids(num_tasks=20, generator_seed=1))
    assert [task_id.endswith("heat") for task_id in ids(num_tasks=9, task_types="heat")] == [True] * 9


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_plays_on_by_itself(clone):
    env = sample()
    env.reset(seed=3)
    first, *rest = env.unwrapped.solution()
    env.step(first)
    twin = clone(env)
    assert play(twin, *rest)[1] == 1
    assert env.unwrapped.solution() == rest


def test_threads_do_not_disturb_each_other():
    def walk(seed):
        env, rng = sample(max_steps=999), random.Random(seed)
        results = [env.reset(seed=seed % 3)]
        while len(results) < 200 and not results[-1][-1]["success"]:
            results.append(env.step(rng.choice(results[-1][-1]["admissible_commands"])))
        return results

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(walk, range(24))) == [walk(seed) for seed in range(24)]


def test_the_explorer_wins_given_time_and_never_wastes_a_command():
    env = ReflexionWrapper(sample(max_steps=200), strategy="retry", max_trials=1)
    assert all(episode(env, Explorer())["passed"] for _ in range(60))
    assert not [step for trial in env.memory for step in trial.steps if step.observation == "Nothing happens."]


def test_the_explorer_keeps_nothing_between_trials():
    def commands(agent):
        env = ReflexionWrapper(sample(max_steps=8), strategy="retry")
        episode(env, lambda observation, info: agent(observation, {**info, "seed": 1}), seed=5)
        return [step.command for trial in env.memory for step in trial.steps]

    used = Explorer()
    assert commands(used) == commands(used) == commands(Explorer())


def test_the_map_tells_the_room_as_it_starts_and_accumulates():
    env = ReflexionWrapper(sample(max_steps=9, task_types="puttwo"), "map", window=1, stop_on_loop=False)
    env.reset()
    start = {name: set(items) for name, items in env.unwrapped._game.contents.items()}
    plan = env.unwrapped.solution()
    first_delivery = plan[: next(index for index, command in enumerate(plan) if command.startswith("move")) + 1]
    target = first_delivery[-1].partition(" to ")[2]
    play(env, *[*first_delivery, f"examine {target}", "dance", *["think: hm"] * 9][:9])
    env.reset(), play(env, *["think: hm"] * 9)
    memory = env.reset()[1]["memory"]
    room = RoomMap.read(memory)
    assert len(room.contents) == 2
    assert all(set(items) == start.get(name, set()) for name, items in room.contents.items())
    assert room.did_nothing == ["dance"]
    assert "without a language model" in memory


def test_the_map_helps_the_explorer_beyond_plain_retries(tmp_path):
    arguments = {"split": "generated", "num_tasks": 150, "max_steps": 10}
    run = evaluate(ENV, agent="explorer", reflector="map", env_args=arguments, max_trials=4, out=tmp_path)
    comparison = run.compare("reflexion", "retry")
    assert comparison["different"]
    assert comparison["difference"] > 0
