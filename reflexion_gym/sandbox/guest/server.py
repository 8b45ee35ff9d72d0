"""A small process that forks the confined ones.

Programs and tests reach its children through descriptors that it never reads, so no child inherits them in memory.
"""

from __future__ import annotations

import contextlib
import fcntl
import gc
import importlib
import importlib.util
import json
import os
import random
import signal
import socket
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from typing import Any

from .candidate import Candidate
from .checker import check
from .confine import Confinement, set_limits
from .watch import Watcher, remove_scratch

# Loaded once here, not in every child.
_COMMON_MODULES = ("bisect", "copy", "functools", "heapq", "itertools", "math", "operator", "re", "string")
_OUTPUT_BYTES = 16 << 20
_COMPILER_SECONDS = 30
_COMPILER_BYTES = 4 << 30
_BINARY_BYTES = 128 << 20
_FIRST_SPARE_DESCRIPTOR = 8


class Server:
    def __init__(self, host: socket.socket, setup: dict[str, Any]) -> None:
        self._host, self._setup = host, setup
        self._confinement = Confinement()
        self._watcher = Watcher(host.fileno())
        self._checker_rules = self._confinement.ruleset(setup["python_paths"], None)
        self._null = os.open(os.devnull, os.O_RDWR)
        self._complaints, self._complain = os.pipe()  # for a child that could not be confined
        os.set_blocking(self._complaints, False)

    def serve(self) -> None:
        self._reply({"missing": self._confinement.missing})
        while True:
            message, descriptors, _, _ = socket.recv_fds(self._host, 1 << 16, 4)
            if not message:
                return
            request = json.loads(message + _rest_of_line(self._host, message))
            scratch = tempfile.mkdtemp(prefix="reflexion-gym-", dir=request["temp"])
            try:
                causes = getattr(self, f"_{request['kind']}")(request, scratch, *descriptors)
            finally:
                remove_scratch(scratch)
                for descriptor in descriptors:
                    os.close(descriptor)
            complaint = b""
            with contextlib.suppress(BlockingIOError):
                complaint = os.read(self._complaints, 1 << 16)
            self._reply({"causes": causes, "complaint": complaint.decode(errors="replace")})

    def _python(self, request: dict[str, Any], scratch: str, job: int, results: int, output: int) -> list[str]:
        cpu, memory, null = request["cpu_seconds"], request["memory_bytes"], self._null
        calls, answers = os.pipe(), os.pipe()
        with self._rules(self._setup["python_paths"], scratch) as rules:
            # The checker decodes what the candidate encodes, and may run a reference solution besides.
            checker = self._fork(
                check,
                "python",
                self._checker_rules,
                [job, null, null, answers[0], calls[1], results],
                "/",
                3 * cpu,
                2 * memory,
            )
            candidate = self._fork(
                _serve_calls, "python", rules, [null, output, output, calls[0], answers[1]], scratch, cpu, memory
            )
        for descriptor in (*calls, *answers):
            os.close(descriptor)
        return self._watcher.wait([checker, candidate], cpu, scratch)

    def _rust(self, request: dict[str, Any], scratch: str, source: int, results: int, output: int) -> list[str]:
        def launch(command: Sequence[str]) -> Callable[[], None]:
            return lambda: os.execve(command[0], list(command), {**os.environ, "PATH": request["path"]})

        with self._rules(request["compiler_paths"], scratch) as rules:
            limits = (_COMPILER_SECONDS, _COMPILER_BYTES, _BINARY_BYTES)
            compiler = self._fork(
                launch(request["compile"]), "compiler", rules, [source, output, output], scratch, *limits
            )
        causes = self._watcher.wait([compiler], _COMPILER_SECONDS, scratch)
        if causes == [""] and request["run"]:
            cpu, memory = request["cpu_seconds"], request["memory_bytes"]
            with self._rules(request["binary_paths"], scratch) as rules:
                files = [self._null, output, output, results]
                binary = self._fork(launch(request["run"]), "binary", rules, files, scratch, cpu, memory)
            causes += self._watcher.wait([binary], cpu, scratch)
        return causes

    @contextlib.contextmanager
    def _rules(self, readable: Sequence[str], scratch: str) -> Iterator[int | None]:
        ruleset = self._confinement.ruleset(readable, scratch)
        yield ruleset
        if ruleset is not None:
            os.close(ruleset)

    def _fork(
        self,
        work: Callable[[], None],
        kind: str,
        rules: int | None,
        files: Sequence[int],
        folder: str,
        cpu_seconds: int,
        memory_bytes: int,
        file_bytes: int = _OUTPUT_BYTES,
    ) -> int:
        """The child has `files` as its descriptors 0, 1, 2 and so on, and no others."""
        if child := os.fork():
            return child
        complain = self._complain
        try:
            os.setpgid(0, 0)
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGCHLD, signal.SIGXFSZ):
                signal.signal(number, signal.SIG_DFL)
            os.chdir(folder)
            os.environ["TMPDIR"] = os.environ["HOME"] = tempfile.tempdir = folder
            self._confinement.restrict_files(rules)
            complain = _keep_only(files, complain)
            set_limits(cpu_seconds, memory_bytes, file_bytes)
            self._confinement.restrict_calls(kind)
            if kind == "python":
                os.close(complain)  # An exec closes it too.
                complain = -1
            work()
            os._exit(0)
        except BaseException:  # noqa: BLE001
            os.write(complain, traceback.format_exc(limit=0).encode())
        finally:
            os._exit(1)

    def _reply(self, message: dict[str, Any]) -> None:
        self._host.sendall(json.dumps(message).encode() + b"\n")


class _PackageFinder:
    """Imports the few third-party packages on offer, while the rest of site-packages stays unreadable."""

    def __init__(self, packages: dict[str, str]) -> None:
        self._packages = packages

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return importlib.util.spec_from_file_location(name, self._packages[name]) if name in self._packages else None


def _serve_calls() -> None:
    random.seed(1)
    Candidate().serve()


def _keep_only(files: Sequence[int], extra: int) -> int:
    """Returns the new number of `extra`, which comes after the files."""
    copies = [fcntl.fcntl(file, fcntl.F_DUPFD, _FIRST_SPARE_DESCRIPTOR) for file in (*files, extra)]
    for number, copy in enumerate(copies):
        os.dup2(copy, number, inheritable=number < len(files))
    os.closerange(len(copies), min(os.sysconf("SC_OPEN_MAX"), 1 << 14))
    return len(files)


def _rest_of_line(host: socket.socket, start: bytes) -> bytes:
    rest = b""
    while not (start + rest).endswith(b"\n") and (more := host.recv(1 << 16)):
        rest += more
    return rest


def main(descriptor: int) -> None:
    host = socket.socket(fileno=descriptor)
    setup = json.loads(_rest_of_line(host, b""))
    for name in _COMMON_MODULES:
        importlib.import_module(name)
    sys.meta_path.append(_PackageFinder(setup["packages"]))
    if hasattr(sys, "set_int_max_str_digits"):
        sys.set_int_max_str_digits(0)
    warnings.simplefilter("ignore")
    server = Server(host, setup)
    gc.freeze()  # A child's collector would otherwise copy every page.
    with contextlib.suppress(ConnectionError):
        server.serve()
