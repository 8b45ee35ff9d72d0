"""Putting a trial's skill into its workspace for as long as a program works there, and the task's own files back."""

from __future__ import annotations

import contextlib
import os
import stat
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from reflexion_gym.agents.programs.instruction_files import instruction_files, is_behind_a_link, only_leads_to
from reflexion_gym.core.errors import ConfigError, ReflexionWarning
from reflexion_gym.core.trial_skill import TrialSkill
from reflexion_gym.plumbing.processes import git
from reflexion_gym.plumbing.processes.cleanup import remove_tree
from reflexion_gym.plumbing.processes.scratch import scratch_folder, scratch_root
from reflexion_gym.strategies.skills.file_format import MARKDOWN, RECORD
from reflexion_gym.strategies.skills.skill import Skill


class _File(NamedTuple):
    """A file's content, or a link's target."""

    content: bytes
    mode: int = stat.S_IFREG | 0o644


class PlacedSkill:
    """Makes the skill the workspace's only file of instructions, and leaves a control none, until `take_back`.

    Args:
        workspace: The trial's folder, in which no program has run yet.
        skill: The trial's skill.
        skill_file: The file that the program reads.
    """

    def __init__(self, workspace: Path, skill: TrialSkill, skill_file: str) -> None:
        changes = _changes(workspace, skill, skill_file)
        folders = {folder for name in changes for folder in Path(name).parents}
        self._before = {name: _read(workspace / name) for name in changes}
        self._new_folders = sorted((folder for folder in folders if not (workspace / folder).exists()), reverse=True)
        _apply(workspace, changes)
        # A folder of the user's own env may have a history that is not ours to drop.
        if changes != self._before and workspace.is_relative_to(scratch_root()):
            git.restart_history(workspace, changes)

    def take_back(self, workspace: Path) -> None:
        """Makes all those paths as they were, whatever the agent did to them. So they are no part of its work.

        Args:
            workspace: The trial's folder, or a copy of it.
        """
        _apply(workspace, self._before)
        for folder in self._new_folders:
            with contextlib.suppress(OSError):  # It stays if the agent has put something there.
                if not is_behind_a_link(workspace, folder.as_posix()):
                    (workspace / folder).rmdir()


@contextlib.contextmanager
def skill_in_place(workspace: Path, skill: TrialSkill, skill_file: str) -> Iterator[None]:
    """Has the skill in the workspace for the length of the block.

    Args:
        workspace: The trial's folder, in which no program has run yet.
        skill: The trial's skill.
        skill_file: The file that the program reads.
    """
    placed = PlacedSkill(workspace, skill, skill_file)
    try:
        yield
    finally:
        placed.take_back(workspace)


def as_it_is_saved(skill: TrialSkill) -> TrialSkill:
    """Returns the skill as a program finds it once it is saved. A file cannot pick the examples that suit a task.

    Args:
        skill: The trial's skill.
    """
    texts, files = [], dict(skill.files)
    for strategy, text in skill.parts:
        if not (isinstance(strategy, Skill) and strategy.pools) or RECORD in files:
            texts.append(text)
            continue
        with scratch_folder() as scratch:
            folder = strategy.save(scratch / "skill")
            texts.append((folder / MARKDOWN).read_text(encoding="utf-8").partition("\n---\n")[2].strip())
            files[RECORD] = (folder / RECORD).read_bytes()
    return skill._replace(text="\n\n".join(texts), files=files)


def checked_path(name: object, what: str) -> str:
    """Returns a path that lies within any workspace, or raises `ConfigError`.

    Args:
        name: What was given.
        what: Its name in the message.
    """
    path = Path(name) if isinstance(name, str | os.PathLike) else Path()
    if not path.parts or path.is_absolute() or not {"..", ".git"}.isdisjoint(path.parts) or "\0" in str(path):
        raise ConfigError(f"{what} must be a path within the workspace, such as CLAUDE.md, not {name!r:.80}.")
    return path.as_posix()


def _changes(workspace: Path, skill: TrialSkill, skill_file: str) -> dict[str, _File | None]:
    """Returns what each path is to hold. `None` means that it is to be missing."""
    found = instruction_files(workspace, skill_file, skill.compared)
    changes: dict[str, _File | None] = dict.fromkeys([*sorted(found), skill_file])
    if is_behind_a_link(workspace, skill_file) or _is_a_folder(workspace / skill_file):
        raise ConfigError(f"The task has a folder or a link in the way of {skill_file}. Name another skill_file.")
    if not skill.text:
        return changes
    for name in found - {skill_file}:
        if only_leads_to(workspace, name, skill_file):
            del changes[name]
    for path, content in skill.files.items():
        name = (Path(skill_file).parent / checked_path(path, "A skill's file")).as_posix()
        if name in found or not (is_behind_a_link(workspace, name) or os.path.lexists(workspace / name)):
            changes[name] = _File(content, stat.S_IFREG | (0o755 if content.startswith(b"#!") else 0o644))
        elif is_behind_a_link(workspace, name) or (_read(workspace / name) or _File(b"")).content != content:
            # The task may be about that very file, and the skill's version may be its solution.
            message = f"A task has a {name} of its own, which the agent gets in the place of the skill's."
            warnings.warn(message, ReflexionWarning, stacklevel=1)
    return changes | {skill_file: _File(f"{skill.text}\n".encode(errors="backslashreplace"))}


def _read(path: Path) -> _File | None:
    if path.is_symlink():
        return _File(os.fsencode(os.readlink(path)), stat.S_IFLNK)
    return _File(path.read_bytes(), path.stat().st_mode) if path.is_file() else None


def _is_a_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _apply(workspace: Path, files: Mapping[str, _File | None]) -> None:
    """Writes and removes the files. No link is followed, since a program may have pointed one at any file."""
    for name, file in files.items():
        path = workspace / name
        if not _open_the_way(workspace, name, make=file is not None):
            continue
        if _is_a_folder(path):
            remove_tree(path)
        path.unlink(missing_ok=True)
        if file is not None and stat.S_ISLNK(file.mode):
            path.symlink_to(os.fsdecode(file.content))
        elif file is not None:
            path.write_bytes(file.content)
            path.chmod(stat.S_IMODE(file.mode))


def _open_the_way(workspace: Path, name: str, *, make: bool) -> bool:
    """Returns whether real folders lead to the path, and takes back our rights to them. It can `make` missing ones."""
    for parent in reversed(Path(name).parents):
        folder = workspace / parent
        if make and not os.path.lexists(folder):
            folder.mkdir()
        if folder != workspace and not _is_a_folder(folder):
            return False
        folder.chmod(folder.stat().st_mode | stat.S_IRWXU)
    return True
