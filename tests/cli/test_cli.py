import json
import os
import pty
import subprocess
import time
from pathlib import Path

import gymnasium as gym
import pytest

from reflexion_gym import load_run
from tests.conftest import cli, cli_process, command
from tests.toys import hashed_reply, run_guess

SAMPLE = ("alfworld", "--split", "sample")


@pytest.mark.slow
def test_the_demo_tells_a_story_and_says_what_it_is():
    output = cli("demo").stdout
    story = ["No language model", "not the ALFWorld benchmark", "9 steps", "FAILED", "Reflection", "PASSED", "retry"]
    assert [output.index(part) for part in story] == sorted(output.index(part) for part in story)
    assert len(list(Path("runs").glob("demo-*/report.html"))) == 1
    assert "No language model takes part" in output and "Yes: the skill of places helps." in output
    (skill,) = Path("runs").glob("demo-*/learn/skill/SKILL.md")
    assert "- Look for apple at: " in skill.read_text()


def test_the_demo_with_a_model_uses_react_and_keeps_its_run(server):
    server.respond = lambda request: "My note." if "Write the note" in str(request) else "Action: look"
    assert "My note." in cli("demo", "--model", "openai:m", "--base-url", server.url, "--limit", 1).stdout
    (folder,) = os.listdir("runs")
    assert len(load_run(f"runs/{folder}").trials) == 6


def test_run_prints_json_on_stdout_and_plain_progress_on_stderr():
    result = cli("run", *SAMPLE, "--agent", "explorer", "--reflector", "map", "--limit", 5, "--json", "--out", "run")
    assert json.loads(result.stdout)["arms"]["retry"]["of"] == 5
    assert "retry: done 5/5, solved 5, errors 0, tokens 0" in result.stderr
    assert "\x1b" not in result.stderr
    assert cli("show", "run", "--summary", "--json").stdout == result.stdout


@pytest.mark.slow
def test_a_terminal_gets_a_live_table(server, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    server.respond = lambda request: time.sleep(0.1) or hashed_reply(request)
    reader, terminal = pty.openpty()
    options = ["--model", "openai:gpt-4o-mini", "--base-url", server.url]
    process = subprocess.Popen(
        command("run", "tests.toys:GuessEnv", *options), stderr=terminal, stdout=subprocess.DEVNULL
    )
    os.close(terminal)
    shown = b""
    with pytest.raises(OSError):
        while chunk := os.read(reader, 4096):
            shown += chunk
        raise OSError("end of file")
    os.close(reader)
    assert process.wait() == 0
    assert all(part in shown for part in (b"\x1b[", b"time left", b"reflexion", b"$0.0000"))


def test_a_config_file_is_an_ablation_table(server, tmp_path):
    server.respond = hashed_reply
    config = f"""
        env = "tests.toys:GuessEnv"
        model = "openai:actor"
        base_url = "{server.url}"
        max_trials = 9
        [arms.retry]
        [arms.memory-1]
        window = 1
        [arms.critic]
        reflector_prompt = "Write the note on “{{transcript}}”"
        models.reflector = {{ spec = "openai:critic", temperature = 0.1 }}
    """
    (tmp_path / "table.toml").write_text(config, encoding="utf-16")
    summary = json.loads(cli("run", "--config", tmp_path / "table.toml", "--max-trials", 2, "--json").stdout)
    assert [(each["a"], each["b"]) for each in summary["comparisons"]] == [("memory-1", "retry"), ("critic", "retry")]
    assert summary["max_trials"] == 2
    critic = next(request for request in server.requests if request["model"] == "critic")
    assert (critic["temperature"], critic["messages"][0]["content"][:21]) == (0.1, "Write the note on “> ")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("max_trails = 3", "Did you mean 'max_trials'"),
        ('limit = "3"', "limit must be a whole number, not text"),
        ("[arms.a]\nwindows = 1", "in arms.a 'windows'"),
        ("[models.reflector]\ntemperature = 1", "needs a spec"),
        ("env = \n", "line 1"),
        ("format = 2", "Upgrade"),
    ],
)
@pytest.mark.slow
def test_a_bad_config_names_the_file_and_the_cause(tmp_path, config, message):
    (tmp_path / "bad.toml").write_text(config)
    errors = cli("run", "--config", tmp_path / "bad.toml", status=2).stderr
    assert "bad.toml" in errors
    assert message in errors


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run"], "Name an env"),
        (["run", "alfwrld"], "Did you mean 'alfworld'"),
        (["run", "alfworld", "--agent", "random"], 'split="sample"'),
        (["run", *SAMPLE], "needs a model"),
        (["run", *SAMPLE, "--model", "openai:gpt-4o-mini"], "set OPENAI_API_KEY"),
        (["run", *SAMPLE, "--env-arg", "max_step=3"], "Did you mean 'max_steps'"),
        (["run", *SAMPLE, "--env-arg", "oops"], "NAME=VALUE"),
        (["run", "alfworld", "--data", "nowhere"], "nowhere does not exist"),
        (["run", "nowhere:Env"], "Cannot load"),
        (["run", *SAMPLE, "--agent", "random", "--arm", "retry", "--out", os.devnull], "Cannot write"),
        (["show", "nowhere"], "not a run folder"),
        (["download", "alfworld"], "could not be downloaded"),
    ],
)
@pytest.mark.slow
def test_bad_input_gets_one_line(arguments, message):
    (line,) = [line for line in cli(*arguments, status=2).stderr.splitlines() if not line.startswith("Writing to")]
    assert line.startswith("error: ")
    assert message in line
    assert "REFLEXION_GYM_DEBUG" not in line


def test_a_spent_budget_exits_with_three(server):
    options = ["--model", "openai:m", "--base-url", server.url, "--max-tokens-total", 1]
    assert "This run is unfinished." in cli("run", *SAMPLE, *options, status=3).stdout


def test_show_prints_a_tasks_story_as_harmless_text(tmp_path):
    run_guess(tmp_path, agent=lambda observation, info: "1" if info["memory"] else "\x1b[2Jhm")
    output = cli("show", tmp_path, "T1", "--arm", "reflexion").stdout
    story = ["Riddle 1.", "Trial 1", "\\x1b[2Jhm", "FAILED", "note on t1 trial 1", "Trial 2", "PASSED"]
    assert [output.index(part) for part in story] == sorted(output.index(part) for part in story)
    assert "Riddle 0" not in output
    assert cli("show", tmp_path).stdout.count("===\n") == 8


@pytest.mark.slow
def test_play_asks_for_a_note_between_trials():
    env = gym.make("Reflexion-AlfWorld-v0", split="sample")
    env.reset()
    plan = env.unwrapped.solution()
    typed = "\n".join(["?", "??", *["look"] * len(plan), "be quicker", *plan])
    output = cli_process("play", *SAMPLE, "--env-arg", f"max_steps={len(plan)}", input=typed).stdout
    assert all(part in output for part in ("Example 1", "inventory\nlook", "FAILED", "- be quicker", "PASSED"))
    assert "Your task is to" in cli_process("play", *SAMPLE, input="").stdout


@pytest.mark.slow
def test_list_shows_envs_roles_and_tasks():
    assert all(part in cli("list").stdout for part in ("Reflexion-AlfWorld-v0", "explorer", "warming"))
    assert len(cli("list", *SAMPLE).stdout.splitlines()) == 60


def test_download_confirms_data_that_is_there(games, monkeypatch):
    monkeypatch.setenv("ALFWORLD_DATA", str(games["move"]))
    assert "134 tasks in the split unseen" in cli("download", "alfworld").stdout


@pytest.mark.parametrize(
    "name",
    ["demo", "run", "learn", "report", "table", "import", "show", "export", "play", "list", "download"],
)
@pytest.mark.slow
def test_every_help_has_an_example(name):
    assert f"Example: reflexion-gym {name}" in cli(name, "--help").stdout


def test_one_servers_key_is_not_sent_to_another(server, tmp_path, monkeypatch):
    monkeypatch.setenv("MAIN_KEY", "for-the-main-server")
    server.respond = lambda request: "Action: 9"
    config = f'models.reflector = {{ spec = "openai:m", base_url = "{server.url}/other" }}'
    (tmp_path / "two.toml").write_text(config)
    model = ["--model", "openai:m", "--base-url", server.url, "--api-key-env", "MAIN_KEY"]
    cli("run", "tests.toys:GuessEnv", "--config", tmp_path / "two.toml", *model, "--limit", 1)
    assert {("other" in path, "main" in key) for path, key in server.visits} == {(False, True), (True, False)}


def test_the_help_of_learn_says_what_its_own_flags_mean():
    said = " ".join(cli("learn", "--help").stdout.split())
    assert "Improve this skill" in said and "against retry" not in said
