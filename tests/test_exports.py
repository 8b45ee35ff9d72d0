"""What the package exports, and that each export describes its arguments."""

import inspect
import re
import subprocess
import sys

import gymnasium as gym
import pytest

import reflexion_gym
from reflexion_gym import agents, envs, registry, strategies, testing, wrappers
from reflexion_gym.registry.loading import load_attribute
from tests.conftest import ROOT

MODULES = (reflexion_gym, envs, agents, registry, strategies, testing, wrappers)
EXPORTS = {name: getattr(module, name) for module in MODULES for name in module.__all__}
# An error takes only its message.
ERRORS = {name for name, export in EXPORTS.items() if isinstance(export, type) and issubclass(export, Exception)}
# Their docstrings point to `CodeEnv`, which stands above them on their page.
SHARE_THE_ARGUMENTS_OF_CODE_ENV = {"HumanEvalEnv", "MBPPEnv", "LeetCodeHardEnv"}


def undescribed(function):
    section = re.search(r"^Args:\n((?: .*\n?)+)", inspect.getdoc(function) or "", re.MULTILINE)
    described = set(re.findall(r"^    \**(\w+):", section[1], re.MULTILINE)) if section else set()
    return (inspect.signature(function).parameters.keys() - {"self"}) ^ described


def test_every_built_in_env_is_exported():
    specs = [spec for spec in gym.registry.values() if str(spec.entry_point).startswith("reflexion_gym.envs.")]
    assert specs
    for spec in specs:
        cls = load_attribute(spec.entry_point)
        assert getattr(envs, cls.__name__) is cls


def test_an_export_is_imported_only_when_it_is_used():
    code = "import sys, reflexion_gym.agents, reflexion_gym.envs; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert [name for name in loaded if name.startswith(("reflexion_gym.envs.", "reflexion_gym.agents."))] == []


@pytest.mark.parametrize("name", sorted(EXPORTS.keys() - SHARE_THE_ARGUMENTS_OF_CODE_ENV - ERRORS))
def test_an_export_describes_exactly_its_arguments(name):
    export = EXPORTS[name]
    assert undescribed(export) == set()
    for method, function in inspect.getmembers(export, inspect.isfunction):
        if function.__module__.startswith("reflexion_gym.") and not method.startswith("_"):
            assert undescribed(function) == set(), method
