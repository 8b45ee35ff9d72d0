"""Running git: reading a user's repository, which is never written to, and giving a copy a history of one commit."""

from __future__ import annotations

import functools
import os
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

from reflexion_gym.core.errors import ConfigError, DataError
from reflexion_gym.plumbing.processes.scratch import scratch_folder

# So that the one commit of a copy has the same id in every trial, and a prompt that shows it is found in the cache.
_THE_SAME_COMMIT = {
    f"GIT_{role}_{name}": value
    for role in ("AUTHOR", "COMMITTER")
    for name, value in (("NAME", "task"), ("EMAIL", "task@example.invalid"), ("DATE", "2000-01-01T00:00:00Z"))
}
_WITHOUT_THE_USERS_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
_AS_ONE_PACK = ("-c", "core.bigFileThreshold=1", "-c", "pack.compression=1")  # quicker to copy than a file each
_NO_UPKEEP = ("-c", "gc.auto=0", "-c", "maintenance.auto=false")


def commit_id(repository: Path, name: str) -> str:
    """Returns the whole id of the commit that a branch, a tag or a short id stands for."""
    if (
        Path(output_of(repository, "rev-parse", "--absolute-git-dir")) != repository
        and not (repository / ".git").exists()
    ):
        raise DataError(f"{repository} lies within a git repository. With a commit, give that repository's top folder.")
    return output_of(repository, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")


@functools.lru_cache(maxsize=16)
def names_at(repository: Path, commit: str) -> list[str]:
    return list(filter(None, output_of(repository, "ls-tree", "-r", "-z", "--name-only", commit).split("\0")))


def export(repository: Path, commit: str, folder: Path, only: Sequence[str] | None = None) -> None:
    """Writes the commit's files, or `only` these. `git archive` would leave out those marked export-ignore."""
    with scratch_folder() as scratch:
        index = {"GIT_INDEX_FILE": str(scratch / "index")}
        outside = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false", f"--work-tree={folder}")
        output_of(repository, *outside, "read-tree", commit, **index)
        chosen = ["--all"] if only is None else ["-z", "--stdin"]
        output_of(repository, *outside, "checkout-index", *chosen, text_in="\0".join(only or ()), **index)


def is_installed() -> bool:
    return shutil.which("git") is not None


def start_history(folder: Path) -> None:
    """Makes the folder a repository with one commit, so that an agent's `git diff` works and finds nothing else."""
    output_of(folder, "init", "--template=", "--initial-branch=main", **_WITHOUT_THE_USERS_SETTINGS)
    with open(folder / ".git" / "config", "a", encoding="utf-8") as file:
        file.write("[user]\n\tname = agent\n\temail = agent@example.invalid\n")
    _commit(folder, "add", "-A", "--force")


def restart_history(folder: Path, changed: Iterable[str]) -> None:
    """Makes the one commit anew, so that git neither shows a file that was taken out nor brings it back.

    Args:
        folder: A copy with the history that `start_history` gave it. If it is no repository, nothing is done.
        changed: The paths that were added, changed or removed since.
    """
    stored = folder / ".git"
    if stored.is_symlink() or not stored.is_dir():
        return
    tracked = output_of(folder, "ls-files", "-z", GIT_DIR=".git", **_WITHOUT_THE_USERS_SETTINGS).split("\0")
    for name in ("objects", "refs", "logs"):
        shutil.rmtree(stored / name, ignore_errors=True)
        (stored / name).mkdir()
    for name in ("index", "packed-refs"):
        (stored / name).unlink(missing_ok=True)
    names = "\0".join(sorted({*tracked, *changed} - {""}))
    _commit(folder, "update-index", "--add", "--remove", "-z", "--stdin", text_in=names)


def _commit(folder: Path, *staging: str, text_in: str = "") -> None:
    """Runs the git command that stages the files, and commits them."""
    settings = _THE_SAME_COMMIT | _WITHOUT_THE_USERS_SETTINGS | {"GIT_DIR": ".git"}
    output_of(folder, *_AS_ONE_PACK, *staging, text_in=text_in, **settings)
    output_of(folder, *_NO_UPKEEP, "commit", "--quiet", "--allow-empty", "-m", "Task", **settings)


def apply(diff: str, folder: Path) -> None:
    """Applies a diff. Git refuses one that reaches out of the folder, or through a link."""
    whole = diff if diff.endswith("\n") else f"{diff}\n"
    output_of(folder, "apply", text_in=whole, GIT_DIR=os.devnull, **_WITHOUT_THE_USERS_SETTINGS)


def output_of(folder: Path, *arguments: str, text_in: str = "", **variables: str) -> str:
    """Runs git in the folder, with these environment variables added, and returns what it prints."""
    if not is_installed():
        raise ConfigError("A task with a commit needs git, and so does a stored diff. Install it.")
    # Within a git hook, these would name another repository.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    command = ["git", "-C", os.fspath(folder), *arguments]
    done = subprocess.run(command, input=os.fsencode(text_in), capture_output=True, env=inherited | variables)
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())[:300]
        raise DataError(f"git failed on {arguments[-1]} in {folder} ({said}). Check the source and the commit.")
    return os.fsdecode(done.stdout).rstrip("\n")
