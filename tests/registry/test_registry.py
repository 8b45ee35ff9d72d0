import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest

from reflexion_gym import ConfigError, FunctionEnv, Recipe, ReflexionWrapper, register_env, register_reflector
from reflexion_gym.registry.envs import find_env_id, recipe_for
from tests.toys import GuessEnv


@pytest.mark.parametrize("name", ["alfworld", "ALFWorld", "Reflexion-AlfWorld-v0", "reflexion-alfworld-v0"])
def test_short_names_work_in_any_case(name):
    assert find_env_id(name) == "Reflexion-AlfWorld-v0"


def test_an_unknown_env_gets_a_suggestion():
    with pytest.raises(ConfigError, match="Did you mean 'alfworld'"):
        find_env_id("alfword")


def test_a_recipe_sets_the_wrappers_defaults():
    register_reflector("shouting", lambda model: lambda trial: "LOUD")
    register_env("Recipe-Test-v0", GuessEnv, recipe=Recipe(reflector="shouting", max_trials=2), tasks=1)
    env = ReflexionWrapper(gym.make("Recipe-Test-v0"))
    env.reset(), env.step("3")
    assert "LOUD" in env.reset()[0]
    assert env.step("3")[4]["task_over"]


def test_a_broken_plugin_warns_and_the_others_work(tmp_path):
    info = tmp_path / "sample-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: sample\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[reflexion_gym.plugins]\nbad = missing:go\ngood = good:go\n")
    (tmp_path / "good.py").write_text("import reflexion_gym\ndef go(): reflexion_gym.register_agent('mine', print)")
    listed = subprocess.run(
        [sys.executable, "-m", "reflexion_gym", "list"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "mine" in listed.stdout
    assert "The plugin 'bad' (missing:go) failed to load" in listed.stderr


@pytest.mark.parametrize(
    ("recipe", "agent"), [(Recipe(max_trials=7), "cot"), (Recipe(max_trials=7, agent="react"), "react")]
)
def test_a_recipe_changes_only_what_it_names(recipe, agent):
    name = f"Recipe-Test-{agent}-v0"
    register_env(name, FunctionEnv, recipe=recipe, data=[{"question": "a", "answer": "b"}], check="exact")
    assert (recipe_for(gym.make(name)).agent, recipe_for(gym.make(name)).max_trials) == (agent, 7)


@pytest.mark.parametrize("entry", ["my_plugin", "my_plugin.inner"])
def test_gym_make_finds_a_plugins_env_by_the_plugins_module(entry):
    Path("my_plugin").mkdir(), Path("my_plugin-1.dist-info").mkdir()
    Path("my_plugin-1.dist-info/METADATA").write_text("Name: my_plugin\nVersion: 1")
    Path("my_plugin-1.dist-info/entry_points.txt").write_text(f"[reflexion_gym.plugins]\nmine = {entry}:register")
    Path("my_plugin/__init__.py").write_text("from my_plugin.inner import register")
    Path("my_plugin/inner.py").write_text(
        "import reflexion_gym\ndef register():\n    reflexion_gym.register_env('MyEnv-v0', 'tests.toys:GuessEnv')"
    )
    code = "import gymnasium; print(gymnasium.make('my_plugin:MyEnv-v0').reset()[0])"
    assert subprocess.check_output([sys.executable, "-W", "error", "-c", code], text=True) == "Riddle 0.\n"
