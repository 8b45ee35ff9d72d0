"""A workspace task, and its files."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from reflexion_gym.envs.workspace.layout import Layout, layout_of
from reflexion_gym.envs.workspace.skipped_tests import switched_on
from reflexion_gym.envs.workspace.trees import (
    Tree,
    changed_names,
    content_of,
    digest_of,
    overlaid,
    state_of,
    tree_of,
    write_tree,
)
from reflexion_gym.plumbing.processes import git
from reflexion_gym.plumbing.processes.scratch import ScratchFolder
from reflexion_gym.plumbing.processes.visibility import never_copied_within

# Files that tools write beside a user's own. They are never copied, diffed or checked, as they may hold an answer.
_BY_PRODUCTS = frozenset(
    [".git", ".hg", ".svn", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".DS_Store"]
)
_MARKS_OF_BY_PRODUCTS = ("CACHEDIR.TAG", "pyvenv.cfg", "run.json", "learn.json")
_NOT_COPIED = _BY_PRODUCTS | {".env", ".env.local", ".envrc", ".netrc", ".pypirc"}  # The latter hold keys.


@dataclass(frozen=True, eq=False)
class TaskFiles:
    """A task's files, in scratch folders that last as long as this object.

    Args:
        start: What the agent gets, with a git history of one commit.
        hidden: What only the check gets.
        state: Changes whenever the files at the source do.
        solve: Returns `solved`, which costs time and is seldom needed.
        scratch: The folder that the trees point into.
    """

    start: Tree
    hidden: Tree
    state: str
    solve: Callable[[], Tree | None]
    scratch: ScratchFolder

    @functools.cached_property
    def solved(self) -> Tree | None:
        """The files with the reference answer, if there is one."""
        return self.solve()

    @functools.cached_property
    def visible(self) -> Tree:
        """The files that the agent's work is compared with."""
        return without_by_products(self.start)

    @functools.cached_property
    def layout(self) -> Layout:
        return layout_of(self.visible)

    @functools.cached_property
    def changed_by_the_reference(self) -> list[str]:
        changed = changed_names(self.visible, without_by_products(self.solved or self.start))
        return [name for name in changed if name not in self.hidden]


@dataclass(frozen=True, kw_only=True)
class WorkspaceTask:
    """One task.

    Args:
        instruction: What the agent is asked to do.
        source: The folder or repository that the agent gets a copy of.
        check: The command that grades the work.
        setup: The command that installs the project's dependencies.
        commit: The commit to copy, if `source` is a repository.
        visible_check: A check that the agent can run too, and whose output it may see.
        hidden: Paths that only the check gets. They lie in `source` or in `reference_commit`.
        hidden_beside: Hidden files from outside `source`. It maps each path in the workspace to the real file.
        left_out: Paths in `source` that neither the agent nor the check gets.
        editable: If given, only changes to these paths are checked.
        reference: The files of a right answer. It maps each path in the workspace to the real file.
        reference_commit: A right answer as a commit.
        patch: A right answer as a diff against `commit`.
        test_patch: The hidden tests as a diff against `commit`.
        listed_tests: The ids of the tests that decide, if the check has others that even a right answer fails.
        has_skipped_tests: Whether the hidden tests are marked as skipped, and must be switched on.
    """

    instruction: str
    source: Path
    check: str
    setup: str | None = None
    commit: str | None = None
    visible_check: str | None = None
    hidden: tuple[str, ...] = ()
    hidden_beside: Mapping[str, str] = field(default_factory=dict)
    left_out: tuple[str, ...] = ()
    editable: tuple[str, ...] = ()
    reference: Mapping[str, str] | None = None
    reference_commit: str | None = None
    patch: str | None = None
    test_patch: str | None = None
    listed_tests: tuple[str, ...] = ()
    has_skipped_tests: bool = False

    @property
    def name(self) -> str:
        """What a copy of the source is called. Build tools such as CMake may take the project's name from it."""
        return self.source.name.removesuffix(".git").replace(":", "-") or "project"

    @property
    def checks(self) -> list[str]:
        return list(filter(None, [self.check, self.visible_check]))

    @property
    def has_hidden_files(self) -> bool:
        return bool(self.hidden or self.hidden_beside or self.test_patch)

    @property
    def has_reference(self) -> bool:
        return self.reference is not None or bool(self.reference_commit or self.patch)

    @functools.cached_property
    def content(self) -> list[object]:
        """Everything that defines the task, apart from where its files are. The task's fingerprint hashes it."""
        source = self.commit or digest_of(self._whole(self.source))
        commands = [self.check, self.visible_check, self.editable]
        content = [
            self.instruction,
            source,
            commands,
            self.hidden,
            digest_of(self.hidden_beside),
            self.reference_commit,
        ]
        rare = [self.setup, self.patch, self.test_patch, self.listed_tests]
        return [*content, *(rare if any(rare) else ())]  # Stored runs know a task without those by this fingerprint.

    def files(self, earlier: TaskFiles | None = None) -> TaskFiles:
        """Returns the task's files. Its `earlier` ones are used again if the source has not changed since."""
        whole = {} if self.commit else self._whole(self.source)
        state = " ".join(map(state_of, [whole, self.hidden_beside, self.reference or {}]))
        if earlier and earlier.state == state:
            return earlier
        scratch = ScratchFolder()
        if self.commit:
            hidden = self._export(self.commit, scratch.path)
        else:
            hidden = self._hidden_in(whole)
            write_tree({name: place for name, place in whole.items() if name not in hidden}, scratch.path / "start")
        if self.has_skipped_tests:
            hidden = _with_all_tests_on(hidden, scratch.path / "switched-on")
        if git.is_installed():
            git.start_history(scratch.path / "start")
        start = tree_of(scratch.path / "start")
        solve = functools.partial(self._solved, start, scratch.path / "solved")
        return TaskFiles(start, overlaid(hidden, self.hidden_beside), state, solve, scratch)

    def _export(self, commit: str, scratch: Path) -> dict[str, str]:
        """Writes what the agent gets of the commit into `start` in the scratch folder, and returns the hidden files."""
        start, later, withheld = (scratch / name for name in ("start", "later", "withheld"))
        for folder in (start, later, withheld):
            folder.mkdir()
        git.export(self.source, commit, start)
        before, hidden = tree_of(start), {}
        if self.test_patch:
            write_tree(before, later)
            git.apply(self.test_patch, later)
            after = tree_of(later)
            hidden = {name: after[name] for name in changed_names(before, after) if name in after}
        elif self.reference_commit and self.hidden:
            names = list(filter(self._is_hidden, git.names_at(self.source, self.reference_commit)))
            git.export(self.source, self.reference_commit, later, names)
            hidden = tree_of(later)
        # The older version of a test that the fix changed is part of the task. One that it did not change is hidden.
        for name, place in self._hidden_in(before).items():
            if os.path.isfile(place) and (name not in hidden or content_of(place) == content_of(hidden[name])):
                moved = withheld / str(len(os.listdir(withheld)))
                os.rename(place, moved)
                hidden |= {} if self.reference_commit else {name: str(moved)}
        return hidden

    def _solved(self, start: Tree, folder: Path) -> Tree | None:
        if self.reference is not None:
            return overlaid(start, self.reference)
        if self.reference_commit:
            folder.mkdir(exist_ok=True)
            git.export(self.source, self.reference_commit, folder)
        elif self.patch:
            write_tree(without_by_products(start), folder)
            git.apply(self.patch, folder)
        return tree_of(folder) if self.has_reference else None

    def _whole(self, folder: Path) -> dict[str, str]:
        paths = {*self.left_out, *never_copied_within(folder)}

        def leave_out(name: str) -> bool:
            return name in paths or name.rpartition("/")[2] in _NOT_COPIED

        return without_marked_folders(tree_of(folder, leave_out))

    def _is_hidden(self, name: str) -> bool:
        return name in self.hidden or name.startswith(tuple(f"{path}/" for path in self.hidden))

    def _hidden_in(self, tree: Tree) -> dict[str, str]:
        return {name: place for name, place in tree.items() if self._is_hidden(name)}


def is_by_product(name: str) -> bool:
    return name.rpartition("/")[2] in _BY_PRODUCTS


def without_by_products(tree: Tree) -> Tree:
    return without_marked_folders({name: at for name, at in tree.items() if _BY_PRODUCTS.isdisjoint(name.split("/"))})


def without_marked_folders(tree: Tree) -> dict[str, str]:
    """Returns the tree without virtual environments, caches such as cargo's `target`, and our own run folders."""
    marks = (name.rpartition("/") for name in tree if name.endswith(_MARKS_OF_BY_PRODUCTS))
    folders = tuple(f"{folder}/" for folder, _, mark in marks if folder and _is_a_mark(tree, folder, mark))
    return {name: place for name, place in tree.items() if not name.startswith(folders)}


def _is_a_mark(tree: Tree, folder: str, name: str) -> bool:
    if name in ("run.json", "learn.json"):  # Other tools use these names too.
        return any(each.startswith(f"{folder}/") and each.endswith("/trials.jsonl") for each in tree)
    return name in _MARKS_OF_BY_PRODUCTS


def _with_all_tests_on(hidden: Tree, folder: Path) -> dict[str, str]:
    write_tree(hidden, folder)
    copies = tree_of(folder)
    for name, place in copies.items():
        if os.path.isfile(place) and not os.path.islink(place):
            Path(place).write_bytes(switched_on(name, content_of(place)))
    return copies
