"""Folders that last no longer than this process."""

from __future__ import annotations

import atexit
import contextlib
import os
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path

from reflexion_gym.core.errors import ConfigError
from reflexion_gym.plumbing.processes import cleanup

_CLEANUP_SECONDS = 30
_lock = threading.Lock()
_cleanup_processes: dict[int, _CleanupProcess] = {}  # by process, since a forked child needs its own


class ScratchFolder:
    """A new empty folder. It is removed by `close`, when the object is dropped, or else when this process ends."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(dir=scratch_root()))
        self._remove = weakref.finalize(self, _remove_in, os.getpid(), self.path)

    def close(self) -> None:
        self._remove()


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yields a new empty folder, which is removed after the block."""
    with contextlib.closing(ScratchFolder()) as folder:
        yield folder.path


def scratch_root() -> Path:
    """Returns the folder that holds all scratch folders of this process."""
    return _cleanup_process().folder


@contextlib.contextmanager
def ended_with_us(group: int) -> Iterator[None]:
    """Makes sure that a process group is ended if this process dies during the block.

    Args:
        group: The process group's id.
    """
    _cleanup_process().tell(f"+{group}")
    try:
        yield
    finally:
        _cleanup_process().tell(f"-{group}")


class _CleanupProcess:
    """Starts cleanup.py, which removes our scratch folders and ends our programs when its pipe from us closes."""

    def __init__(self) -> None:
        if os.name != "posix":
            raise ConfigError("Workspaces and programs as agents need Linux or macOS. On Windows, use WSL.")
        self.folder = Path(tempfile.mkdtemp(prefix="reflexion-gym-work-")).resolve()
        self._owner = os.getpid()
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", cleanup.__file__, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            cwd="/",
            start_new_session=True,
        )
        atexit.register(self._finish)

    def tell(self, line: str) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError, ValueError):  # It has begun to clean up.
            self._process.stdin.write(f"{line}\n".encode())

    def close_pipe(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()

    def _finish(self) -> None:
        if os.getpid() == self._owner:
            self.close_pipe()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_CLEANUP_SECONDS)


def _cleanup_process() -> _CleanupProcess:
    with _lock:
        if os.getpid() not in _cleanup_processes:
            _cleanup_processes[os.getpid()] = _CleanupProcess()
        return _cleanup_processes[os.getpid()]


def _remove_in(owner: int, folder: Path) -> None:
    if os.getpid() == owner:
        cleanup.remove_tree(folder)


def _close_inherited_pipes() -> None:
    """Closes a forked child's copy of the pipe, or the parent's cleanup process would wait for the child too."""
    for each in _cleanup_processes.values():
        each.close_pipe()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited_pipes)
