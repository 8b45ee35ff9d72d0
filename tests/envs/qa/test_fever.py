import json
import random

import gymnasium as gym
import pytest

from reflexion_gym import ConfigError, ReflexionWarning

ENV = "Reflexion-FEVER-v0"


def test_the_paper_split_is_reacts(shared_data, monkeypatch):
    monkeypatch.setenv("REFLEXION_GYM_DATA", str(shared_data))
    rows = [json.loads(line) for line in (shared_data / "fever" / "paper_dev.jsonl").read_text().splitlines()]
    order = list(range(7405))
    random.Random(233).shuffle(order)
    env = gym.make(ENV)
    assert env.unwrapped.task_ids == tuple(str(rows[position]["id"]) for position in order[:500])
    assert env.reset()[0] == f"Claim: {rows[order[0]]['claim']}"
    assert env.step(f"Finish[{rows[order[0]]['label']}]")[1] == 1
    assert len(gym.make(ENV, split="dev").unwrapped.task_ids) == 9999
    env.reset()
    with pytest.raises(ConfigError, match="needs the live Wikipedia"):
        env.step("Search[Chess]")
    with pytest.raises(ConfigError, match="no pages to search"):
        gym.make(ENV, source="offline")


@pytest.mark.parametrize(
    ("seed", "answer", "reward"),
    [(0, "supported.", 1), (0, "not supported", 0), (0, "SUPPORTS or REFUTES", 0), (2, "Not enough information", 1)],
)
def test_labels_on_the_sample(seed, answer, reward):
    env = gym.make(ENV, split="sample")
    env.reset(seed=seed)
    assert "volcano" in env.step("Search[Mount Kerrow]")[0]
    assert env.step(f"Finish[{answer}]")[1] == reward


def test_a_bare_label_finishes():
    env = gym.make(ENV, split="sample")
    env.reset()
    assert env.step("Thought: it is one.\nAction: SUPPORTS")[1] == 1


def test_an_unknown_label_names_its_line(tmp_path):
    (path := tmp_path / "claims.csv").write_text("claim,label\nA,REFUTES\nB,maybe\n")
    with pytest.warns(ReflexionWarning, match=r"left out.*claims\.csv, line 3: the label 'maybe'"):
        assert len(gym.make(ENV, data=path).unwrapped.task_ids) == 1
