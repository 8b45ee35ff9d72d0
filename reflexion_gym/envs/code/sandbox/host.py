"""The host's end of the sandbox: a pool of servers, safe to call from many threads."""

from __future__ import annotations

import atexit
import contextlib
import functools
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from reflexion_gym.core.errors import ConfigError, ReflexionError
from reflexion_gym.envs.code.sandbox.paths import offered_packages, python_paths

OPT_IN = "REFLEXION_GYM_UNSAFE_CODE"
_GUEST = Path(__file__).parent / "guest"
_START = """\
import importlib.util, sys
del sys.path[0]
spec = importlib.util.spec_from_file_location("guest", sys.argv[1])
sys.modules["guest"] = importlib.util.module_from_spec(spec)
from guest.server import main
main(int(sys.argv[2]))
"""
# Nothing of the user's environment is passed on. A fixed hash seed keeps verdicts the same from run to run.
_ENVIRONMENT = {
    "PATH": os.defpath,
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_ARENA_MAX": "2",
}
_OUTPUT_KEPT_BYTES = 1 << 16


class Limits(NamedTuple):
    cpu_seconds: int = 10
    memory_mb: int = 2048


class Finished(NamedTuple):
    causes: list[str]  # why each process ended; "" for status 0
    results: str
    output: str


class _ServerProcess:
    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-S", "-s", "-B", "-c", _START, _GUEST / "__init__.py", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=_ENVIRONMENT | {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,  # so that Ctrl-C cannot turn into a failed verdict
            )
        self._replies = self._socket.makefile("rb")
        self.missing: list[str] = self.ask(_setup())["missing"]

    def ask(self, request: dict[str, Any], *files: IO[bytes]) -> dict[str, Any]:
        message = json.dumps(request).encode() + b"\n"
        try:
            sent = socket.send_fds(self._socket, [message], [file.fileno() for file in files]) if files else 0
            self._socket.sendall(message[sent:])
            return dict(json.loads(self._replies.readline()))
        except (OSError, ValueError):
            raise ReflexionError(
                "The sandbox's server ended unexpectedly, so there is no verdict. Try again."
            ) from None

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def disconnect(self) -> None:
        self._replies.close()
        self._socket.close()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self.disconnect()
        self._process.wait()


class _Pool:
    def __init__(self) -> None:
        self.idle: list[_ServerProcess] = []
        # More programs at once would use more memory and be no faster.
        self._slots = threading.Semaphore(2 * (os.cpu_count() or 1))

    @contextlib.contextmanager
    def server(self) -> Iterator[_ServerProcess]:
        with self._slots:
            server = self._take()
            try:
                yield server
            except BaseException:
                server.close()  # It ends its children and removes their folder.
                raise
            self.idle.append(server)

    def close(self) -> None:
        while self.idle:
            self.idle.pop().close()

    def _take(self) -> _ServerProcess:
        with contextlib.suppress(IndexError):
            while not (server := self.idle.pop()).is_alive():
                server.close()
            return server
        return _ServerProcess()


@functools.cache
def _pool(process: int) -> _Pool:
    """Returns this process's pool. It is cached by process id, because a forked child must not share the servers."""
    atexit.register(lambda: _pool(os.getpid()).close())
    return _Pool()


@functools.cache
def _setup() -> dict[str, Any]:
    return {"python_paths": python_paths(), "packages": offered_packages()}


def require_sandbox() -> None:
    if not hasattr(os, "fork"):
        raise ConfigError("Running generated code needs Linux or macOS. On Windows, use WSL 2.")
    with _pool(os.getpid()).server() as server:
        _require_protection(server)


def run_confined(request: dict[str, Any], payload: str, limits: Limits) -> Finished:
    limited = {"cpu_seconds": limits.cpu_seconds, "memory_bytes": limits.memory_mb << 20, "temp": tempfile.gettempdir()}
    with (
        _anonymous_file() as job,
        _anonymous_file() as results,
        _anonymous_file() as output,
        _pool(os.getpid()).server() as server,
    ):
        _require_protection(server)
        job.write(payload.encode(errors="replace"))
        job.seek(0)
        reply = server.ask(request | limited, job, results, output)
        if reply["setup_error"]:
            raise ReflexionError(f"The sandbox could not start a program: {reply['setup_error'].strip()}")
        results.seek(0)
        output.seek(0)
        texts = (results.read(), output.read(_OUTPUT_KEPT_BYTES))
    return Finished(reply["causes"], *(text.decode(errors="replace") for text in texts))


def _require_protection(server: _ServerProcess) -> None:
    if server.missing and os.environ.get(OPT_IN) != "1":
        raise ConfigError(
            f"This machine cannot confine generated code, as {' and '.join(server.missing)}. Fix that, or set "
            f"{OPT_IN}=1 to run it with access to your files and network (see docs/sandbox.md)."
        )


def _anonymous_file() -> IO[bytes]:
    return open(os.memfd_create("sandbox"), "w+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()
