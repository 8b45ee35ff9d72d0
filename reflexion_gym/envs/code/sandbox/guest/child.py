"""A forked child that waits for its settings, confines itself, and only then runs anything untrusted."""

from __future__ import annotations

import _signal
import contextlib
import fcntl
import marshal
import os
import random
import signal
import socket
import tempfile
import time
import traceback
from collections.abc import Sequence
from typing import NamedTuple

from .candidate import CandidatePeer
from .checker import check
from .confine import Restrictions, set_limits

READY_AGAIN = b"+"
_CONTROL = 7  # the descriptor of a child's socket to the server; its files are the ones below
_MESSAGE_BYTES = 1 << 16
_OUTPUT_BYTES = 16 << 20


class ChildSettings(NamedTuple):
    folder: str
    cpu_seconds: int
    memory_bytes: int
    file_bytes: int = _OUTPUT_BYTES
    command: Sequence[str] = ()
    path: str = os.defpath
    checks: bool = False  # whether it runs tests, and not the candidate
    is_reusable: bool = False  # whether a checker waits for another job afterwards


class Child:
    """The server's handle on one child. Forking is slow, so a child can be forked before it has a job.

    `kind` names its system call filter: python, compiler or binary.
    """

    def __init__(self, restrictions: Restrictions, kind: str = "python") -> None:
        self.control, theirs = socket.socketpair()
        self.pid = os.fork()
        if not self.pid:
            _run_child(theirs.fileno(), restrictions, kind)
        theirs.close()

    def start(self, settings: ChildSettings, files: Sequence[int], ruleset: int | None) -> None:
        """Sends the child its job. `files` become its descriptors 0, 1, 2 and so on."""
        descriptors = [*files] if ruleset is None else [*files, ruleset]
        with contextlib.suppress(ConnectionError):  # It could not be confined, and `said` tells why.
            socket.send_fds(self.control, [marshal.dumps((*settings, len(files)))], descriptors)  # type: ignore[arg-type, unused-ignore]

    def kill(self) -> None:
        for kill in (os.killpg, os.kill):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                kill(self.pid, signal.SIGKILL)

    def said(self) -> bytes:
        """Returns what the child has sent: `READY_AGAIN`, the error that kept it from being confined, or nothing."""
        try:
            return self.control.recv(_MESSAGE_BYTES, socket.MSG_DONTWAIT)
        except OSError:
            return b""


def _run_child(descriptor: int, restrictions: Restrictions, kind: str) -> None:
    try:
        os.setpgid(0, 0)
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGCHLD, signal.SIGXFSZ):
            _signal.signal(number, _signal.SIG_DFL)  # Its wrapper in `signal` is slow in a fresh fork.
        # The server may hold another job's tests and pipes right now.
        os.dup2(descriptor, _CONTROL, inheritable=False)
        os.set_inheritable(_CONTROL, False)
        os.closerange(3, _CONTROL)
        os.closerange(_CONTROL + 1, min(os.sysconf("SC_OPEN_MAX"), 1 << 14))
        control = socket.socket(fileno=_CONTROL)
        restrictions.drop_privileges()
        restrictions.restrict_calls(kind)
        settings, ruleset = _receive(control)
        os.chdir(settings.folder)
        os.environ["TMPDIR"] = os.environ["HOME"] = tempfile.tempdir = settings.folder
        restrictions.restrict_files(ruleset)
        set_limits(settings.cpu_seconds, settings.memory_bytes, settings.file_bytes)
        if settings.command:
            os.execve(settings.command[0], list(settings.command), {**os.environ, "PATH": settings.path})
        if not settings.is_reusable:
            control.close()  # Untrusted code must not be able to speak to the server.
    except BaseException:  # noqa: BLE001
        with contextlib.suppress(OSError):
            os.write(_CONTROL, traceback.format_exc(limit=0).encode())
        os._exit(1)
    try:
        _work(settings, control)
        os._exit(0)
    finally:
        os._exit(1)


def _work(settings: ChildSettings, control: socket.socket) -> None:
    if not settings.checks:
        random.seed(1)
        CandidatePeer().serve()
        return
    # Its CPU limit counts all its jobs, so it retires early.
    while check() and settings.is_reusable and time.process_time() < settings.cpu_seconds / 10:
        os.write(_CONTROL, READY_AGAIN)
        if (ruleset := _receive(control)[1]) is not None:
            os.close(ruleset)


def _receive(control: socket.socket) -> tuple[ChildSettings, int | None]:
    message, descriptors, _, _ = socket.recv_fds(control, _MESSAGE_BYTES, _CONTROL)
    if not message:
        os._exit(0)
    *fields, count = marshal.loads(message)
    copies = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, _CONTROL + 1) for descriptor in descriptors]
    for descriptor in descriptors:
        os.close(descriptor)
    for number, copy in enumerate(copies[:count]):
        os.dup2(copy, number)
        os.close(copy)
    return ChildSettings(*fields), next(iter(copies[count:]), None)


def warm_up() -> None:
    """Triggers Python's lazy setup once in the server, so that no child has to repeat it."""
    source = "from typing import *\ndef f(x: List[int], y: List[str]) -> List[float]:\n    return sorted(x)"
    exec(compile(source, "warm-up", "exec"), {})
