"""Locks that a killed job cannot leave behind, and that hold on a file system whose own locks do not."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import socket
import threading
from collections.abc import Iterator
from pathlib import Path

LEASE_SECONDS = 60
_NO_LOCKS_HERE = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


class InUse(Exception):
    """Its text says by whom."""


def this_host() -> str:
    """Its name stays out of folders that people share."""
    return hashlib.sha256(socket.gethostname().encode()).hexdigest()[:12]


@contextlib.contextmanager
def kernel_lock(path: Path, timeout: float = -1) -> Iterator[bool]:
    """It ends with its process. Gives whether it is held: some NFS mounts have no locks."""
    import filelock

    with contextlib.ExitStack() as cleanup:
        try:
            cleanup.enter_context(filelock.FileLock(path, timeout=timeout, fallback_to_soft=False))
            is_held = True
        except filelock.Timeout:
            raise InUse("Another process") from None
        except (OSError, NotImplementedError) as error:
            if isinstance(error, OSError) and error.errno not in _NO_LOCKS_HERE:
                raise
            is_held = False
        yield is_held


@contextlib.contextmanager
def sole_use(folder: Path) -> Iterator[None]:
    """Raises `InUse` if another process has the folder.

    On NFS a lock may hold on one host only. So each user also keeps a file fresh, which counts for a minute.
    """
    with kernel_lock(folder / ".lock", timeout=0) as is_locked:
        # Under the lock, a lease of this host is that of a dead process, and is taken over.
        mine = folder / f".lease-{this_host()}{'' if is_locked else f'-{os.getpid()}'}"
        mine.touch()
        now, leaving = mine.stat().st_mtime, threading.Event()  # by the file server's clock
        try:
            for other in set(folder.glob(".lease-*")) - {mine}:
                with contextlib.suppress(FileNotFoundError):
                    if now - other.stat().st_mtime < LEASE_SECONDS:
                        raise InUse(f"Another process, or one that was killed in the last {LEASE_SECONDS} seconds,")
                    other.unlink()
            threading.Thread(target=_keep_fresh, args=(mine, leaving), daemon=True).start()
            yield
        finally:
            leaving.set()
            with contextlib.suppress(OSError):
                mine.unlink()


def _keep_fresh(lease: Path, leaving: threading.Event) -> None:
    while not leaving.wait(LEASE_SECONDS / 6):
        with contextlib.suppress(OSError):
            os.utime(lease)
