import json
import os
from pathlib import Path

import numpy as np
import pytest

from benchmarks.learning_plan_calibration import NO_RACES, Setting, projected_and_real
from benchmarks.plan_calibration import gain_is_found, range_holds
from reflexion_gym import load_run
from tests.conftest import cli
from tests.toys import hashed_reply

GUESS = ("tests.toys:GuessEnv", "--env-arg", "tasks=60", "--max-trials", 2)


@pytest.fixture
def model(server):
    server.respond = hashed_reply
    return "--model", "openai:m", "--base-url", server.url, "--price", 1, 2


def test_it_needs_no_key_writes_nothing_and_shows_the_first_prompt():
    Path("skill.md").write_text("Open every drawer.")
    options = ["--model", "openai:gpt-4o-mini", "--skill", "skill.md", "--limit", 3, "--out", "run", "--dry-run"]
    output = cli("run", "alfworld", "--split", "sample", *options).stdout
    for part in ("3 tasks: sample/", "openai:gpt-4o-mini", "[system]", "Open every drawer.", "OPENAI_API_KEY is not"):
        assert part in output
    assert not Path("run").exists() and not Path("runs").exists()


def test_it_refuses_what_the_run_would(model):
    assert "reflexion" in cli("run", *GUESS, *model, "--arm", "reflexon", "--dry-run", status=2).stderr
    cli("run", *GUESS, *model, "--limit", 2, "--out", "run")
    assert "seed: 0 -> 1" in cli("run", *GUESS, *model, "--seed", 1, "--out", "run", "--dry-run", status=2).stderr
    assert "goes with --dry-run" in cli("run", *GUESS, *model, "--pilot", "run", status=2).stderr


def test_the_prompt_is_the_one_sent_and_the_range_holds_the_real_cost(model, server):
    run = ["run", *GUESS, *model, "--shuffle", "--seed", 2, "--out", "run", "--workers", 1]
    cli(*run, "--limit", 12)
    calls = len(server.requests)
    plan = json.loads(cli(*run, "--dry-run", "--json").stdout)
    assert len(server.requests) == calls
    assert plan["first_prompt"]["messages"] == list(load_run("run").trials[0].calls[0].messages)
    assert "From a pilot of 12 tasks, expect" in cli(*run, "--dry-run").stdout
    assert "other limits" in cli(*run, "--max-trials", 5, "--dry-run").stdout
    cli(*run)
    paid, projection = load_run("run").summary()["paid"], plan["projection"]
    for unit in ("tokens", "cost"):
        expected, low, high = projection[unit]
        assert low < paid[unit] < high and expected == pytest.approx(paid[unit], rel=0.3)
    assert 0.1 < projection["gains"][0]["gain"] < 0.5
    assert json.loads(cli(*run, "--dry-run", "--json").stdout)["projection"]["tokens"] == [paid["tokens"]] * 3


def test_a_sweep_plans_each_run():
    Path("sweep.toml").write_text('env = "tests.toys:GuessEnv"\nmodel = "openai:m"\n[sweep]\nwindow = [1, 2]\n')
    assert list(json.loads(cli("run", "--config", "sweep.toml", "--dry-run", "--json").stdout)) == [
        "window=1",
        "window=2",
    ]


@pytest.mark.slow
def test_learn_shows_its_three_sets_and_scales_a_pilot(model, server):
    learn = ["learn", *GUESS, *model, "--arm", "history", "--checkpoints", 1]
    output = cli(*learn, "--dry-run").stdout
    assert "24 tasks for train" in output and "12 tasks for validation" in output and "[user]\nRiddle" in output
    assert not server.requests and "runs" not in os.listdir()
    cli(*learn, "--limit", 8, "--out", "pilot")
    _, low, high = json.loads(cli(*learn, "--dry-run", "--pilot", "pilot", "--json").stdout)["projection"]["tokens"]
    paid = json.loads(cli(*learn, "--out", "whole", "--json").stdout)["paid"]
    assert low < paid["learning"]["tokens"] + paid["test"]["tokens"] < high


@pytest.mark.parametrize("setting", [(10, 100, 0.9, 0.2, 5), (20, 500, 0.5, 0.8, 5)])
def test_the_range_holds_nine_times_in_ten(setting):
    draw = np.random.default_rng(0)
    assert sum(range_holds(draw, *setting) for _ in range(300)) >= 270


def test_the_stated_gain_is_found_about_four_times_in_five():
    draw = np.random.default_rng(0)
    assert 0.72 < np.mean([gain_is_found(draw, 50, 134, 0.08) for _ in range(200)]) < 0.88


@pytest.mark.slow
def test_the_range_of_a_learn_holds_when_memories_fill_and_no_skill_wins():
    (expected, low, high), real = projected_and_real(
        Setting(effect=-0.2, words=5, sizes=(100, 50, 100), learners=NO_RACES), seed=100
    )
    assert low < expected < real < high < 5 * low
