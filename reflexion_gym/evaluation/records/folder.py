"""The run folder while a run writes to it."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from reflexion_gym.core.errors import TOO_MANY_FILES, RunFolderError, is_out_of_descriptors
from reflexion_gym.evaluation.records.index import Index
from reflexion_gym.evaluation.records.manifest import (
    ERRORS,
    LEARNING,
    MANIFEST,
    NOTES,
    SPENDING,
    TRIALS,
    UNJUDGED,
    Manifest,
    Start,
    read_manifest,
    write_manifest,
)
from reflexion_gym.evaluation.records.reply_files import reply_files_of
from reflexion_gym.evaluation.records.resuming import continued
from reflexion_gym.evaluation.records.trials import RunTrial
from reflexion_gym.plumbing.files.journal import Journal
from reflexion_gym.plumbing.files.locks import InUse, exclusive_use

T = TypeVar("T")

_JOURNALS = (TRIALS, ERRORS, UNJUDGED, SPENDING, NOTES)
_CACHE = "cache"
_RESERVE = ".reserve"
_RESERVE_BYTES_PER_WORKER = 1 << 19
_SPARE_DESCRIPTORS = 4


class RunFolder:
    """Open journals and the reply cache. `open_folder` makes one."""

    def __init__(self, path: Path, index: Index, attempts: list[RunTrial], cleanup: contextlib.ExitStack) -> None:
        self.path = path
        self.manifest = index.manifest
        self.index = index
        self.attempts = {(trial.arm, trial.job, trial.number): trial for trial in attempts}  # that await a verdict
        self.trials, self.errors, self.unjudged, self.spending, self.notes = (
            cleanup.enter_context(contextlib.closing(Journal(path / name, durable=name != SPENDING)))
            for name in _JOURNALS
        )
        self.cache = reply_files_of(path, self.manifest)
        self.cache.create()
        self._spare_descriptors: list[int] = []
        self._second_try = threading.Lock()
        cleanup.callback(self._free_reserve)

    def reserve_space(self, workers: int) -> None:
        """Holds back room and descriptors, with which the work under way can still be saved once either runs out."""
        size = min(workers * _RESERVE_BYTES_PER_WORKER, shutil.disk_usage(self.path).free // 2)
        with contextlib.suppress(OSError):
            (self.path / _RESERVE).write_bytes(bytes(size))
            for _ in range(_SPARE_DESCRIPTORS):
                self._spare_descriptors.append(os.open(os.devnull, os.O_RDONLY))

    def write(self, writing: Callable[[], T], on_failure: Callable[[RunFolderError], None]) -> T:
        """Returns the result of `writing`.

        If it fails, `on_failure` stops the run. The reserved space is then freed, and `writing` gets one more try.
        """
        try:
            return writing()
        except OSError as error:
            problem = _cannot_write(self.path, error)
        on_failure(problem)
        with self._second_try:
            self._free_reserve()
            try:
                return writing()
            except OSError:
                raise problem from None

    def save_manifest(self) -> None:
        """Saves changes to the manifest, such as that a budget stopped the run. A failure is ignored."""
        with contextlib.suppress(OSError):
            write_manifest(self.path, self.manifest)

    def _free_reserve(self) -> None:
        (self.path / _RESERVE).unlink(missing_ok=True)
        while self._spare_descriptors:
            os.close(self._spare_descriptors.pop())


def stored_manifest(path: Path) -> Manifest | None:
    """Returns the manifest of the run in that folder, or `None` if the folder holds no run."""
    if (path / MANIFEST).is_file():
        return read_manifest(path)
    for name in (LEARNING, *_JOURNALS):
        if (path / name).exists():
            raise RunFolderError(f"{path} holds a {name} but no {MANIFEST}. Choose another out folder.")
    return None


def require_no_run_file(path: Path) -> None:
    """Raises if an output at this path would take the place of a run's records."""
    place = path.resolve()
    if (place.name in (MANIFEST, *_JOURNALS) and (place.parent / MANIFEST).exists()) or (
        place.name == LEARNING and place.exists()
    ):
        raise RunFolderError(f"{path} belongs to a run, and would be lost. Choose another name.")


@contextlib.contextmanager
def open_folder(path: Path, manifest: Manifest, cache_dir: Path | None, assume_same: bool) -> Iterator[RunFolder]:
    """Locks the folder, and begins a run in it or resumes the one that is there."""
    with contextlib.ExitStack() as cleanup:
        try:
            path.mkdir(parents=True, exist_ok=True)
            lock_folder(path, cleanup)
            old = stored_manifest(path)
            index = Index(path, old or manifest)
            attempts = index.read_unjudged()
            if old:
                manifest = continued(old, manifest, index, attempts, path, assume_same=assume_same)
            start = Start(trials=len(index.entries), tasks=len(manifest.tasks), repeats=manifest.repeats)
            manifest.starts = [*manifest.starts, start]
            # Replies in an earlier cache folder stay of use.
            cache = str(cache_dir.expanduser().resolve()) if cache_dir else _CACHE
            manifest.cache_folders = list(dict.fromkeys([cache, *(old.cache_folders if old else ())]))
            write_manifest(path, manifest)
            index.manifest = manifest
            folder = RunFolder(path, index, attempts, cleanup)
        except OSError as error:
            raise _cannot_write(path, error) from None
        yield folder


def lock_folder(path: Path, cleanup: contextlib.ExitStack) -> None:
    try:
        cleanup.enter_context(exclusive_use(path))
    except InUse as user:
        raise RunFolderError(f"{user} is running in {path}. Wait for it, or choose another out folder.") from None


def _cannot_write(path: Path, error: OSError) -> RunFolderError:
    if not error.strerror:
        return RunFolderError(str(error))
    if is_out_of_descriptors(error):
        return RunFolderError(f"Cannot write to {path}. {TOO_MANY_FILES} Finished trials are kept, so resume then.")
    full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    advice = (
        "Finished trials are kept. Free some space, then resume." if full else "Choose a folder that you can write to."
    )
    return RunFolderError(f"Cannot write to {error.filename or path}: {error.strerror}. {advice}")
