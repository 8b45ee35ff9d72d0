"""Watching confined children for what resource limits cannot bound, and cleaning up after them."""

from __future__ import annotations

import contextlib
import os
import resource
import select
import signal
import time
from collections.abc import Sequence

from .child import READY_AGAIN, Child

_POLL_SECONDS = 0.05
_WALL_FACTOR = 30  # Only a backstop: on a loaded machine a correct program may take many times its CPU time.
_MOST_THREADS = 64
_MOST_FILES = 1000
_MOST_SCRATCH_BYTES = 256 << 20
_MUCH_MEMORY_KB = 64 << 10
_SIGNAL_CAUSES: dict[int, str] = {signal.SIGKILL: "killed", signal.SIGXFSZ: "output", signal.SIGSYS: "process"}


class Watcher:
    def __init__(self, host: int) -> None:
        self._host = host
        self._wakeups, notify = os.pipe()
        os.set_blocking(notify, False)
        signal.set_wakeup_fd(notify, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda number, frame: None)
        self._dying: list[int] = []

    def wait(self, children: Sequence[Child], cpu_seconds: int, scratch: str) -> tuple[list[str] | None, bytes]:
        """Waits for the first child, and then ends the others.

        Returns:
            Why each child ended, where "" stands for status 0, or `None` if the first is ready for another job. The
            second value is any error that a child met while it confined itself.
        """
        self._dying = [pid for pid in self._dying if not os.waitpid(pid, os.WNOHANG)[0]]
        violation, said = "", b""
        try:
            violation, said = self._watch(children, cpu_seconds, scratch)
        finally:
            if said != READY_AGAIN:
                for child in children:
                    child.kill()
                endings = [os.wait4(child.pid, 0) for child in children]
        if said == READY_AGAIN:
            for child in children[1:]:
                self.discard(child)
            return None, b""
        setup_error = said + b"".join(child.said() for child in children)
        for child in children:
            child.control.close()
        causes = [_cause(status, usage, cpu_seconds) for _, status, usage in endings]
        return [violation or cause for cause in causes], setup_error.replace(READY_AGAIN, b"")

    def discard(self, child: Child) -> None:
        """Kills the child without waiting for it. A killed process makes no further system call."""
        child.kill()
        child.control.close()
        self._dying.append(child.pid)

    def _watch(self, children: Sequence[Child], cpu_seconds: int, scratch: str) -> tuple[str, bytes]:
        """Returns the limit that was exceeded, if any, and the message from the first child, if any."""
        start = checked = time.monotonic()
        asleep, leader = 0.0, children[0]
        listening = [self._wakeups, self._host, leader.control.fileno()]
        while not has_ended(leader):
            ready = select.select(listening, [], [], _POLL_SECONDS)[0]
            if leader.control.fileno() in ready:
                if said := leader.said():
                    return "", said
                listening.pop()  # It has closed its end.
            if self._host in ready:
                raise SystemExit  # The host is gone.
            if self._wakeups in ready:
                os.read(self._wakeups, 256)
            if (now := time.monotonic()) - checked < _POLL_SECONDS:
                continue
            threads = [state for child in children for state in _thread_states(child.pid)]
            asleep += min(now - checked, 2 * _POLL_SECONDS) if threads and set(threads) <= {"S", "Z"} else 0
            checked = now
            if len(threads) > _MOST_THREADS:
                return "threads", b""
            if _is_overfull(scratch):
                return "output", b""
            if asleep > cpu_seconds or now - start > _WALL_FACTOR * cpu_seconds:
                return "waiting", b""
        return "", b""


def remove_scratch(folder: str) -> None:
    try:
        os.rmdir(folder)
    except OSError:
        with contextlib.suppress(OSError):
            for name in os.listdir(folder):
                os.unlink(os.path.join(folder, name))
            os.rmdir(folder)
            return
        import subprocess  # It would make each fork slower.

        # Unlike shutil, these cope with folders of any depth and mode.
        for command in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
            subprocess.run([*command, folder], check=False, stderr=subprocess.DEVNULL)


def has_ended(child: Child) -> bool:
    """Returns whether the child has ended. It is not reaped, so its id cannot be reused before we signal its group."""
    if hasattr(os, "waitid"):
        return os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
    import subprocess

    return subprocess.run(["ps", "-o", "stat=", "-p", str(child.pid)], capture_output=True).stdout.strip()[:1] in b"Z"


def _cause(status: int, usage: resource.struct_rusage, cpu_seconds: int) -> str:
    if not os.WIFSIGNALED(status):
        return "exit" if status else ""
    number = os.WTERMSIG(status)
    if number == signal.SIGXCPU or (number == signal.SIGKILL and usage.ru_utime + usage.ru_stime >= cpu_seconds):
        # In a virtual machine, new memory can be so slow to touch that a hog runs out of time first.
        return "hoarding" if usage.ru_maxrss > _MUCH_MEMORY_KB and usage.ru_stime > usage.ru_utime else "cpu"
    return _SIGNAL_CAUSES.get(number, "crash")


def _thread_states(child: int) -> list[str]:
    states = []
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{child}/task"):
            with contextlib.suppress(OSError), open(f"/proc/{child}/task/{thread}/stat", "rb") as file:
                states.append(file.read().rpartition(b") ")[2][:1].decode())
    return states


def _is_overfull(scratch: str) -> bool:
    folders, files, size = [scratch], 0, 0
    while folders:
        try:
            for entry in os.scandir(folders.pop()):
                files, size = files + 1, size + entry.stat(follow_symlinks=False).st_size
                if files > _MOST_FILES or size > _MOST_SCRATCH_BYTES:
                    return True
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
        except FileNotFoundError:
            continue
        except OSError:  # What cannot be measured could hide anything.
            return True
    return False
