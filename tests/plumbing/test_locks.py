"""NFS is stood in for by the two ways in which its locks fail: they hold on one host only, or they raise."""

import errno
import fcntl
import os

import pytest

from reflexion_gym import RunFolderError
from reflexion_gym.plumbing.files import locks
from reflexion_gym.plumbing.files.writing import create_folder
from tests.toys import run_guess


def no_locks(*arguments):
    raise OSError(errno.ENOLCK, "No locks available")


@pytest.mark.parametrize("flock", [lambda *arguments: None, no_locks])
def test_a_run_on_another_host_is_noticed(flock, tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", flock)
    with locks.sole_use(tmp_path):
        monkeypatch.setattr(locks, "this_host", lambda: "other")
        with pytest.raises(RunFolderError, match="Another process"):
            run_guess(tmp_path)
    assert run_guess(tmp_path).trials
    assert not list(tmp_path.glob(".lease-*"))


def test_a_killed_job_frees_its_folder_after_a_minute(tmp_path):
    (lease := tmp_path / ".lease-other").touch()
    os.utime(lease, (0, lease.stat().st_mtime - 61))
    assert run_guess(tmp_path).trials


def test_two_hosts_may_build_one_index_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", no_locks)

    def overtaken(folder):
        (folder / "slow").touch()
        create_folder(tmp_path / "index", lambda other: (other / "quick").touch())

    create_folder(tmp_path / "index", overtaken)
    assert os.listdir(tmp_path / "index") == ["quick"]
