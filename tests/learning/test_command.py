import json

import pytest

from reflexion_gym import Skill, load_run
from tests.conftest import cli
from tests.learning.world import CODES, reply_to, rows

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
@pytest.mark.parametrize("fails_in", ["test", "validation"])
def test_save_keeps_a_proven_skill_when_the_new_one_does_not_help(model, server, tmp_path, fails_in):
    spoilt = [f"P{row['id'][1:]}P" for row in rows() if row["split"] == fails_in]

    def misled_by_the_skill(request):
        prompt = "\n".join(message["content"] for message in request["messages"])
        is_spoilt = any(pen in prompt for pen in spoilt) and any(code in prompt for code in CODES.values())
        return "Action: wrong" if is_spoilt else reply_to(prompt)

    server.respond = misled_by_the_skill
    Skill("A proven rule.").save(saved := tmp_path / "proven")
    before = {file.name: file.read_bytes() for file in saved.iterdir()}
    done = cli("learn", ENV, *model, "--arm", "insights", "--out", tmp_path / "out", "--save", saved, status=4)
    assert "No: " in done.stdout and "Nothing was saved" in done.stderr
    assert {file.name: file.read_bytes() for file in saved.iterdir()} == before


@pytest.mark.slow
def test_bad_input_gets_a_message(model, tmp_path):
    assert "as a folder" in cli("learn", ENV, *model, "--save", "AGENTS.md", status=2).stderr
    assert "Name an env" in cli("learn", status=2).stderr
    assert "does not exist" in cli("run", ENV, *model, "--skill", tmp_path / "AGENTS.md", status=2).stderr
    assert "Unknown split" in cli("learn", ENV, *model, "--train", "nope", "--out", tmp_path / "out", status=2).stderr
