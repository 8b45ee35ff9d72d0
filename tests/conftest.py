import io
import os
import shutil
import socket
import subprocess
import sys
import warnings
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

from benchmarks.chat_server import serving
from reflexion_gym import ConfigError
from reflexion_gym.cli.main import main
from reflexion_gym.envs.code.sandbox.host import require_sandbox
from reflexion_gym.plumbing.files.archives import unpack
from reflexion_gym.plumbing.net import retries
from reflexion_gym.plumbing.processes.confinement import Confinement

ROOT = Path(__file__).parent.parent
SHARED = Path(os.environ.get("REFLEXION_GYM_SHARED") or ROOT.parent / "shared")
# Before HOME is replaced, so that Rust is found and the test model is downloaded once.
os.environ.setdefault("RUSTUP_HOME", str(Path.home() / ".rustup"))
os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
if os.environ.get("PYTEST_XDIST_WORKER"):  # Torch's threads spin while they wait for a core that another worker holds.
    os.environ.setdefault("OMP_NUM_THREADS", "1")

collect_ignore_glob = ["*_suite.py"]  # Each has a tox env of its own, which names its file.
collect_ignore = ["envs/inspect/shapes.py"]  # Tasks, which need Inspect.

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Skip the slow tests, and allow other skips in CI.")
    parser.addoption("--record-passed", type=Path, metavar="FILE", help="List the tests that passed in this file.")
    parser.addoption("--leave-out", type=Path, metavar="FILE", help="Do not run the tests that this file lists.")


def pytest_collection_modifyitems(config, items):
    if path := config.getoption("--leave-out"):
        passed = set(path.read_text().splitlines())
        config.hook.pytest_deselected(items=[item for item in items if item.nodeid in passed])
        items[:] = [item for item in items if item.nodeid not in passed]


def pytest_terminal_summary(terminalreporter, config):
    if path := config.getoption("--record-passed"):
        path.write_text("".join(f"{report.nodeid}\n" for report in terminalreporter.stats.get("passed", ())))


def pytest_runtest_setup(item):
    if item.config.getoption("--quick") and item.get_closest_marker("slow"):
        pytest.skip("is slow; `tox -e full` runs it")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CI") and not item.config.getoption("--quick"):
        report.outcome, report.longrepr = "failed", f"No test may skip in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path_factory):
    """No test sees the user's keys, data or network, or waits long between retries."""
    home = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if name.startswith(
            ("OPENAI_", "ANTHROPIC_", "GEMINI_", "OLLAMA_", "ALFWORLD_", "REFLEXION_GYM_", "RAY_ADDRESS")
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / ".cache"))
    monkeypatch.setenv("REFLEXION_GYM_OFFLINE", "1")
    monkeypatch.setenv("MODEL", "openai:m")  # as the manual and the examples expect
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.chdir(home)
    monkeypatch.setattr(retries, "_FIRST_WAIT_SECONDS", 0.001)


@pytest.fixture(scope="session")
def shared_data():
    if not (SHARED / "data").is_dir():
        pytest.skip("needs the benchmark data in ../shared/data (or $REFLEXION_GYM_SHARED/data)")
    return SHARED / "data"


@pytest.fixture(scope="session")
def games(shared_data, tmp_path_factory):
    """The official ALFWorld games by grammar, unpacked once for all test processes."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base
    return {name: unpack(shared_data / "alfworld" / f"games-{name}.tar.xz", base / name) for name in ("move", "put")}


@pytest.fixture
def stock_engine():
    pytest.importorskip("textworld", reason='needs the extra "alfworld"')


@pytest.fixture
def sandbox():
    try:
        require_sandbox()
    except ConfigError:
        pytest.skip("needs Linux with Landlock and libseccomp2")


@pytest.fixture
def rustc(sandbox):
    if not shutil.which("rustc"):
        pytest.skip("needs rustc on PATH")


@pytest.fixture
def bubblewrap():
    try:
        Confinement().require_working()
    except ConfigError:
        pytest.skip("needs Linux with bubblewrap")


@pytest.fixture
def server():
    with serving(lambda request: "Action: look") as running:
        yield running


@pytest.fixture
def closed_url():
    """A loopback port that this test holds and nothing listens on."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{holder.getsockname()[1]}/v1"


def command(*arguments):
    return [sys.executable, "-m", "reflexion_gym", *map(str, arguments)]


def cli(*arguments, status=0):
    """Runs a command in this process, which saves the second that Python takes to start and import the package."""
    out, err, code = io.StringIO(), io.StringIO(), 0
    with (
        mock.patch.multiple(sys, argv=["reflexion-gym", *map(str, arguments)], path=[*sys.path]),
        mock.patch.multiple(sys, stdin=io.StringIO(), stdout=out, stderr=err),
        warnings.catch_warnings(),
    ):
        warnings.resetwarnings()
        warnings.simplefilter("ignore", DeprecationWarning)  # as outside pytest
        warnings.simplefilter("ignore", ResourceWarning)
        try:
            main()
        except SystemExit as leaving:
            code = leaving.code or 0
    return _checked(subprocess.CompletedProcess(arguments, code, out.getvalue(), err.getvalue()), status)


def cli_process(*arguments, status=0, **options):
    """Runs a command in a process of its own, for a test of what that process is given or imports."""
    return _checked(subprocess.run(command(*arguments), capture_output=True, text=True, timeout=180, **options), status)


def _checked(result, status):
    assert "Traceback" not in result.stderr, result.stderr
    assert result.returncode == status, result.stdout + result.stderr
    return result


def script_in(page, title):
    """A code block of the manual that has a file name, and so needs more than the page's other blocks."""
    return (ROOT / "docs" / page).read_text().partition(f'```python title="{title}"\n')[2].partition("```")[0]
