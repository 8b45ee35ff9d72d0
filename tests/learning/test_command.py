import json

import pytest

from reflexion_gym import Skill, load_run
from tests.conftest import cli
from tests.learning.world import reply_to

ENV = "tests.learning.world:make_env"


@pytest.fixture
def model(server):
    server.respond = lambda request: reply_to("\n".join(message["content"] for message in request["messages"]))
    return ["--model", "openai:m", "--base-url", server.url]


@pytest.mark.slow
def test_learn_stops_at_its_budget_resumes_and_saves_a_skill_that_run_can_test(model, server, tmp_path):
    (tmp_path / "learn.toml").write_text(f'env = "{ENV}"\ncheckpoints = 2\ntest = "test"\narms = ["insights"]\n')
    out, saved = tmp_path / "out", tmp_path / "skills" / "codes"
    command = ["learn", "--config", tmp_path / "learn.toml", *model, "--out", out, "--save", saved]
    stopped = cli(*command, "--max-tokens-total", 300, status=3)
    assert "budget is spent" in stopped.stdout and not saved.exists()
    assert "unfinished" in (out / "report.html").read_text()

    done = cli(*command, "--json")
    summary = json.loads(done.stdout)
    assert summary["helps"] and summary["paid"]["learning"]["tokens"] + summary["paid"]["test"]["tokens"] == 12 * len(
        server.requests
    )
    for stage in ("Training insights", "Validating insights at checkpoint 1", "Testing the chosen skill"):
        assert stage in done.stderr

    tasks = [part for number in range(12, 20) for part in ("--task", f"t{number}")]
    tested = cli("run", ENV, *model, "--skill", saved, *tasks, "--max-trials", 1, "--out", tmp_path / "run")
    assert "skill solved" in tested.stdout and list(load_run(tmp_path / "run").config["arms"]) == ["skill", "retry"]
    assert Skill.load(saved).evidence["test"]["arms"]["skill"]["solved"] == 24


@pytest.mark.slow
def test_bad_input_gets_a_message(model, tmp_path):
    assert "as a folder" in cli("learn", ENV, *model, "--save", "AGENTS.md", status=2).stderr
    assert "Name an env" in cli("learn", status=2).stderr
    assert "does not exist" in cli("run", ENV, *model, "--skill", tmp_path / "AGENTS.md", status=2).stderr
    assert "Unknown split" in cli("learn", ENV, *model, "--train", "nope", "--out", tmp_path / "out", status=2).stderr
