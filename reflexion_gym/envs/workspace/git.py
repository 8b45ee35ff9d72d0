"""Reading one commit of a user's repository, which is never written to."""

from __future__ import annotations

import functools
import os
import shutil
import subprocess
from pathlib import Path

from reflexion_gym.core.errors import ConfigError, DataError
from reflexion_gym.plumbing.processes.scratch import scratch_folder

# So that the one commit of a copy has the same id in every trial.
_THE_SAME_COMMIT = {
    f"GIT_{role}_{name}": value
    for role in ("AUTHOR", "COMMITTER")
    for name, value in (("NAME", "task"), ("EMAIL", "task@example.invalid"), ("DATE", "2000-01-01T00:00:00Z"))
}
_WITHOUT_THE_USERS_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def commit_id(repository: Path, name: str) -> str:
    """Returns the whole id of the commit that a branch, a tag or a short id stands for."""
    if Path(_git(repository, "rev-parse", "--absolute-git-dir")) != repository and not (repository / ".git").exists():
        raise DataError(f"{repository} lies within a git repository. With a commit, give that repository's top folder.")
    return _git(repository, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")


@functools.lru_cache(maxsize=16)
def names_at(repository: Path, commit: str) -> list[str]:
    return list(filter(None, _git(repository, "ls-tree", "-r", "-z", "--name-only", commit).split("\0")))


def export(repository: Path, commit: str, folder: Path) -> None:
    """Writes the commit's files into the folder. `git archive` would leave out those marked export-ignore."""
    with scratch_folder() as scratch:
        index = {"GIT_INDEX_FILE": str(scratch / "index")}
        outside = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false", f"--work-tree={folder}")
        _git(repository, *outside, "read-tree", commit, **index)
        _git(repository, *outside, "checkout-index", "--all", **index)


def start_history(folder: Path) -> None:
    """Makes the folder a repository with one commit, so that an agent's `git diff` works and finds nothing else."""
    settings = _THE_SAME_COMMIT | _WITHOUT_THE_USERS_SETTINGS
    _git(folder, "init", "--template=", "--initial-branch=main", **settings)
    _git(folder, "config", "user.name", "agent", **settings)
    _git(folder, "config", "user.email", "agent@example.invalid", **settings)
    # As one pack, which is quicker to copy than a file for each object.
    _git(folder, "-c", "core.bigFileThreshold=1", "add", "--all", "--force", **settings)
    _git(folder, "-c", "gc.auto=0", "-c", "maintenance.auto=false", "commit", "--allow-empty", "-m", "Task", **settings)


def apply(diff: str, folder: Path) -> None:
    """Applies a diff. Git refuses one that reaches out of the folder, or through a link."""
    with scratch_folder() as scratch:
        (scratch / "diff").write_bytes(diff.encode())
        _git(folder, "apply", str(scratch / "diff"), GIT_DIR=os.devnull, **_WITHOUT_THE_USERS_SETTINGS)


def _git(folder: Path, *arguments: str, **variables: str) -> str:
    if not shutil.which("git"):
        raise ConfigError("A task with a commit needs git, and so does a stored diff. Install it.")
    # Within a git hook, these would name another repository.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, env=inherited | variables)
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())[:300]
        raise DataError(f"git failed on {arguments[-1]} in {folder} ({said}). Check the source and the commit.")
    return os.fsdecode(done.stdout).strip()
