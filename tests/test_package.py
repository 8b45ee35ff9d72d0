import re
import subprocess
import sys

import pytest

import reflexion_gym
from tests.conftest import ROOT, cli


def test_every_public_name_resolves():
    lazy = {name for names in reflexion_gym._LAZY.values() for name in names}
    assert lazy <= set(reflexion_gym.__all__)
    assert all(getattr(reflexion_gym, name).__name__ == name for name in reflexion_gym.__all__)


def test_import_loads_no_domain_sdk_or_network_code():
    code = "import sys, gymnasium; before = set(sys.modules); import reflexion_gym; print(*set(sys.modules) - before)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "reflexion_gym.registry" in loaded
    unwanted = (
        r"openai|pydantic|requests|urllib\.request|rich|typer|reflexion_gym\.(envs|models|experiment|integrations)"
    )
    assert not [name for name in loaded if re.match(unwanted, name)]


def test_the_import_free_id_works():
    code = "import gymnasium; print(gymnasium.make('reflexion_gym:Reflexion-AlfWorld-v0', split='sample').reset()[0])"
    assert "Your task is to" in subprocess.check_output([sys.executable, "-c", code], text=True)


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text()]


@pytest.mark.filterwarnings("ignore::reflexion_gym.ReflexionWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.slow
def test_the_code_in_the_docs_runs(page, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    result = subprocess.run([sys.executable, "-c", "\n".join(blocks)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_in_the_docs_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


@pytest.mark.parametrize("config", sorted(ROOT.glob("configs/*/*.toml")), ids=lambda path: path.stem)
@pytest.mark.slow
def test_every_config_runs_on_sample_tasks(config, server, rustc):
    samples = {'env = "humaneval"': "sample/is_rotation", 'env = "alfworld"': "sample/put-00"}
    sample = next((task for line, task in samples.items() if line in config.read_text()), "sample/1")
    task = ["--task", sample] if "task_ids" in config.read_text() else ["--limit", 1]
    small = ["--split", "sample", "--max-trials", 2, "--repeats", 1, "--base-url", server.url, *task]
    assert "solved" in cli("run", "--config", config, *small).stdout
