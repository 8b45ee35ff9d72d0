import json
import os
import subprocess
import sys

import gymnasium as gym
import pytest

from benchmarks.chat_server import Response, completion, tool_calls
from reflexion_gym import load_run
from tests.conftest import ROOT, cli_process
from tests.envs.test_tools import as_call

EXAMPLES = ROOT / "examples"


def python(*arguments):
    result = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize(
    ("name", "sign"),
    [("own_agent", "more of 12 than retry"), ("rl", "dpo.jsonl")],
)
@pytest.mark.slow
def test_an_example_runs_offline(name, sign):
    output = python(EXAMPLES / f"{name}.py")
    assert "A script stands in" in output
    assert sign in output


@pytest.mark.slow
def test_the_tree_search_solves_its_games_and_its_branches_are_counted():
    output = python(EXAMPLES / "tree_search.py")
    assert "5/5" in output and "steps in branches" in output


@pytest.mark.parametrize("name", ["own_agent", "rl"])
@pytest.mark.slow
def test_an_example_takes_a_model(name, server):
    server.respond = lambda request: "Action: SELECT 1"
    assert "A script" not in python(
        EXAMPLES / f"{name}.py", "--model", "openai:m", "--base-url", server.url, "--limit", 1
    )
    assert any("Write the note" in str(request) for request in server.requests)


@pytest.mark.parametrize("module", ["agents_sdk", "langgraph_agent"])
@pytest.mark.slow
def test_a_frameworks_tool_calls_and_tokens_are_seen(module, server, monkeypatch):
    def respond(request):
        if "tools" not in request:
            return "Count less."
        if request["messages"][-1]["role"] == "tool":
            return "SELECT 1"
        call = {"name": "query", "arguments": json.dumps({"sql": "SELECT COUNT(*) FROM orders"})}
        body = completion(None, finish="tool_calls").body
        body["choices"][0]["message"]["tool_calls"] = [{"id": "call1", "type": "function", "function": call}]
        return Response(200, body)

    server.respond = respond
    for name, value in {
        "OPENAI_BASE_URL": server.url,
        "OPENAI_API_KEY": "none",
        "PYTHONPATH": f"{ROOT}{os.pathsep}{EXAMPLES}",
    }.items():
        monkeypatch.setenv(name, value)
    options = ["--model", "openai:m", "--arm", "reflexion", "--max-trials", 2, "--limit", 1, "--out", "run"]
    cli_process("run", "sql_shop:make_env", "--agent", f"{module}:agent", *options)
    (reflecting,) = (str(request) for request in server.requests if "tools" not in request)
    assert "SELECT COUNT(*) FROM orders" in reflecting
    assert "1500" in reflecting
    assert "Count less." in str(server.requests[-1])
    assert [trial.usage["agent"].total_tokens for trial in load_run("run").trials] == [24, 24]


@pytest.mark.parametrize("module", ["agents_sdk_tools", "langgraph_tools"])
@pytest.mark.parametrize("env", ["alfworld", "hotpotqa"])
@pytest.mark.slow
def test_a_framework_fails_through_tools_and_wins_with_the_reflection(module, env, server, monkeypatch):
    if env == "alfworld":
        game = gym.make("Reflexion-AlfWorld-v0", split="sample")
        game.reset()
        winning, losing = list(map(as_call, game.unwrapped.solution())), [("inventory", {})] * 4
    else:
        winning = [("Search", {"query": "Vellmar"}), ("Finish", {"answer": "Oss"})]
        losing = [("Browse", {}), ("Lookup", '{"keyword": x'), ("Finish", {"answer": "Rhine"})]

    def respond(request):
        if "tools" not in request:
            return "Try the other way."
        plan = winning if "Try the other way." in str(request["messages"][1]) else losing
        return tool_calls(plan[sum(message["role"] == "tool" for message in request["messages"])])

    server.respond = respond
    for name, value in {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "none"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}{os.pathsep}{EXAMPLES}")
    options = ["--split", "sample", "--model", "openai:m", "--arm", "reflexion", "--limit", 1, "--out", "run"]
    cli_process("run", env, "--agent", f"{module}:Player", *options)
    first, second = load_run("run").trials
    assert (first.success, second.success, second.reflections) == (False, True, ("Try the other way.",))
    assert [step.understood for step in first.steps] == ([True] * 4 if env == "alfworld" else [False, False, True])
    assert [trial.usage["agent"].total_tokens for trial in (first, second)] == [12 * len(losing), 12 * len(winning)]


@pytest.mark.slow
def test_the_plugin_installs_and_runs(tmp_path, monkeypatch, server):
    python("-m", "pip", "install", "--quiet", "--no-build-isolation", "--target", tmp_path, EXAMPLES / "plugin")
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}{os.pathsep}{tmp_path}")
    own = ["--agent", "shuffler", "--evaluator", "dictionary", "--arm", "last-attempt", "--arm", "retry"]
    assert "(pass@1)" in cli_process("run", "anagrams", *own).stdout
    cli_process("run", "anagrams", "--model", "openai:m", "--base-url", server.url, "--limit", 1)
    assert server.requests
    assert "Did you mean 'shuffler'" in cli_process("run", "anagrams", "--agent", "shufler", status=2).stderr
    python("-c", "import gymnasium, reflexion_gym.testing as t; t.check_task_env(gymnasium.make('Anagrams-v0'))")
    python(
        "-W", "error", "-c", "import reflexion_anagrams, reflexion_gym.registry.envs as e; e.find_env_id('anagrams')"
    )
