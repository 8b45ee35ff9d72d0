import importlib
import re
import subprocess
import sys

import pytest

import reflexion_gym


@pytest.mark.parametrize("folder", ["", ".agents", ".envs", ".registry", ".strategies", ".wrappers"])
def test_every_public_name_resolves(folder):
    module = importlib.import_module(f"reflexion_gym{folder}")
    assert module.__all__ and all(getattr(module, name).__name__ == name for name in module.__all__)
    assert all(getattr(reflexion_gym, name, getattr(module, name)) is getattr(module, name) for name in module.__all__)


def test_import_loads_no_domain_sdk_or_network_code():
    code = "import sys, gymnasium; before = set(sys.modules); import reflexion_gym; print(*set(sys.modules) - before)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "reflexion_gym.registry" in loaded
    unwanted = (
        r"openai|pydantic|requests|urllib\.request|rich|typer|reflexion_gym\.(envs|models|evaluation|integrations)"
    )
    assert not [name for name in loaded if re.match(unwanted, name)]


def test_the_import_free_id_works():
    code = "import gymnasium; print(gymnasium.make('reflexion_gym:Reflexion-AlfWorld-v0', split='sample').reset()[0])"
    assert "Your task is to" in subprocess.check_output([sys.executable, "-c", code], text=True)
