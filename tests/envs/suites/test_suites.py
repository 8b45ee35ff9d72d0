import random
import re

import gymnasium as gym
import pytest

from reflexion_gym import ConfigError, evaluate, load_run
from reflexion_gym.testing import check_task_env
from tests.conftest import cli
from tests.toys import note, play

pytestmark = pytest.mark.slow
PACKAGES = {"ReasoningGym": "reasoning_gym", "GEM": "gem", "TextArena": "textarena"}
GAMES = [
    ("ReasoningGym", {"dataset": "chain_sum"}),
    ("ReasoningGym", {"dataset": "countdown"}),
    ("ReasoningGym", {"dataset": "mini_sudoku"}),
    ("GEM", {"game": "game:GuessTheNumber-v0-random"}),
    ("GEM", {"game": "game:Sudoku-v0-easy"}),
    ("GEM", {"game": "rg:chain_sum"}),
    ("TextArena", {"game": "GuessTheNumber-v0"}),
    ("TextArena", {"game": "Sudoku-v0"}),
]


def make(suite, **arguments):
    pytest.importorskip(PACKAGES[suite], reason=f"needs the extra for {suite}")
    return gym.make(f"Reflexion-{suite}-v0", **arguments)


@pytest.mark.parametrize(("suite", "arguments"), GAMES, ids=str)
def test_an_adapter_keeps_the_contract(suite, arguments):
    check_task_env(make(suite, count=4, **arguments), tasks=1)


def counter(observation, info):
    random.random()  # as a user's agent may
    return f"Thought: the next one.\nAction: {info['step'] + 1}"


counter.uses_model = False


@pytest.mark.filterwarnings("error:A retry opened differently")
@pytest.mark.parametrize(("suite", "arguments"), GAMES, ids=str)
def test_every_retry_has_the_task_of_its_first_trial(suite, arguments, tmp_path):
    make(suite)

    def courses(workers):
        settings = {"agent": counter, "reflector": note, "max_trials": 2, "workers": workers, "progress": False}
        run = evaluate(suite, env_args={**arguments, "count": 24}, out=tmp_path / str(workers), **settings)
        assert not run.errors
        assert list(run.summary()["arms"]) == ["reflexion", "retry"]
        return {(trial.task_id, trial.observation, trial.steps, trial.success) for trial in run.trials}

    together = courses(8)
    assert len(together) == 24
    assert len({course[1:] for course in together}) > 4
    assert together == courses(1)


@pytest.mark.parametrize(
    "form", ["{}", "Thought: hm.\nAction: {}", "So <answer>\n{}\n</answer>", "Answer:\n```\n{}\n```"]
)
@pytest.mark.parametrize("dataset", ["chain_sum", "mini_sudoku", "spell_backward", "n_queens"])
def test_reasoning_gyms_right_answers_win_in_any_form(dataset, form):
    env = make("ReasoningGym", dataset=dataset)
    env.reset()
    assert env.step(form.format(env.unwrapped._entry["answer"]))[1] == 1
    env.reset()
    assert not env.step("no idea")[4]["success"]


@pytest.mark.parametrize(("suite", "form"), [("GEM", "So \\boxed{{{}}}"), ("TextArena", "Not [0].\nAction: [{}]")])
def test_a_game_is_won_by_bisection(suite, form):
    env = make(suite)
    low, high = map(int, re.search(r"between (\d+) and (\d+)", env.reset(seed=3)[0]).groups())
    done = False
    while not done:
        observation, reward, done, _, info = env.step(form.format(guess := (low + high) // 2))
        low, high = (guess + 1, high) if "higher" in observation else (low, guess - 1)
    assert (reward, info["success"]) == (1, True)


def test_a_near_miss_is_no_win_and_does_not_give_the_answer_away():
    env = make("TextArena", options={"max_turns": 1, "max_number": 100_000})
    env.reset()
    observation, reward, done, _, info = play(env, "[1]", "[2]")
    assert (done, info["success"]) == (True, False)
    assert str(env.unwrapped._game.game_number) not in observation + info["feedback"]
    assert 0 < reward < 1


def test_the_splits_differ_and_mistakes_are_named():
    assert make("ReasoningGym", split="train").reset()[0] != make("ReasoningGym").reset()[0]
    for suite, arguments, message in [
        ("ReasoningGym", {"dataset": "chainsum"}, "Did you mean 'chain_sum'"),
        ("ReasoningGym", {"options": {"terms": 1}}, "refuses the options"),
        ("GEM", {"game": "game:Sudoku-v0-eas"}, "Did you mean"),
        ("TextArena", {"game": "TicTacToe-v0"}, "for one player"),
    ]:
        with pytest.raises(ConfigError, match=message):
            make(suite, **arguments)


def test_the_command_runs_a_suite(server):
    make("ReasoningGym")
    arguments = ["--env-arg", "dataset=leg_counting", "--env-arg", "count=2", "--max-trials", 2, "--out", "run"]
    cli("run", "reasoninggym", "--model", "openai:m", "--base-url", server.url, *arguments)
    assert all("legs" in trial.observation for trial in load_run("run").trials)
    assert len(load_run("run").trials) == 8


@pytest.mark.parametrize(
    ("suite", "arguments"), [("GEM", {"game": "rg:leg_counting"}), ("ReasoningGym", {"dataset": "prime_factorization"})]
)
def test_the_splits_share_no_task(suite, arguments):
    def openings(**more):
        env = make(suite, **arguments, **more)
        return {env.reset()[0] for _ in env.unwrapped.task_ids}

    assert not openings(count=100) & openings(count=300, split="train")


@pytest.mark.parametrize(
    ("suite", "arguments", "message"),
    [
        ("ReasoningGym", {"dataset": "game_of_life_halting"}, "cannot be graded"),
        ("GEM", {"game": "rg:game_of_life_halting"}, "cannot be graded"),
        ("ReasoningGym", {"dataset": "ransom_note"}, "PYTHONHASHSEED=0"),
        ("GEM", {"game": "rg:chain_sum", "options": {"max_terms": 3}}, "ignores the option max_terms"),
        ("GEM", {"game": "game:GuessTheNumber-v0-easy", "split": "train"}, "no split train"),
        ("TextArena", {"game": "Set-v0"}, "cannot be graded"),
        ("TextArena", {"game": "Klondike-v0"}, "Klondike-v0"),
    ],
)
def test_what_cannot_be_graded_or_kept_apart_is_refused_by_name(suite, arguments, message, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    with pytest.raises(ConfigError, match=message):
        make(suite, **arguments)


@pytest.mark.parametrize("game", ["Countdown-v0", "Cryptarithm-v0", "ThreeCardMonte-v0", "Slitherlink-v0"])
def test_a_game_that_invalid_moves_lose_is_no_error(game):
    env = make("TextArena", game=game)
    env.reset()
    _, reward, done, _, info = play(env, "hm", "hm")
    assert (reward, done, info["feedback"][:17]) == (
        0,
        True,
        "Invalid Move: Inv" if game[:3] == "Cou" else "Invalid Move: Bad",
    )


def test_a_run_resumes_in_another_process_and_knows_its_copies(server, monkeypatch):
    make("GEM")
    arguments = ["--env-arg", "count=30", "--max-trials", 1, "--model", "openai:m", "--base-url", server.url]
    for hash_seed, limit in (("1", 20), ("2", 30)):
        monkeypatch.setenv("PYTHONHASHSEED", hash_seed)
        done = cli("run", "gem", *arguments, "--limit", limit, "--out", "run")
    assert not re.search('warning: (?!"is" with a literal)', done.stderr)  # That one is Python's, on a library.
    assert re.search(r"The 30 tasks form only (9|10) groups", done.stdout)
