"""A workspace task, and its files."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from reflexion_gym.envs.workspace import git
from reflexion_gym.envs.workspace.trees import Tree, digest_of, overlaid, tree_of
from reflexion_gym.plumbing.processes.scratch import ScratchFolder
from reflexion_gym.plumbing.processes.visibility import never_copied_within

# Files that tools write beside a user's own. They are never copied, diffed or checked, as they may hold an answer.
_BY_PRODUCTS = frozenset(
    [".git", ".hg", ".svn", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".DS_Store"]
)
_MARKS_OF_BY_PRODUCTS = ("CACHEDIR.TAG", "pyvenv.cfg", "run.json", "learn.json")
_NOT_COPIED = _BY_PRODUCTS | {".env", ".env.local", ".envrc", ".netrc", ".pypirc"}  # The latter hold keys.


class TaskFiles(NamedTuple):
    """A task's files. `solved` is `start` with the reference answer, if there is one."""

    start: Tree
    hidden: Tree
    solved: Tree | None
    exports: tuple[ScratchFolder, ...] = ()  # They must last as long as the trees that point into them.

    def __deepcopy__(self, memo: object) -> TaskFiles:
        return self


@dataclass(frozen=True, kw_only=True)
class WorkspaceTask:
    """One task.

    Args:
        instruction: What the agent is asked to do.
        source: The folder or repository that the agent gets a copy of.
        check: The command that grades the work.
        commit: The commit to copy, if `source` is a repository.
        visible_check: A check that the agent can run too, and whose output it may see.
        hidden: Paths that only the check gets. They lie in `source` or in `reference_commit`.
        hidden_beside: Hidden files from outside `source`. It maps each path in the workspace to the real file.
        left_out: Paths in `source` that neither the agent nor the check gets.
        editable: If given, only changes to these paths are checked.
        reference: The files of a right answer. It maps each path in the workspace to the real file.
        reference_commit: A right answer as a commit.
    """

    instruction: str
    source: Path
    check: str
    commit: str | None = None
    visible_check: str | None = None
    hidden: tuple[str, ...] = ()
    hidden_beside: Mapping[str, str] = field(default_factory=dict)
    left_out: tuple[str, ...] = ()
    editable: tuple[str, ...] = ()
    reference: Mapping[str, str] | None = None
    reference_commit: str | None = None

    @property
    def has_hidden_files(self) -> bool:
        return bool(self.hidden or self.hidden_beside)

    @functools.cached_property
    def content(self) -> list[object]:
        """Everything that defines the task, apart from where its files are. The task's fingerprint hashes it."""
        source = self.commit or digest_of(self._whole(self.source))
        commands = [self.check, self.visible_check, self.editable]
        return [self.instruction, source, commands, self.hidden, digest_of(self.hidden_beside), self.reference_commit]

    def files(self) -> TaskFiles:
        if self.commit is None:
            whole = self._whole(self.source)
            hidden = self._hidden_in(whole)
            return self._files({name: place for name, place in whole.items() if name not in hidden}, hidden, None)
        exports = tuple(ScratchFolder() for _ in range(3))
        start, fixed, withheld = (each.path for each in exports)
        git.export(self.source, self.commit, start)
        if self.reference_commit:
            git.export(self.source, self.reference_commit, fixed)
        solved = tree_of(fixed) if self.reference_commit else None
        hidden = self._hidden_in(solved or {})
        # The older version of a test that the fix changed is part of the task. One that it did not change is hidden.
        for name, place in self._hidden_in(tree_of(start)).items():
            if os.path.isfile(place) and (
                name not in hidden or digest_of({"": place}) == digest_of({"": hidden[name]})
            ):
                moved = withheld / str(len(os.listdir(withheld)))
                os.rename(place, moved)
                hidden |= {} if solved else {name: str(moved)}
        git.start_history(start)
        return self._files(tree_of(start), hidden, solved)._replace(exports=exports)

    def _files(self, start: Tree, hidden: Tree, solved: Tree | None) -> TaskFiles:
        if self.reference is not None:
            solved = overlaid(start, self.reference)
        return TaskFiles(start, overlaid(hidden, self.hidden_beside), solved)

    def _whole(self, folder: Path) -> dict[str, str]:
        paths = {*self.left_out, *never_copied_within(folder)}

        def leave_out(name: str) -> bool:
            return name in paths or name.rpartition("/")[2] in _NOT_COPIED

        return without_marked_folders(tree_of(folder, leave_out))

    def _hidden_in(self, tree: Tree) -> dict[str, str]:
        folders = tuple(f"{path}/" for path in self.hidden)
        return {name: place for name, place in tree.items() if name in self.hidden or name.startswith(folders)}


def is_by_product(name: str) -> bool:
    return name.rpartition("/")[2] in _BY_PRODUCTS


def without_marked_folders(tree: Tree) -> dict[str, str]:
    """Returns the tree without virtual environments, caches such as cargo's `target`, and our own run folders."""
    marks = (name.rpartition("/") for name in tree if name.endswith(_MARKS_OF_BY_PRODUCTS))
    folders = tuple(f"{folder}/" for folder, _, mark in marks if folder and _is_a_mark(tree, folder, mark))
    return {name: place for name, place in tree.items() if not name.startswith(folders)}


def _is_a_mark(tree: Tree, folder: str, name: str) -> bool:
    if name in ("run.json", "learn.json"):  # Other tools use these names too.
        return any(each.startswith(f"{folder}/") and each.endswith("/trials.jsonl") for each in tree)
    return name in _MARKS_OF_BY_PRODUCTS
