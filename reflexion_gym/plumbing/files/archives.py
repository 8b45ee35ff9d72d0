"""Unpacking zip and tar archives: all or nothing, and never outside the target."""

from __future__ import annotations

import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import IO

from reflexion_gym.core.errors import DataError
from reflexion_gym.plumbing.files.writing import create_folder

_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, EOFError, lzma.LZMAError, zlib.error)


def is_archive(path: Path) -> bool:
    """Returns whether the file is named as a zip or tar archive.

    Args:
        path: The file.
    """
    return path.name.lower().endswith((".zip", ".tar", ".tgz", ".tar.gz", ".tar.xz", ".tar.bz2"))


def unpack(archive: Path, target: Path) -> Path:
    """Unpacks an archive, unless that is done already, and returns `target`.

    Args:
        archive: A zip or tar file.
        target: The folder to create.
    """
    try:
        create_folder(target, lambda folder: _extract(archive, folder))
    except _DAMAGE as error:
        raise DataError(f"{archive} is cut short or no archive ({error!s:.80}). Fetch it again.") from None
    except OSError as error:
        raise DataError(f"Cannot unpack {archive} into {target}: {error.strerror or error}.") from None
    return target


def _extract(archive: Path, folder: Path) -> None:
    for name, content in _files(archive):
        # The Windows reading is the stricter one: it also knows drives and backslashes.
        path = PureWindowsPath(name)
        if path.anchor or ".." in path.parts:
            raise DataError(f"{archive} holds the path {name!r}, which leads outside its folder. Do not use it.")
        destination = folder.joinpath(*path.parts)
        destination.parent.mkdir(parents=True, exist_ok=True)
        with content, open(destination, "wb") as file:
            shutil.copyfileobj(content, file)


def _files(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """Yields each file's name and content. Only contents are copied, so no link or device is ever created."""
    if zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            yield from ((entry.filename, zipped.open(entry)) for entry in zipped.infolist() if not entry.is_dir())
        return
    with tarfile.open(archive) as tarred:
        for member in tarred:
            if (member.isfile() or member.islnk()) and (content := tarred.extractfile(member)):
                yield member.name, content
