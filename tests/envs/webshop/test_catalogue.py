import gzip
import json
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest

from benchmarks.chat_server import Response
from benchmarks.webshop_fidelity import impossible_goals, reward_agreement, search_agreement
from reflexion_gym import DataError, DataNotFoundError, ReflexionWarning
from reflexion_gym.envs.webshop import sources, tasks
from reflexion_gym.plumbing.net.download import file_sha256

ENV = "Reflexion-WebShop-v0"


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(sources.SAMPLE.products.parent, tmp_path / "shop"))


def test_rewards_and_search_agree_with_upstream(shared_data):
    rewards = reward_agreement(shared_data / "webshop")
    assert rewards["cases"] == rewards["rewards, reference nouns"] == 2000
    assert rewards["verdicts, simple nouns"] >= 1990
    assert min(search_agreement(shared_data / "webshop")) >= 0.95
    assert impossible_goals(shared_data / "webshop") == {
        "goals": 6910,
        "left out": 458,
        "of those, met by any product": 0,
    }


@pytest.mark.parametrize("kind", ["human", "synthetic"])
def test_goals_keep_upstreams_order_with_seeded_caps(shared_data, monkeypatch, kind):
    monkeypatch.setenv("REFLEXION_GYM_DATA", str(shared_data))
    recorded = json.loads(gzip.decompress((shared_data / "webshop" / "goal_order.json.gz").read_bytes()))[kind]
    env, reseeded = (gym.make(ENV, goals=kind, keep_impossible=True, price_seed=seed).unwrapped for seed in (0, 1))
    goals = list(env._tasks.values())
    assert [(goal.product.asin, goal.text) for goal in goals] == [(goal["asin"], goal["text"]) for goal in recorded]
    assert all(goal.product.price(0) < goal.price_cap for goal in goals)
    assert [goal.price_cap for goal in goals] != [goal.price_cap for goal in reseeded._tasks.values()]
    assert (env.split, "not the paper's set" in env.caveat) == ("small", True)


def test_the_full_catalogue_is_downloaded_only_when_asked(server, folder, monkeypatch):
    with pytest.warns(ReflexionWarning, match="NOT THE WEBSHOP BENCHMARK"):
        assert gym.make(ENV).unwrapped.task_ids[0].startswith("sample/")
    monkeypatch.delenv("REFLEXION_GYM_OFFLINE")
    monkeypatch.setattr(sources, "_COPY", f"{server.origin}/")
    monkeypatch.setattr(sources, "_HASHES", {path.name: file_sha256(path) for path in folder.iterdir()})
    server.pages = {f"/{path.name}": Response(200, path.read_bytes()) for path in folder.iterdir()}
    with pytest.raises(DataNotFoundError, match=r"5\.5 GB.*download webshop --split paper"):
        gym.make(ENV, split="paper")
    assert not server.visits
    with pytest.raises(DataError, match="gives 20 human goals, where the full catalogue gives 12,087"):
        gym.make(ENV, split="paper", download=True)
    monkeypatch.setitem(tasks.FULL_SPLITS, "train", range(5, 20))
    assert gym.make(ENV, split="train").unwrapped.task_ids == tuple(f"human/{number}" for number in range(5, 20))


@pytest.mark.parametrize("name", ["items_shuffle.json", "items_ins_v2.json", "items_human_ins.json"])
@pytest.mark.parametrize("fault", ["missing", "empty", "truncated", "truncated gzip", "swapped", "web page"])
def test_a_faulty_file_is_named(folder, name, fault):
    path = folder / name
    other = "items_ins_v2.json" if name != "items_ins_v2.json" else "items_human_ins.json"
    whole = path.read_bytes()
    content = {
        "empty": b"",
        "truncated": whole[: whole.rindex(b",\n")],
        "truncated gzip": gzip.compress(whole)[:-30],
        "swapped": (folder / other).read_bytes(),
        "web page": b"<html>Quota exceeded</html>",
    }
    path.unlink() if fault == "missing" else path.write_bytes(content[fault])
    with pytest.raises(DataError, match=name.removesuffix(".json")):
        gym.make(ENV, data=folder, goals="human")
    path.write_bytes(whole)
    assert len(gym.make(ENV, data=folder, goals="human").unwrapped.task_ids) == 20


def test_a_killed_indexing_leaves_no_broken_index(folder):
    code = (
        "import os, gymnasium, numpy, reflexion_gym; numpy.save = lambda *args: os.kill(os.getpid(), 9);"
        f"gymnasium.make({ENV!r}, data={str(folder)!r})"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9
    assert list(Path.home().rglob("indexes/.*.part/documents.jsonl"))
    env = gym.make(ENV, data=folder)
    env.reset()
    assert "RG00000001" in env.step("search[steel]")[0]
    assert not list(Path.home().rglob("*.part"))
