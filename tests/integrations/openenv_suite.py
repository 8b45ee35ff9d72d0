"""Run by `tox -e openenv`, since OpenEnv and verifiers cannot share an environment."""

import asyncio
import contextlib
import re
import subprocess
import time
from pathlib import Path

import gymnasium as gym
import pytest
import requests

import reflexion_gym.integrations.openenv as ours
from reflexion_gym import ConfigError
from tests.conftest import cli_process, command, script_in
from tests.toys import GuessEnv

GenericEnvClient = pytest.importorskip("openenv").GenericEnvClient
WATCHED = "tests.integrations.shops:Watched"


@contextlib.contextmanager
def served(*arguments):
    with subprocess.Popen(command("serve", *arguments, "--port", 0), stderr=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+", server.stderr.readline())[0]
        finally:
            server.terminate()


def client(url):
    return GenericEnvClient(base_url=url).sync()


def test_32_sessions_fail_reflect_and_win_without_mixing():
    async def play(url, number, everyone):
        async with GenericEnvClient(base_url=url) as env:
            results = [await env.reset(task_id=f"t{number}")]
            for message in (str((number + 1) % 4), f"Note of client {number}.", str(number % 4)):
                await everyone.wait()
                results.append(await env.step({"message": message}))
        return results

    async def together(url):
        everyone = asyncio.Barrier(32)
        return await asyncio.gather(*(play(url, number, everyone) for number in range(32)))

    with served(WATCHED, "--reflect") as url:
        for number, results in enumerate(asyncio.run(together(url))):
            assert [each.observation["info"]["phase"] for each in results[:3]] == ["act", "reflect", "act"]
            assert [(each.reward, each.done) for each in results[1:]] == [(0, False), (0, False), (1, True)]
            retry = str(results[2].observation["info"]["messages"])
            assert re.findall(r"client (\d+)|Riddle (\d+)", retry) == [(str(number), ""), ("", str(number))]
            assert "GOLD" not in str(results)


def test_alfworld_is_won_without_reflection_turns():
    local = gym.make("Reflexion-AlfWorld-v0", split="sample")
    opening = local.reset(seed=2)[0]
    with served("alfworld", "--split", "sample") as url, client(url) as env:
        assert requests.get(f"{url}/task_ids").json() == list(local.unwrapped.task_ids)
        assert env.reset(seed=2).observation["text"] == opening
        last = [env.step({"message": step}) for step in local.unwrapped.solution()][-1]
        assert (last.reward, last.done, last.observation["info"]["success"]) == (1, True, True)


def test_the_manuals_client_plays(capsys):
    with served("alfworld", "--split", "sample", "--reflect") as url:
        exec(script_in("rl.md", "client.py").replace("http://127.0.0.1:8000", url), {})
    assert capsys.readouterr().out.endswith("act 0.0 False\n")


def test_the_limits_hold_and_nothing_private_leaves():
    with served(WATCHED, "--max-sessions", 1, "--max-action-length", 50) as url:
        with client(url) as env:
            for arguments, message in [
                ({"data": "tasks.jsonl"}, "Unknown argument of reset 'data'"),
                ({"task_id": "../tasks.jsonl"}, "Unknown task"),
                ({"seed": "x"}, "seed must be a whole number"),
            ]:
                with pytest.raises(RuntimeError, match=message):
                    env.reset(**arguments)
            env.reset()
            with pytest.raises(RuntimeError, match="longer than 50 characters"):
                env.step({"message": "x" * 51})
            assert env.step({"message": "wait"}).observation["text"] == "Go on."
            with pytest.raises(RuntimeError, match="ServiceError") as outage:
                env.step({"message": "break"})
            assert not re.search("GOLD|private", f"{outage.value} {env.state()}")
            with pytest.raises(Exception, match=r"capacity|1000"), client(url) as second:
                second.reset()
        assert {requests.post(f"{url}/{route}", json={}).status_code for route in ("reset", "step", "mcp")} == {404}


def test_a_client_that_is_killed_frees_its_env():
    with served(WATCHED, "--max-sessions", 1) as url:
        code = (
            "import os, websockets.sync.client as w; "
            f"c = w.connect('{url.replace('http', 'ws')}/ws'); "
            'c.send(\'{"type": "reset", "data": {}}\'); c.recv(); os._exit(0)'
        )
        before = len(list(Path().glob("closed-*")))
        subprocess.run([command()[0], "-c", code], check=True)
        deadline = time.monotonic() + 30
        while len(list(Path().glob("closed-*"))) == before and time.monotonic() < deadline:
            time.sleep(0.05)
        assert len(list(Path().glob("closed-*"))) == before + 1
        with client(url) as env:
            assert env.reset().observation["text"] == "Riddle 0."


def test_what_cannot_be_served_is_refused(closed_url):
    taken = closed_url.rpartition(":")[2].removesuffix("/v1")
    assert "Choose another --host or --port" in cli_process("serve", WATCHED, "--port", taken, status=2).stderr
    with pytest.raises(ConfigError, match="--trust-clients"):
        ours.serve(type("Trusting", (GuessEnv,), {"trusts_actions": True}))
