"""Run by `tox -e oldest,newest` only, on the wheel and without any extra."""

import importlib
import importlib.util
import json
import os
import sys

import gymnasium as gym
import pytest

import reflexion_gym
from reflexion_gym import MissingExtraError, Model, ReflexionWarning
from reflexion_gym.testing import check_task_env
from tests.conftest import cli_process
from tests.toys import play, run_guess

ENV = "Reflexion-AlfWorld-v0"


def test_the_wheel_is_tested_with_the_versions_that_the_env_stands_for():
    assert reflexion_gym.__file__.startswith(sys.prefix)
    is_oldest = os.environ["TOX_ENV_NAME"] == "oldest"
    assert sys.version_info[:2] == ((3, 10) if is_oldest else (3, 14))
    assert gym.__version__.startswith("1.1.") == is_oldest


def test_no_heavy_package_is_installed():
    assert not [
        name
        for name in ("alfworld", "matplotlib", "pyarrow", "ray", "spacy", "textworld", "torch")
        if importlib.util.find_spec(name)
    ]


def test_a_first_make_warns_and_plays():
    with pytest.warns(ReflexionWarning, match="NOT THE ALFWORLD BENCHMARK"):
        env = gym.make(ENV)
    env.reset()
    assert play(env, *env.unwrapped.solution())[1] == 1


def test_code_is_graded():
    env = gym.make("Reflexion-HumanEval-v0", split="sample")
    env.reset(options={"task_id": "sample/is_rotation"})
    assert env.step("import sortedcontainers\nreturn len(first) == len(second) and second in first * 2")[1] == 1


@pytest.mark.parametrize("name", ["HotPotQA", "FEVER", "WebShop"])
def test_the_searching_envs_play(name):
    check_task_env(gym.make(f"Reflexion-{name}-v0", split="sample"), tasks=1)


def test_the_demo_runs():
    assert "reflexion solved" in cli_process("demo", "--out", "demo").stdout
    assert 'pip install ".[plot]"' in cli_process("report", "demo", "--plot", "a.png", status=2).stderr


def test_missing_extras_name_their_install_command(tmp_path):
    with pytest.raises(MissingExtraError, match=r'pip install "\.\[alfworld\]"'):
        gym.make(ENV, split="sample", engine="textworld")
    with pytest.raises(MissingExtraError, match=r'pip install "\.\[alfworld\]"'):
        gym.make("Reflexion-TextWorld-v0")
    with pytest.raises(MissingExtraError, match=r'pip install "\.\[spacy\]"'):
        gym.make("Reflexion-WebShop-v0", split="sample", nouns="spacy")
    with pytest.raises(MissingExtraError, match=r'pip install "\.\[local\]"'):
        Model("hf:some/model")
    with pytest.raises(MissingExtraError, match=r'pip install "\.\[litellm\]"'):
        Model("anthropic:some-model")
    with pytest.raises(MissingExtraError, match=r'pip install "\.\[ray\]"'):
        run_guess(tmp_path, executor="ray")


@pytest.mark.parametrize("extra", ["openenv", "trl", "verifiers"])
def test_an_integration_names_its_extra(extra):
    with pytest.raises(MissingExtraError, match=rf"\[{extra}\]"):
        importlib.import_module(f"reflexion_gym.integrations.{extra}")


@pytest.mark.parametrize(
    ("name", "extra"), [("ReasoningGym", "reasoning-gym"), ("GEM", "gem"), ("TextArena", "textarena")]
)
def test_a_suite_names_its_extra(name, extra):
    with pytest.raises(MissingExtraError, match=rf"\[{extra}\]"):
        gym.make(f"Reflexion-{name}-v0")


def test_unknown_rules_name_the_file_and_the_extra(tmp_path):
    path = tmp_path / "other.tw-pddl"
    path.write_text(json.dumps({"pddl_domain": "(define)", "grammar": "", "pddl_problem": ""}))
    with pytest.raises(MissingExtraError, match=r"other\.tw-pddl.*\[alfworld\]"):
        gym.make(ENV, data=path).reset()


def test_the_check_of_mathematics_names_its_extra():
    with pytest.raises(MissingExtraError, match=r"\[math\]"):
        reflexion_gym.FunctionEnv(data=[{"question": "?", "answer": "1"}], check="math")
