"""A small process that forks the confined ones.

Programs and tests reach its children through descriptors that it never reads, so no child inherits them in memory.
"""

from __future__ import annotations

import builtins
import contextlib
import gc
import importlib
import importlib.util
import json
import os
import shutil
import socket
import sys
import tempfile
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from typing import Any

from .child import Child, ChildSettings, warm_up
from .confine import Restrictions
from .watch import Watcher, has_ended, remove_scratch

# Loaded once here, not in every child.
_COMMON_MODULES = ("bisect", "copy", "functools", "heapq", "itertools", "math", "operator", "re", "string")
# After a fork, the server faults in each page that it writes to. Forking several at once shares that cost.
_FEWEST_SPARES, _MOST_SPARES = 2, 10
_COMPILER_SECONDS = 30
_COMPILER_BYTES = 4 << 30
_BINARY_BYTES = 128 << 20


class Server:
    def __init__(self, host: socket.socket, setup: dict[str, Any]) -> None:
        self._host, self._setup = host, setup
        self._restrictions = Restrictions()
        self._watcher = Watcher(host.fileno())
        self._checker_rules = self._restrictions.ruleset(setup["python_paths"], None)
        self._null = os.open(os.devnull, os.O_RDWR)
        self._spares: list[Child] = []
        self._idle_checker: tuple[ChildSettings, Child] | None = None
        self._setup_error = b""  # from a child that could not be confined

    def serve(self) -> None:
        self._reply({"missing": self._restrictions.missing})
        while True:
            message, descriptors, _, _ = socket.recv_fds(self._host, 1 << 16, 4)
            if not message:
                return
            request, self._setup_error = json.loads(message + _rest_of_line(self._host, message)), b""
            scratch = tempfile.mkdtemp(prefix="reflexion-gym-", dir=request["temp"])
            try:
                causes = getattr(self, f"_{request['kind']}")(request, scratch, *descriptors)
            finally:
                remove_scratch(scratch)
                for descriptor in descriptors:
                    os.close(descriptor)
            self._reply({"causes": causes, "setup_error": self._setup_error.decode(errors="replace")})

    def _python(self, request: dict[str, Any], scratch: str, job: int, results: int, output: int) -> list[str]:
        cpu, memory, null = request["cpu_seconds"], request["memory_bytes"], self._null
        calls, answers = os.pipe(), os.pipe()
        candidate = self._spare()
        self._start(
            candidate,
            ChildSettings(scratch, cpu, memory),
            [null, output, output, calls[0], answers[1]],
            self._setup["python_paths"],
        )
        files = [job, null, null, answers[0], calls[1], results]
        # The checker decodes what the candidate encodes, and may run a reference solution besides.
        limits = (cpu, memory) if request["plain"] else (3 * cpu, 2 * memory)
        if request["is_reusable"]:
            checker = self._checker_for(settings := ChildSettings("/", *limits, checks=True, is_reusable=True))
            checker.start(settings, files, self._checker_rules)
        else:  # It shares the program's folder, as tests may hand over files.
            checker, settings = self._spare(), ChildSettings(scratch, *limits, checks=True)
            self._start(checker, settings, files, self._setup["python_paths"])
        for descriptor in (*calls, *answers):
            os.close(descriptor)
        if len(self._spares) < _FEWEST_SPARES:
            self._spares += [Child(self._restrictions) for _ in range(_MOST_SPARES - len(self._spares))]
        causes = self._wait([checker, candidate], cpu, scratch)
        if causes is None:
            self._idle_checker = settings, checker
        return causes or ["", ""]

    def _rust(self, request: dict[str, Any], scratch: str, source: int, results: int, output: int) -> list[str]:
        limits = (_COMPILER_SECONDS, _COMPILER_BYTES, _BINARY_BYTES)
        settings = ChildSettings(scratch, *limits, command=request["compile"], path=request["path"])
        compiler = Child(self._restrictions, "compiler")
        self._start(compiler, settings, [source, output, output], request["compiler_paths"])
        causes = self._wait([compiler], _COMPILER_SECONDS, scratch) or []
        if causes == [""] and request["run"]:
            settings = ChildSettings(scratch, request["cpu_seconds"], request["memory_bytes"], command=request["run"])
            binary = Child(self._restrictions, "binary")
            self._start(binary, settings, [self._null, output, output, results], request["binary_paths"])
            causes += self._wait([binary], settings.cpu_seconds, scratch) or []
        return causes

    def _spare(self) -> Child:
        return self._spares.pop(0) if self._spares else Child(self._restrictions)

    def _checker_for(self, settings: ChildSettings) -> Child:
        """Returns a checker for a task's own tests, and reuses the last one if it can.

        A reused checker still has earlier hidden tests in memory, so it never runs tests that a model wrote.
        """
        if self._idle_checker:
            (its_settings, checker), self._idle_checker = self._idle_checker, None
            if its_settings == settings and not has_ended(checker):
                return checker
            self._watcher.discard(checker)
        return Child(self._restrictions)

    def _start(self, child: Child, settings: ChildSettings, files: Sequence[int], readable: Sequence[str]) -> None:
        ruleset = self._restrictions.ruleset(readable, settings.folder)
        child.start(settings, files, ruleset)
        if ruleset is not None:
            os.close(ruleset)

    def _wait(self, children: Sequence[Child], cpu_seconds: int, scratch: str) -> list[str] | None:
        causes, self._setup_error = self._watcher.wait(children, cpu_seconds, scratch)
        return causes

    def _reply(self, message: dict[str, Any]) -> None:
        self._host.sendall(json.dumps(message).encode() + b"\n")


class _PackageFinder:
    """Imports the few third-party packages on offer, while the rest of site-packages stays unreadable."""

    def __init__(self, packages: dict[str, str]) -> None:
        self._packages = packages

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return importlib.util.spec_from_file_location(name, self._packages[name]) if name in self._packages else None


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
    vars(builtins).update(exit=sys.exit, quit=sys.exit)  # as the site module would
    # Landlock does not guard modes and dates, so no child may set them. A copy should not fail for that.
    vars(shutil).update(dict.fromkeys(("copymode", "copystat"), lambda *_, **__: None))
    warnings.simplefilter("ignore")
    server = Server(host, setup)
    warm_up()
    gc.freeze()  # A child's collector would otherwise copy every page.
    with contextlib.suppress(ConnectionError):
        server.serve()
