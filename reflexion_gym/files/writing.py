"""Noticing that a file has changed, and writing files and folders whole or not at all."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from reflexion_gym.core.errors import DataError, DataNotFoundError

Version = tuple[int, int]


def file_version(path: str | Path) -> Version:
    """For cache keys, so that a changed file is read again."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        raise DataNotFoundError(f"{path} does not exist. Check the path.") from None
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    return status.st_mtime_ns, status.st_size


@contextlib.contextmanager
def replacing(path: Path, *, encoding: str = "utf-8") -> Iterator[IO[str]]:
    """A text file that takes the place of `path` only once it is complete."""
    partial = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with open(partial, "w", encoding=encoding, errors="backslashreplace", newline="") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


@contextlib.contextmanager
def saving(path: Path, *, encoding: str = "utf-8") -> Iterator[IO[str]]:
    """`replacing`, for a file that the user asked for: its folder is made, and a failure names it."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, encoding=encoding) as file:
            yield file
    except DataError:
        raise
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error.strerror}. Choose a place that you can write to.") from None


@contextlib.contextmanager
def creating(target: Path) -> Iterator[None]:
    """Lets one process at a time create `target`."""
    from filelock import FileLock

    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_name(f".{target.name}.lock")):
        yield


def create_folder(target: Path, fill: Callable[[Path], None]) -> None:
    """Unless `target` exists, has `fill` write a new folder, which then takes that name."""
    if target.is_dir():
        return
    partial = target.with_name(f".{target.name}.part")
    with creating(target):
        if not target.is_dir():
            shutil.rmtree(partial, ignore_errors=True)  # from a process that was killed
            try:
                partial.mkdir()
                fill(partial)
                partial.rename(target)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
