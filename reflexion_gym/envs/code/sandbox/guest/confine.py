"""Taking rights away from a forked child: Landlock for files, seccomp for the rest, and resource limits."""

from __future__ import annotations

import contextlib
import ctypes
import os
import resource
import signal
import stat
import struct
import sys
from collections.abc import Sequence

from .seccomp import compile_filter

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_REMOVE_DIR, _REMOVE_FILE, _MAKE_DIR, _MAKE_FILE, _REFER, _TRUNCATE = 16, 32, 128, 256, 1 << 13, 1 << 14
_SCRATCH = _EXECUTE | _WRITE_FILE | _READ_FILE | _READ_DIR | _REMOVE_DIR | _REMOVE_FILE | _MAKE_DIR | _MAKE_FILE
_RIGHTS_BY_VERSION = {1: (1 << 13) - 1, 2: (1 << 14) - 1, 3: (1 << 15) - 1}
_SET_PARENT_DEATH_SIGNAL, _SET_DUMPABLE, _SET_SECCOMP, _SET_NO_NEW_PRIVILEGES = 1, 4, 22, 38
_CAPABILITY_VERSION = 0x20080522
_OPEN_FILES = 64

_libc = ctypes.CDLL(None, use_errno=True)


class _Filter(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("code", ctypes.c_char_p))


class Restrictions:
    """The Landlock and seccomp rules. The server prepares them once, so that a child needs only a few system calls.

    `missing` says what this machine cannot enforce.
    """

    def __init__(self) -> None:
        self.missing: list[str] = []
        self._rights = 0
        self._filters: dict[str, _Filter] = {}
        self._rules: dict[str, bytes | None] = {}
        if sys.platform != "linux":
            self.missing.append("it is not Linux")
            return
        version = _libc.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), 1)
        if version < 1:
            self.missing.append("its kernel does not offer Landlock (Linux 5.13 or later, and not blocked)")
        else:
            self._rights = _RIGHTS_BY_VERSION[min(version, 3)]
        try:
            codes = {
                "python": compile_filter(),
                "binary": compile_filter(may_exec=True),
                "compiler": compile_filter(may_spawn=True),
            }
        except OSError as error:
            self.missing.append(f"libseccomp2 is not installed or not usable ({error})")
        else:
            self._filters = {kind: _Filter(len(code) // 8, code) for kind, code in codes.items()}

    def ruleset(self, readable: Sequence[str], scratch: str | None) -> int | None:
        """A Landlock ruleset's descriptor, for the caller to close."""
        if not self._rights:
            return None
        ruleset = _checked(_libc.syscall(_CREATE_RULESET, struct.pack("Q", self._rights), ctypes.c_size_t(8), 0))
        for path in (*readable, os.devnull):
            if path not in self._rules:
                self._rules[path] = self._reading_rule(path)
            if rule := self._rules[path]:
                _checked(_libc.syscall(_ADD_RULE, ruleset, 1, rule, 0))
        if scratch:
            folder = os.open(scratch, os.O_PATH)
            rule = struct.pack("=Qi", (_SCRATCH | _REFER | _TRUNCATE) & self._rights, folder)
            _checked(_libc.syscall(_ADD_RULE, ruleset, 1, rule, 0))
            os.close(folder)
        return ruleset

    def drop_privileges(self) -> None:
        if sys.platform == "linux":
            _prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
            _prctl(_SET_DUMPABLE, 0)
            _prctl(_SET_NO_NEW_PRIVILEGES, 1)
            # Root would otherwise be free to raise its limits again.
            _checked(_libc.capset(ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION, 0)), bytes(24)))

    def restrict_files(self, ruleset: int | None) -> None:
        if ruleset is not None:
            _checked(_libc.syscall(_RESTRICT_SELF, ruleset, 0))
            os.close(ruleset)

    def restrict_calls(self, kind: str) -> None:
        if self._filters:
            _prctl(_SET_SECCOMP, 2, ctypes.addressof(self._filters[kind]))

    def _reading_rule(self, path: str) -> bytes | None:
        try:
            descriptor = os.open(path, os.O_PATH)
        except OSError:
            return None
        rights = _READ_FILE | _EXECUTE | (_READ_DIR if stat.S_ISDIR(os.fstat(descriptor).st_mode) else 0)
        return struct.pack("=Qi", rights | (_WRITE_FILE if path == os.devnull else 0), descriptor)


def set_limits(cpu_seconds: int, memory_bytes: int, file_bytes: int) -> None:
    _lower(resource.RLIMIT_CPU, cpu_seconds, cpu_seconds + 1)
    _lower(resource.RLIMIT_FSIZE, file_bytes, file_bytes)
    _lower(resource.RLIMIT_CORE, 0, 0)
    _lower(resource.RLIMIT_NOFILE, _OPEN_FILES, _OPEN_FILES)
    with contextlib.suppress(*(() if sys.platform == "linux" else (ValueError, OSError))):  # macOS refuses it.
        _lower(resource.RLIMIT_AS, memory_bytes, memory_bytes)


def _lower(limit: int, soft: int, hard: int) -> None:
    ceiling = resource.getrlimit(limit)[1]
    if ceiling != resource.RLIM_INFINITY:
        soft, hard = min(soft, ceiling), min(hard, ceiling)
    resource.setrlimit(limit, (soft, hard))


def _prctl(option: int, first: int, second: int = 0) -> None:
    _checked(_libc.prctl(option, *map(ctypes.c_ulong, (first, second, 0, 0))))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
