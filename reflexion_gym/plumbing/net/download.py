"""Downloads that are checked by their hash, appear only when whole, and go on where they broke off."""

from __future__ import annotations

import hashlib
import os
import secrets
import time
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

from reflexion_gym.core.errors import DataError, DataNotFoundError
from reflexion_gym.core.secrets import redact
from reflexion_gym.plumbing.files.locks import this_host
from reflexion_gym.plumbing.files.writing import creating
from reflexion_gym.plumbing.net.retries import Retries, TryAgain, retry_after
from reflexion_gym.plumbing.net.web import LONGEST_WAIT_SECONDS, PASSING_STATUSES

_CONNECT_SECONDS = 3
_STALL_SECONDS = 10
_REMEMBER_FAILURE_SECONDS = 60
_CHUNK = 1 << 16
_TRIES = 5
# So that a thousand envs on an offline machine wait for the network once.
_unreachable_at: dict[str, float] = {}


class RemoteFile(NamedTuple):
    """A file that can be downloaded.

    Args:
        url: Its address, which ends in its name.
        sha256: The hash that it must have.
    """

    url: str
    sha256: str

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def file_sha256(path: str | Path) -> str:
    """Returns a file's SHA-256 hash in hex.

    Args:
        path: The file.
    """
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(_CHUNK):
            digest.update(chunk)
    return digest.hexdigest()


def is_offline() -> bool:
    """Returns whether the user has forbidden downloads."""
    return os.environ.get("REFLEXION_GYM_OFFLINE", "") not in ("", "0")


def fetch(remote: RemoteFile, folders: list[Path]) -> Path:
    """Returns the path of the file, after checking its hash. It is downloaded if no folder has it.

    Args:
        remote: The file.
        folders: Where to look, in order. A download goes into the first.
    """
    for folder in folders:
        if (path := folder / remote.name).is_file():
            if file_sha256(path) != remote.sha256:
                raise DataError(f"{path} is not the expected file: its SHA-256 differs. Delete it and try again.")
            return path
    target = folders[0] / remote.name
    if is_offline():
        raise _not_found(remote, target, "REFLEXION_GYM_OFFLINE is set")
    try:
        with creating(target) as is_locked:
            if not target.is_file():  # Another process may have fetched it while this one waited.
                _download(remote, target, may_resume=is_locked)
    except DataError:
        raise
    except OSError as error:
        raise _not_found(remote, target, redact(error.strerror or str(error))) from None
    return target


def _download(remote: RemoteFile, target: Path, *, may_resume: bool) -> None:
    """Fetches into a partial file. With `may_resume` it outlasts a failure, and the next process goes on with it."""
    if time.monotonic() - _unreachable_at.get(remote.url, float("-inf")) < _REMEMBER_FAILURE_SECONDS:
        raise OSError("no connection")
    partial = target.with_name(f".{target.name}.{this_host() if may_resume else secrets.token_hex(6)}.part")
    partial.touch()
    try:
        _fill(partial, remote.url)
        if file_sha256(partial) != remote.sha256:
            partial.unlink()
            raise OSError("what arrived has the wrong SHA-256")
        partial.replace(target)
    finally:
        if partial.exists() and not (may_resume and partial.stat().st_size):
            partial.unlink()


def _fill(partial: Path, url: str) -> None:
    """Asks for the rest of the file until it is whole. It gives up after a few tries in a row that add nothing."""
    import requests

    retries = Retries(_TRIES - 1, LONGEST_WAIT_SECONDS)
    has_answered, largest_size = False, partial.stat().st_size

    def attempt() -> None:
        nonlocal has_answered, largest_size
        try:
            _append_the_rest(partial, url)
        except TryAgain:
            has_answered = True
            raise
        except (requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError) as error:
            has_answered = has_answered or _had_connected(error)
            if not has_answered:
                _unreachable_at[url] = time.monotonic()
                raise OSError("no connection") from None
            if partial.stat().st_size > largest_size:
                largest_size = partial.stat().st_size
                retries.note_progress()
            raise TryAgain("no connection") from None

    try:
        retries.run(attempt)
    except TryAgain as failure:
        raise OSError(str(failure)) from None


def _had_connected(error: Exception) -> bool:
    import urllib3

    return not isinstance(error.args[0] if error.args else None, urllib3.exceptions.MaxRetryError)


def _append_the_rest(partial: Path, url: str) -> None:
    import requests
    from tqdm import tqdm

    have = partial.stat().st_size
    headers = {"Accept-Encoding": "identity", **({"Range": f"bytes={have}-"} if have else {})}
    with requests.get(url, headers=headers, stream=True, timeout=(_CONNECT_SECONDS, _STALL_SECONDS)) as response:
        if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # Nothing is left to fetch.
            return
        if response.status_code in (*PASSING_STATUSES, HTTPStatus.INTERNAL_SERVER_ERROR):
            raise TryAgain(f"HTTP {response.status_code}", retry_after(response.headers))
        response.raise_for_status()
        if response.status_code != HTTPStatus.PARTIAL_CONTENT:  # The server sends it all again.
            have = 0
        length = int(response.headers.get("Content-Length", 0))
        bar = tqdm(total=have + length if length else None, initial=have, unit="B", unit_scale=True)
        with open(partial, "ab" if have else "wb") as file, bar:
            for chunk in response.iter_content(_CHUNK):
                bar.update(file.write(chunk))


def _not_found(remote: RemoteFile, target: Path, cause: str) -> DataNotFoundError:
    return DataNotFoundError(
        f"{remote.name} is not on this machine and could not be downloaded ({cause}). Get it from {remote.url} "
        f'and put it in {target.parent}, pass data=, or use split="sample" for the tasks that ship in the package.'
    )
