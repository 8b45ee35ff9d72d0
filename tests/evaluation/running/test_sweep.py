import csv
import io
import json
import shutil
import subprocess
import time
from collections import Counter

import pytest

from reflexion_gym import ConfigError
from reflexion_gym.evaluation.analysis.run import joint_summaries
from reflexion_gym.evaluation.analysis.table import table_text
from reflexion_gym.evaluation.sweep import combinations
from tests.conftest import cli, command
from tests.toys import hashed_reply, run_guess

ODD = r"=[a]_1 & 5% #$ {x} \end ~^ <b>|*--* é" + '"\n`'


@pytest.fixture
def config(server, tmp_path):
    server.respond = hashed_reply
    (path := tmp_path / "sweep.toml").write_text(
        f'env = "tests.toys:GuessEnv"\nbase_url = "{server.url}"\nout = "{tmp_path / "out"}"\nworkers = 1\n'
        '[sweep]\nwindow = [1, 3]\nmodel = ["openai:small", "openai:org/large"]\n'
    )
    return path


def compile_latex(table, folder):
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex on PATH")
    (folder / "paper.tex").write_text(f"\\documentclass{{article}}\\begin{{document}}\n{table}\\end{{document}}\n")
    done = subprocess.run(["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper"], cwd=folder, check=False)
    assert done.returncode == 0, (folder / "paper.log").read_text(errors="replace")


@pytest.mark.slow
def test_a_killed_sweep_resumes_without_paying_twice_and_gives_a_table(config, server, tmp_path):
    expected = cli("run", "--config", config, "--out", tmp_path / "undisturbed").stdout
    calls = len(server.requests)
    server.requests.clear()
    server.respond = lambda request: time.sleep(0.01) or hashed_reply(request)
    process = subprocess.Popen(command("run", "--config", config), stderr=subprocess.DEVNULL)
    while len(server.requests) < calls * 0.6 and process.poll() is None:
        time.sleep(0.005)
    process.kill()
    assert process.wait() < 0
    assert cli("run", "--config", config).stdout == expected
    assert calls <= len(server.requests) <= calls + 1  # the call in flight
    assert set(Counter(request["model"] for request in server.requests)) == {"small", "org/large"}
    assert expected.count("| reflexion |") == 4
    cli("table", tmp_path / "out", "--out", tmp_path / "table.tex")
    compile_latex((tmp_path / "table.tex").read_text(), tmp_path)


@pytest.mark.slow
def test_one_budget_covers_all_runs(config, server):
    for budget in (480, 480, 960):
        assert "runs unfinished" in cli("run", "--config", config, "--max-tokens-total", budget, status=3).stderr
        assert 12 * len(server.requests) == budget
    assert len(json.loads(cli("run", "--config", config, "--json").stdout)) == 4


def test_a_mistake_in_the_last_run_is_refused_before_the_first_call(config, server):
    config.write_text(config.read_text() + 'evaluator = ["none", "jugde"]\n')
    assert "Did you mean 'judge'" in cli("run", "--config", config, status=2).stderr
    assert not server.requests


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({"windw": [1]}, "Did you mean 'window'"),
        ({"window": 3}, "sweep.window must list values"),
        ({"window": [1, 1]}, "twice"),
        ({"max_cost": [1]}, "whole sweep"),
        ({}, "empty"),
        ({"seed": list(range(40)), "limit": list(range(1, 40))}, "more than 1,000"),
    ],
)
def test_a_bad_sweep_is_refused(sweep, message):
    with pytest.raises(ConfigError, match=message):
        combinations({"env": "alfworld", "sweep": sweep}, {})


def test_a_swept_setting_that_another_would_override_is_refused(config, server):
    config.write_text('split = "a"\n' + config.read_text() + 'env_args.split = ["a", "b"]\n')
    assert "would be the same" in cli("run", "--config", config, status=2).stderr
    with pytest.raises(ConfigError, match="One base_url cannot serve several providers"):
        combinations({"base_url": server.url, "sweep": {"model": ["openai:a", "ollama:b"]}}, {})


def test_a_sweep_reaches_into_tables_and_names_no_address():
    far = {"spec": "openai:m", "base_url": "http://secret@host/v1"}
    sweep = {
        "env_args": {"context": ["gold", "none"]},
        "arms.a.window": [2],
        "model": [far, "openai:n"],
        "seed": [1, 2],
    }
    flags = {"seed": 2, "model": "openai:m", "env_args": {"context": "gold"}}
    ((name, settings),) = combinations({"env_args": {"split": "x"}, "sweep": sweep}, flags).items()
    assert settings["model"] == far
    assert name == "arms.a.window=2,env_args.context=gold,model=openai-m,seed=2"
    assert (settings["env_args"], settings["arms"]) == ({"split": "x", "context": "gold"}, {"a": {"window": 2}})


def test_users_text_stays_text_in_every_table(tmp_path):
    runs = [run_guess(tmp_path / "[run]_1", arms={ODD: "reflexion", "retry": "retry"})]
    (row, _) = csv.DictReader(io.StringIO(table_text(joint_summaries(runs), "csv")))
    assert row["arm"] == f"'{ODD}"
    assert r"| =\[a\]\_1 \& 5% \#\$ {x} \\end \~^ \<b\>\|\*--\* é" in table_text(joint_summaries(runs), "markdown")
    compile_latex(table_text(joint_summaries(runs), "latex"), tmp_path)
