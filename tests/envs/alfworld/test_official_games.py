import json
import pickle
import random
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import pytest
from gymnasium.utils.env_checker import check_env

from benchmarks.alfworld_generator import play_all
from benchmarks.alfworld_parity import compare, export_generated
from reflexion_gym import DataError, DataNotFoundError
from reflexion_gym.envs.alfworld import stock
from reflexion_gym.envs.alfworld.official import list_games
from tests.toys import play

ENV = "Reflexion-AlfWorld-v0"
SMALL = "json_2.1.1/valid_unseen/look_at_obj_in_light-AlarmClock-None-DeskLamp-308/trial_T20190908_222917_366542"
GRAMMARS = pytest.mark.parametrize("grammar", ["move", "put"])


@pytest.fixture
def small_game(games):
    return games["move"] / SMALL / "game.tw-pddl"


@GRAMMARS
@pytest.mark.parametrize(("split", "size"), [("unseen", 134), ("seen", 140), ("valid_train", 200)])
def test_the_expert_wins_every_official_game(games, grammar, split, size):
    wins, _, lengths = play_all(data=games[grammar], split=split)
    assert wins == len(lengths) == size


def test_ids_are_sorted_and_the_same_for_both_grammars_and_any_depth_of_folder(games):
    places = [games["move"], games["put"], games["put"] / "json_2.1.1", games["put"] / "json_2.1.1/valid_unseen"]
    (task_ids,) = {gym.make(ENV, data=place).unwrapped.task_ids for place in places}
    assert list(task_ids) == sorted(task_ids)
    assert task_ids[0] == SMALL.removeprefix("json_2.1.1/")
    assert gym.make(ENV, data=games["move"] / SMALL).unwrapped.task_ids == task_ids[:1]


def test_task_types_filter_by_any_of_their_names(games):
    def count(task_types):
        return len(gym.make(ENV, data=games["put"], task_types=task_types).unwrapped.task_ids)

    assert [count(name) for name in ("put", "clean", "heat", "cool", "examine", "puttwo")] == [24, 31, 23, 21, 18, 17]
    assert count(["pick_and_place_simple", 2]) == count("put, examine") == 42


def test_a_missing_split_names_those_that_are_there(games):
    with pytest.raises(DataNotFoundError, match="Its splits are: unseen, seen, valid_train"):
        gym.make(ENV, data=games["move"], split="train")


def replay(env, log):
    task_id = log["game"].removeprefix("json_2.1.1/").removesuffix("/game.tw-pddl")
    opening, info = env.reset(options={"task_id": task_id})
    assert "\n".join(opening.split("\n\n")[1:]) == log["opening"]
    for step in log["steps"]:
        observation, _, _, _, info = env.step(step["action"])
        assert re.sub(r"at loc \d+", "at the location", observation) == step["observation"], (task_id, step)
    assert info["success"] == log["won"]
    return info["success"]


@pytest.fixture
def logs(shared_data):
    return [json.loads(line) for line in (shared_data / "alfworld" / "llm_play.jsonl").read_text().splitlines()]


def test_all_recorded_model_play_replays_natively(games, logs):
    env = gym.make(ENV, data=games["put"], engine="native", max_steps=999)
    assert (len(logs), sum(replay(env, log) for log in logs)) == (134, 107)


def test_a_sample_of_recorded_model_play_replays_in_the_stock_engine(games, logs, stock_engine):
    env = gym.make(ENV, data=games["put"], engine="textworld", max_steps=999)
    assert any([replay(env, log) for log in random.Random(0).sample(logs, 6)])  # noqa: C419


@GRAMMARS
def test_a_sample_of_walks_equals_the_stock_engine(games, grammar, stock_engine):
    listed = list(list_games(games[grammar]).values())
    random.Random(grammar).shuffle(listed)
    for game in {game.task_type: game for game in listed}.values():
        assert compare(game.source)[1] is None


def test_exported_games_play_the_same_in_the_stock_engine(stock_engine, tmp_path):
    assert [compare(path)[1] for path in export_generated(4, tmp_path)] == [None] * 4


def test_the_stock_engine_is_tamed(small_game, stock_engine):
    arguments = list(sys.argv)

    def win(_):
        with gym.make(ENV, data=small_game, engine="textworld") as env:
            env.reset()
            return play(env, *env.unwrapped.solution())[1]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(win, range(3))) == [1, 1, 1]
    engines = len(stock._idle_engines)
    assert win(0) == 1
    assert (len(stock._idle_engines), sys.argv) == (engines, arguments)

    env = gym.make(ENV, data=small_game, engine="textworld").unwrapped
    check_env(env, skip_render_check=True)
    env.reset(), env.step("go to desk 2")
    assert pickle.loads(pickle.dumps(env)).step("look") == env.step("look")


CHANGES = {
    "domain": ("pddl_domain", "(not (holdsAny ?a))  ; agent's hands are empty.", ""),
    "grammar": ("grammar", "You pick up the", "You grab the"),
    "goal": ("pddl_problem", "(toggleable ?ot)", ""),
    "initial state": ("pddl_problem", "(:init", "(:init (holdsAny agent1)"),
}


def changed(small_game, tmp_path, part):
    field, old, new = CHANGES[part]
    game = json.loads(small_game.read_text())
    assert old in game[field]
    (tmp_path / "mine.tw-pddl").write_text(json.dumps({**game, field: game[field].replace(old, new)}))
    return tmp_path / "mine.tw-pddl"


@pytest.mark.parametrize("part", CHANGES)
def test_the_native_engine_never_guesses(small_game, tmp_path, part):
    with pytest.raises(DataError, match=rf"mine\.tw-pddl, as its.*{part}"):
        gym.make(ENV, data=changed(small_game, tmp_path, part), engine="native").reset()


def test_auto_hands_unknown_rules_to_the_stock_engine(small_game, tmp_path, stock_engine):
    env = gym.make(ENV, data=changed(small_game, tmp_path, "grammar"))
    env.reset()
    assert play(env, "go to desk 2", "take alarmclock 1 from desk 2")[0].startswith("You grab the")


@pytest.mark.parametrize("engine", ["auto", "native"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: len(text) // 2],
        lambda text: "",
        lambda text: "[1, 2]",
        lambda text: '{"name": "other", "solvable": true}',
        lambda text: "\x00\x01 binary",
        lambda text: json.dumps({**json.loads(text), "pddl_problem": json.loads(text)["pddl_problem"][:-200]}),
        lambda text: json.dumps(dict.fromkeys(["pddl_domain", "grammar", "pddl_problem", "solvable"], "(")),
    ],
)
def test_a_truncated_or_foreign_file_is_named(small_game, tmp_path, damage, engine, stock_engine):
    path = tmp_path / SMALL / "game.tw-pddl"
    path.parent.mkdir(parents=True)
    path.write_text(damage(small_game.read_text()))
    with pytest.raises(DataError, match=re.escape(str(path))):
        gym.make(ENV, data=tmp_path, engine=engine).reset()


def test_an_archive_is_data_too(small_game, tmp_path):
    archive = shutil.make_archive(tmp_path / "mine", "gztar", small_game.parent)
    assert "alarmclock" in gym.make(ENV, data=archive).reset()[0]


@GRAMMARS
def test_either_wording_works_unless_strict(games, grammar):
    wordings = {"move": "move alarmclock 1 to desk 2", "put": "put alarmclock 1 in/on desk 2"}
    for strict in (False, True):
        env = gym.make(ENV, data=games[grammar] / SMALL, strict=strict)
        for name, wording in wordings.items():
            instructions = env.reset()[1]["instructions"]
            observation = play(env, "go to desk 2", "take alarmclock 1 from desk 2", wording)[0]
            assert (observation == "Nothing happens.") == (strict and name != grammar)
    assert (
        "in/on" in instructions,
        "at loc " in instructions,
        "Action: move" in instructions or "move THING" in instructions,
    ) == (
        grammar == "put",
        grammar == "put",
        grammar == "move",
    )


def test_generated_games_resemble_valid_train(games):
    _, *official = play_all(data=games["move"], split="valid_train")
    wins, *generated = play_all(split="generated", num_tasks=1000)
    assert wins == 1000
    for theirs, ours in zip(official, generated, strict=True):
        assert sum(ours) / len(ours) == pytest.approx(sum(theirs) / len(theirs), rel=0.1)
