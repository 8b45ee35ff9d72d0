"""NFS is stood in for by the two ways in which its locks fail: they hold on one host only, or they raise."""

import errno
import fcntl
import os
import socket
import subprocess
import sys
import threading
import warnings

import pytest

from reflexion_gym import ReflexionWarning, RunFolderError
from reflexion_gym.plumbing.files import locks
from reflexion_gym.plumbing.files.writing import create_folder
from tests.toys import run_guess


def no_locks(*arguments):
    raise OSError(errno.ENOLCK, "No locks available")


@pytest.fixture(autouse=True)
def short_lease(monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1.5)


def kill_a_job(folder, host):
    code = f"""
import os, pathlib, socket
from reflexion_gym.plumbing.files import locks
socket.gethostname, locks.LEASE_SECONDS = lambda: {host!r}, {locks.LEASE_SECONDS}
with locks.exclusive_use(pathlib.Path({str(folder)!r})):
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9
    assert (folder / ".lease").exists()


@pytest.mark.parametrize("flock", [lambda *arguments: None, no_locks])
def test_a_run_on_another_host_is_noticed(flock, tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", flock)
    with locks.exclusive_use(tmp_path):
        monkeypatch.setattr(socket, "gethostname", lambda: "other")
        with pytest.raises(RunFolderError, match="Another process"):
            run_guess(tmp_path)
        assert (tmp_path / ".lease").exists()
    assert run_guess(tmp_path).trials
    assert not list(tmp_path.glob(".lease*"))


@pytest.mark.parametrize("flock", [fcntl.flock, no_locks])
def test_a_killed_job_of_this_host_frees_its_folder_at_once(flock, tmp_path, monkeypatch, capsys):
    kill_a_job(tmp_path, socket.gethostname())
    monkeypatch.setattr(fcntl, "flock", flock)
    assert run_guess(tmp_path).trials
    assert "Waiting" not in capsys.readouterr().err


def test_a_killed_job_of_another_host_frees_its_folder_when_its_lease_ends(tmp_path, capsys):
    kill_a_job(tmp_path, "other")
    assert run_guess(tmp_path).trials
    assert "to see if another job still runs" in capsys.readouterr().err


@pytest.mark.parametrize("content", ["", "half a rec"])
def test_a_lease_that_was_never_fully_written_blocks_no_resume(content, tmp_path):
    (tmp_path / ".lease").write_text(content)
    assert run_guess(tmp_path).trials


def test_the_lock_files_of_release_0_1_block_no_resume(tmp_path):
    (tmp_path / ".lock").touch()
    (tmp_path / ".lease-3e6558d0cb97").touch()
    assert run_guess(tmp_path).trials


def test_a_job_that_loses_its_lease_says_so(tmp_path, monkeypatch):
    warned, said = threading.Event(), []
    monkeypatch.setattr(warnings, "showwarning", lambda message, *rest: (said.append(message), warned.set()))
    with locks.exclusive_use(tmp_path):
        (tmp_path / ".lease").unlink()
        assert warned.wait(30)
    assert isinstance(said[0], ReflexionWarning)
    assert "could not renew" in str(said[0])


def test_two_hosts_may_build_one_index_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", no_locks)

    def overtaken(folder):
        (folder / "slow").touch()
        create_folder(tmp_path / "index", lambda other: (other / "quick").touch())

    create_folder(tmp_path / "index", overtaken)
    assert os.listdir(tmp_path / "index") == ["quick"]
