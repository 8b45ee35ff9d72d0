"""Removes what a process leaves behind, also if it was killed.

It runs as a script in a bare interpreter, so it imports only the standard library. Its argument is a folder. Its
standard input names process groups as they begin (`+12`) and end (`-12`), and closes when the process dies.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import sys
import time

MARK = "REFLEXION_GYM_STARTED"  # This variable marks a program's children, even those that leave its group.
WINDING_DOWN_SECONDS = 2.0
_MOST_ROUNDS = 50
_PAUSE_SECONDS = 0.01


def signal_group(group: int, number: int) -> bool:
    """Sends a signal, and returns whether the process group was there to get it.

    Args:
        group: The process group's id.
        number: The signal.
    """
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def kill_marked(mark: str) -> None:
    """Kills each process whose `MARK` variable begins with this text. It works only on Linux.

    Args:
        mark: The beginning of the variable's value.
    """
    for _ in range(_MOST_ROUNDS):  # One may have started another meanwhile.
        if not [process for process in _processes() if _kill_if_marked(process, f"{MARK}={mark}".encode())]:
            return
        time.sleep(_PAUSE_SECONDS)


def remove_tree(folder: str | os.PathLike[str]) -> None:
    """Removes the folder, also if a program has made parts of it read-only.

    Args:
        folder: The folder.
    """
    shutil.rmtree(folder, ignore_errors=True)
    if not os.path.isdir(folder):
        return
    waiting = [os.fspath(folder)]
    while waiting:
        with contextlib.suppress(OSError):
            os.chmod(path := waiting.pop(), 0o700)
            waiting += [entry.path for entry in os.scandir(path) if entry.is_dir(follow_symlinks=False)]
    shutil.rmtree(folder, ignore_errors=True)


def _processes() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()] if sys.platform == "linux" else []


def _kill_if_marked(process: int, entry: bytes) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/{process}/environ", "rb") as variables:
        if entry in variables.read():
            os.kill(process, signal.SIGKILL)
            return True
    return False


def _main(folder: str) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # A scheduler signals every process of a job.
        signal.signal(number, signal.SIG_IGN)
    groups: set[int] = set()
    for line in sys.stdin:
        (groups.add if line[0] == "+" else groups.discard)(int(line[1:]))
    deadline = time.monotonic() + WINDING_DOWN_SECONDS
    for group in groups:
        signal_group(group, signal.SIGTERM)  # A container's client passes this on, which it cannot do with SIGKILL.
    while time.monotonic() < deadline and any(signal_group(group, 0) for group in groups):
        time.sleep(_PAUSE_SECONDS)
    for group in groups:
        signal_group(group, signal.SIGKILL)
    kill_marked(f"{folder}/")
    remove_tree(folder)


if __name__ == "__main__":
    _main(sys.argv[1])
