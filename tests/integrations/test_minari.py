"""Minari's collector seeds every reset by itself, and stores infos as arrays."""

import gymnasium as gym
import pytest

from reflexion_gym import ReflexionWrapper
from tests.toys import GuessEnv, note

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]


@pytest.mark.parametrize("record_infos", [False, True])
@pytest.mark.parametrize("name", ["AlfWorld", "HotPotQA", "WebShop", "own"])
def test_a_data_set_holds_the_reflections(name, record_infos):
    minari = pytest.importorskip("minari")
    inner = GuessEnv(max_steps=2) if name == "own" else gym.make(f"Reflexion-{name}-v0", split="sample", max_steps=2)
    env = minari.DataCollector(ReflexionWrapper(inner, note), **({"record_infos": True} if record_infos else {}))
    offered = []
    for _ in range(3):
        info = env.reset()[1]
        for _ in range(2):
            offered.append(info.get("admissible_commands"))
            info = env.step((offered[-1] or ["wait"])[0])[4]
    env.create_dataset("reflexion/test-v0")
    episodes = list(minari.load_dataset("reflexion/test-v0").iterate_episodes())
    assert [episode.observations[0].count("note on") for episode in episodes] == [0, 1, 2]
    if record_infos:
        assert [set(episode.infos["trial"]) for episode in episodes] == [{1}, {2}, {3}]
    if record_infos and offered[1]:
        assert episodes[0].infos["admissible_commands"][1][0].decode().split("\n") == offered[1]
