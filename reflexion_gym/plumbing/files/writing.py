"""Noticing that a file has changed, and writing files and folders whole or not at all."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from reflexion_gym.core.errors import DataError, DataNotFoundError, ReflexionError, RunFolderError
from reflexion_gym.plumbing.files.locks import kernel_lock, this_host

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
def creating(target: Path) -> Iterator[bool]:
    """Lets one process at a time create `target`, where locks work, and gives whether they do."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with kernel_lock(target.with_name(f".{target.name}.lock")) as is_locked:
        yield is_locked


def create_folder(target: Path, fill: Callable[[Path], None]) -> None:
    """Unless `target` exists, has `fill` write a new folder, which then takes that name."""
    if target.is_dir():
        return
    with creating(target) as is_locked:
        if target.is_dir():
            return
        # On NFS the lock may not hold for other hosts, or at all.
        partial = target.with_name(f".{target.name}.{this_host() if is_locked else secrets.token_hex(6)}.part")
        shutil.rmtree(partial, ignore_errors=True)  # from a process that was killed
        try:
            partial.mkdir()
            fill(partial)
            partial.rename(target)
        except OSError:
            if not target.is_dir():
                raise
        finally:
            shutil.rmtree(partial, ignore_errors=True)


def require_new_folder(out: Path) -> None:
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise RunFolderError(f"{out} exists already. Choose a new folder for --out.")


@contextlib.contextmanager
def new_folder(out: Path) -> Iterator[Path]:
    """Yields a folder to write in, which becomes `out` only if the block ends well."""
    require_new_folder(out)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out.parent, prefix=".") as partial:
            (folder := Path(partial) / "runs").mkdir()
            yield folder
            folder.replace(out)
    except OSError as error:
        if isinstance(error, ReflexionError):
            raise
        raise RunFolderError(f"Cannot write {out}: {error.strerror}. Choose a place that you can write to.") from None
