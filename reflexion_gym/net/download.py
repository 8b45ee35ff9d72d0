"""Hash-checked, atomic downloads."""

from __future__ import annotations

import hashlib
import os
import time
from pathlib import Path
from typing import NamedTuple

from reflexion_gym.core.errors import DataError, DataNotFoundError
from reflexion_gym.core.secrets import redact
from reflexion_gym.files.writing import creating

_CONNECT_SECONDS = 3
_STALL_SECONDS = 10
_REMEMBER_FAILURE_SECONDS = 60
_CHUNK = 1 << 16
# So that a thousand envs on an offline machine wait for the network once.
_unreachable_at: dict[str, float] = {}


class RemoteFile(NamedTuple):
    url: str
    sha256: str

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def file_sha256(path: str | Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(_CHUNK):
            digest.update(chunk)
    return digest.hexdigest()


def is_offline() -> bool:
    return os.environ.get("REFLEXION_GYM_OFFLINE", "") not in ("", "0")


def fetch(remote: RemoteFile, folders: list[Path]) -> Path:
    """The verified file from the first folder that has it, else downloaded into the first folder."""
    for folder in folders:
        if (path := folder / remote.name).is_file():
            if file_sha256(path) != remote.sha256:
                raise DataError(f"{path} is not the expected file: its SHA-256 differs. Delete it and try again.")
            return path
    target = folders[0] / remote.name
    if is_offline():
        raise _not_found(remote, target, "REFLEXION_GYM_OFFLINE is set")
    try:
        with creating(target):
            _download(remote, target)
    except DataError:
        raise
    except OSError as error:
        raise _not_found(remote, target, redact(error.strerror or str(error))) from None
    return target


def _download(remote: RemoteFile, target: Path) -> None:
    import pooch
    import requests

    if time.monotonic() - _unreachable_at.get(remote.url, float("-inf")) < _REMEMBER_FAILURE_SECONDS:
        raise OSError("no connection")
    downloader = pooch.HTTPDownloader(progressbar=True, chunk_size=_CHUNK, timeout=(_CONNECT_SECONDS, _STALL_SECONDS))
    try:
        pooch.retrieve(remote.url, remote.sha256, target.name, target.parent, downloader=downloader)
    except (requests.ConnectionError, requests.Timeout):
        _unreachable_at[remote.url] = time.monotonic()
        raise OSError("no connection") from None
    except ValueError:
        raise OSError("what arrived has the wrong SHA-256") from None


def _not_found(remote: RemoteFile, target: Path, cause: str) -> DataNotFoundError:
    return DataNotFoundError(
        f"{remote.name} is not on this machine and could not be downloaded ({cause}). Get it from {remote.url} "
        f'and put it in {target.parent}, pass data=, or use split="sample" for the tasks that ship in the package.'
    )
