"""System call filters, compiled by libseccomp. Whatever is not listed fails with EPERM."""

from __future__ import annotations

import ctypes
import errno
import os
import socket
import tempfile

_ALLOW, _KILL, _ERRNO = 0x7FFF0000, 0x80000000, 0x00050000
_EQUAL, _MASKED_EQUAL = 4, 7
_OPTIMIZE = 8
_CLONE_THREAD = 0x10000

# These touch only the process itself, its own descriptors, or paths, which Landlock guards.
_HARMLESS = """
    read write readv writev pread64 pwrite64 preadv pwritev lseek close close_range dup dup2 dup3 pipe pipe2
    stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink readlinkat getdents64
    getcwd chdir fchdir mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 ftruncate fsync fdatasync umask
    brk mmap munmap mremap mprotect madvise msync membarrier futex set_robust_list set_tid_address rseq arch_prctl
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigsuspend rt_sigtimedwait sigaltstack restart_syscall pause
    alarm setitimer getitimer nanosleep clock_nanosleep clock_gettime clock_getres gettimeofday time times
    poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait eventfd2 sched_yield sched_getaffinity
    getpid getppid gettid getuid geteuid getgid getegid getrlimit getrusage getrandom getcpu uname sysinfo
    recvmsg recvfrom sendto getsockname landlock_restrict_self exit exit_group
"""
_FOR_COMPILERS = """
    clone fork vfork execve wait4 waitid socketpair sendmsg link linkat
    fallocate copy_file_range sendfile
"""
_FILE_CONTROLS = (0, 1, 2, 3, 4, 5, 6, 7, 1030)  # duplicate, flags, locks; not F_SETOWN, which sends signals
_DEVICE_CONTROLS = (0x5401, 0x5421, 0x5450, 0x5451)  # isatty, non-blocking, close-on-exec


class _Comparison(ctypes.Structure):
    _fields_ = (("arg", ctypes.c_uint), ("op", ctypes.c_int), ("a", ctypes.c_uint64), ("b", ctypes.c_uint64))


def compile_filter(*, may_exec: bool = False, may_spawn: bool = False) -> bytes:
    """Returns a filter. Unless `may_spawn`, starting a process kills the caller, so that we can report the cause."""
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(ctypes.c_uint32(_ERRNO | errno.EPERM)))

    library.seccomp_attr_set(context, _OPTIMIZE, 2)  # A search tree is quicker to install than a list.

    def rule(action: int, name: str, *conditions: tuple[int, int, int, int]) -> None:
        number = library.seccomp_syscall_resolve_name(name.encode())
        array = (_Comparison * len(conditions))(*(_Comparison(*condition) for condition in conditions))
        if number >= 0 and library.seccomp_rule_add_array(context, ctypes.c_uint32(action), number, len(array), array):
            raise OSError(f"libseccomp refused the rule for {name}")

    for name in _HARMLESS.split():
        rule(_ALLOW, name)
    for name, flags in (("open", 1), ("openat", 2)):
        # Before Linux 6.2, Landlock lets O_TRUNC empty a file that is opened for reading.
        for mask, value in ((os.O_TRUNC, 0), (os.O_ACCMODE, os.O_WRONLY), (os.O_ACCMODE, os.O_RDWR)):
            rule(_ALLOW, name, (flags, _MASKED_EQUAL, mask, value))
    for name, commands in (("fcntl", _FILE_CONTROLS), ("ioctl", _DEVICE_CONTROLS)):
        for command in commands:
            rule(_ALLOW, name, (1, _EQUAL, command, 0))
    if not may_spawn:  # asyncio wakes itself through such a pair, which can reach nothing else.
        rule(_ALLOW, "socketpair", (0, _EQUAL, socket.AF_UNIX, 0), (1, _MASKED_EQUAL, 0xF, socket.SOCK_STREAM))
    rule(_ALLOW, "prlimit64", (0, _EQUAL, 0, 0))
    rule(_ERRNO | errno.ENOSYS, "clone3")  # Its flags cannot be inspected. The C library then uses clone.
    if may_spawn:
        for name in _FOR_COMPILERS.split():
            rule(_ALLOW, name)
    else:
        rule(_ALLOW, "clone", (0, _MASKED_EQUAL, _CLONE_THREAD, _CLONE_THREAD))
        rule(_KILL, "clone", (0, _MASKED_EQUAL, _CLONE_THREAD, 0))
        rule(_KILL, "fork")
        rule(_KILL, "vfork")
        rule(_ALLOW if may_exec else _KILL, "execve")
    with tempfile.TemporaryFile() as file:
        if library.seccomp_export_bpf(context, file.fileno()):
            raise OSError("libseccomp could not compile the filter")
        library.seccomp_release(context)
        file.seek(0)
        return file.read()
