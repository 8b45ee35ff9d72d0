"""Locks that a killed job cannot leave behind, and that hold on a file system whose own locks do not."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import socket
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from reflexion_gym.core.errors import ReflexionWarning

if TYPE_CHECKING:
    import filelock

LEASE_SECONDS = 60
_FIRST_TRY_SECONDS = 0.2
_NO_LOCKS_HERE = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


class InUse(Exception):
    """Another process holds the lock. The message names the holder, as the subject of a sentence."""


def this_host() -> str:
    """Returns a short hash of the host's name, for the names of temporary files."""
    return hashlib.sha256(socket.gethostname().encode()).hexdigest()[:12]


@contextlib.contextmanager
def kernel_lock(path: Path, timeout: float = -1) -> Iterator[bool]:
    """Holds a lock that ends with its process. It yields `False` where there are no locks, as on some NFS mounts.

    Args:
        path: The lock file.
        timeout: How many seconds to wait before raising `InUse`. By default there is no limit.
    """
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
def exclusive_use(folder: Path) -> Iterator[None]:
    """Keeps other processes out of a folder during the block.

    The kernel's lock refuses a second process at once, but on NFS it may hold on one host only, or not at all. So we
    also take a lease: a file that its holder keeps renewing, and that others may take over once the renewals stop.

    Args:
        folder: An existing folder.

    Raises:
        InUse: Another process has the folder.
    """
    import filelock

    lease = filelock.SoftFileLease(
        folder / ".lease",
        lease_duration=LEASE_SECONDS,
        heartbeat_interval=LEASE_SECONDS / 12,
        on_compromise=_warn_of_lost_lease,
        thread_local=False,
    )
    with kernel_lock(folder / ".lock", timeout=0):
        try:
            # The first poll may only clear away the lease of a dead process on this host.
            lease.acquire(timeout=_FIRST_TRY_SECONDS)
        except filelock.Timeout:
            _wait_for_expiry(lease)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # A lease that stays behind expires.
                lease.release()


def _wait_for_expiry(lease: filelock.SoftFileLease) -> None:
    """Takes the lease once it expires. Raises `InUse` as soon as a renewal shows that its holder is alive."""
    import filelock

    path = Path(lease.lock_file)
    first_seen = _renewed_at(path)

    def was_renewed() -> bool:
        return _renewed_at(path) not in (first_seen, None)

    print(f"Waiting up to {LEASE_SECONDS} seconds to see if another job still runs in {path.parent}.", file=sys.stderr)
    try:
        lease.acquire(timeout=LEASE_SECONDS * 1.1, poll_interval=LEASE_SECONDS / 120, cancel_check=was_renewed)
    except filelock.Timeout:
        if was_renewed():
            raise InUse("Another process") from None
        # Filelock never takes over an empty file, which a job leaves if its host crashes as it takes the lease.
        path.unlink(missing_ok=True)
        try:
            lease.acquire(timeout=0)
        except filelock.Timeout:
            raise InUse("Another process") from None


def _renewed_at(path: Path) -> int | None:
    try:
        with open(path, "rb") as file:  # NFS may answer a plain stat from its cache, but asks the server on opening.
            return os.fstat(file.fileno()).st_mtime_ns
    except FileNotFoundError:
        return None


def _warn_of_lost_lease(loss: filelock.LeaseCompromise) -> None:
    warnings.warn(
        f"This job could not renew {loss.lock_file} ({loss.reason}). Make sure that no other job runs in that folder.",
        ReflexionWarning,
        stacklevel=1,
    )
