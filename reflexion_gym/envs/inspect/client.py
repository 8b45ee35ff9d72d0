"""The env's end of the process that runs an Inspect task. All envs of one task in this process share it."""

from __future__ import annotations

import atexit
import contextlib
import hashlib
import itertools
import os
import queue
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Mapping
from multiprocessing.connection import Connection
from typing import Any

from reflexion_gym.core.call_context import current_context
from reflexion_gym.core.errors import ConfigError
from reflexion_gym.core.secrets import redact
from reflexion_gym.core.usage import Completion
from reflexion_gym.envs.inspect.messages import End, Load, Loaded, ModelReply, Open, RequestedCall, Stop

# A run and a `learn` close and make their env many times, and a start takes seconds.
_IDLE_SECONDS = 20
_EXIT_TIMEOUT_SECONDS = 40
_POLL_SECONDS = 0.2
_SHOWN_BYTES = 1500
_lock = threading.Lock()
_hosts: dict[tuple[Any, ...], Host] = {}


class Host:
    """A process with one long `eval`, to which each trial adds a sample. It ends when its connection does."""

    def __init__(self, task: str | bytes, arguments: Mapping[str, Any]) -> None:
        self.is_closed = False
        self._users = 0
        self._timer: threading.Timer | None = None
        self._inboxes: dict[int, queue.SimpleQueue[RequestedCall | End]] = {}
        self._numbers = itertools.count(1)
        self._sending = threading.Lock()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._output.close)
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "reflexion_gym.envs.inspect.host", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is ours to handle.
            )
        self._connection = Connection(os.dup(self._socket.fileno()))
        self.send(Load(task, arguments, list(sys.path)))
        try:
            loaded: Loaded = self._connection.recv()
        except (EOFError, OSError):
            loaded = Loaded({}, self._exit_message())
        except BaseException:
            self.close()
            raise
        self.samples = loaded.samples
        if loaded.problem:
            self.close()
            raise ConfigError(redact(loaded.problem))
        threading.Thread(target=self._deliver, daemon=True).start()

    def open(self, sample: str) -> RunningSample:
        session = RunningSample(self, next(self._numbers))
        self._inboxes[session.trial] = session.inbox
        self.send(Open(session.trial, sample))
        if self.is_closed:
            session.inbox.put(End(session.trial, {}, self._exit_message()))
        return session

    def send(self, message: Load | Open | ModelReply | Stop) -> None:
        with self._sending, contextlib.suppress(OSError):  # If the host has ended, `_deliver` reports that.
            self._connection.send(message)

    def take(self) -> None:
        self._users += 1
        if self._timer:
            self._timer.cancel()

    def give_back(self) -> None:
        with _lock:
            self._users -= 1
            if not self._users:
                self._timer = threading.Timer(_IDLE_SECONDS, self._close_if_idle)
                self._timer.daemon = True
                self._timer.start()

    def close(self) -> None:
        """Tells the process to drop its samples, clean up their sandboxes and exit, and waits for that."""
        self.is_closed = True
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_TIMEOUT_SECONDS)

    def _close_if_idle(self) -> None:
        with _lock:
            is_idle = not self._users
            self.is_closed |= is_idle
        if is_idle:
            self.close()

    def _deliver(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                message = self._connection.recv()
                inbox = (self._inboxes.pop if isinstance(message, End) else self._inboxes.get)(message.trial, None)
                if inbox:
                    inbox.put(message)
        self.is_closed = True
        for trial, inbox in list(self._inboxes.items()):
            inbox.put(End(trial, {}, self._exit_message()))

    def _exit_message(self) -> str:
        size = os.fstat(self._output.fileno()).st_size
        said = os.pread(self._output.fileno(), _SHOWN_BYTES, max(0, size - _SHOWN_BYTES)).decode(errors="replace")
        return f"The process that runs Inspect has ended. Its last output was: {said.strip() or '(nothing)'}"


class RunningSample:
    """One sample under way."""

    def __init__(self, host: Host, trial: int) -> None:
        self.trial = trial
        self.inbox: queue.SimpleQueue[RequestedCall | End] = queue.SimpleQueue()
        self._host = host

    def next_message(self) -> RequestedCall | End:
        """Waits for the task. It raises if the run stops meanwhile."""
        while True:
            with contextlib.suppress(queue.Empty):
                return self.inbox.get(timeout=_POLL_SECONDS)
            current_context().meter.may_go_on()

    def answer(self, question: RequestedCall, completion: Completion) -> None:
        self._host.send(ModelReply(self.trial, question.number, completion))

    def stop(self, *, is_scored: bool) -> None:
        self._host.send(Stop(self.trial, is_scored))


def take_host(task: str | bytes, arguments: Mapping[str, Any]) -> Host:
    """Returns the task's host, and starts it if needed. The caller must call its `give_back` when done."""
    name = task if isinstance(task, str) else hashlib.sha256(task).hexdigest()
    key = os.getpid(), os.getcwd(), name, repr(arguments), _version_of_file(name), frozenset(os.environ.items())
    with _lock:
        if key not in _hosts or _hosts[key].is_closed:
            _hosts[key] = Host(task, arguments)
        _hosts[key].take()
        return _hosts[key]


def _version_of_file(name: str) -> int | None:
    """Returns when a task's file was last changed, so that an edit takes effect at once."""
    with contextlib.suppress(OSError, ValueError):
        return os.stat(name.partition("@")[0]).st_mtime_ns
    return None


@atexit.register
def _close_all() -> None:
    for key, host in list(_hosts.items()):
        if key[0] == os.getpid():
            host.close()
