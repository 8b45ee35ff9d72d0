"""Reading workspace tasks from rows."""

from __future__ import annotations

import os
import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from reflexion_gym.core.errors import DataError, unknown_name
from reflexion_gym.envs.workspace import git
from reflexion_gym.envs.workspace.task import WorkspaceTask, is_by_product
from reflexion_gym.envs.workspace.trees import is_within, tree_of
from reflexion_gym.plumbing.files.columns import Row, RowIds
from reflexion_gym.plumbing.files.fields import structured
from reflexion_gym.plumbing.processes.visibility import keep_private

NEEDED = (("instruction",), ("source",))


def tasks_of_rows(rows: Iterable[Row], folder: Path, split: str, check: str | None) -> dict[str, WorkspaceTask]:
    """Returns the tasks of that split. Paths in a row are relative to the folder."""
    row_ids = RowIds()
    by_id = {row_ids(row): row for row in rows}
    tasks = {task_id: _task_of(row, folder, check) for task_id, row in by_id.items()}  # All are made private.
    if split == "auto":
        return tasks
    splits = {task_id: row.text("split").strip().lower() for task_id, row in by_id.items()}
    if split.lower() not in splits.values():
        raise unknown_name("split", split, dict.fromkeys(splits.values()))
    return {task_id: task for task_id, task in tasks.items() if splits[task_id] == split.lower()}


def _task_of(row: Row, folder: Path, usual_check: str | None) -> WorkspaceTask:
    source = _beside(folder, row.text("source").strip())
    if not source.is_dir():
        raise DataError(f"{row.place}: the source {source} is no folder. Correct it, or clone the repository there.")
    keep_private(source, may_be_copied=True)
    commit, reference = _commit_in(row, source, _optional(row, "commit")), _optional(row, "reference")
    answer = None
    if reference and (not commit or _beside(folder, reference).is_dir()):
        answer, reference = _files_in(row, "reference", _beside(folder, reference)), None
    reference_commit = _commit_in(row, source, reference)
    hidden, hidden_beside = [], {}
    for path in _listed(row, "hidden"):
        if _is_in_the_source(path, source, reference_commit or commit):
            hidden.append(path)
        elif _beside(folder, path).is_file():
            keep_private(_beside(folder, path))
            hidden_beside[path if _is_inner(path) else posixpath.basename(path)] = str(_beside(folder, path))
        else:
            hidden_beside |= _files_in(row, "hidden", _beside(folder, path))
    return WorkspaceTask(
        instruction=row.text("instruction").strip(),
        source=source,
        commit=commit,
        check=_command(row, "check") or usual_check or row.text("check"),
        visible_check=_command(row, "visible_check"),
        hidden=tuple(hidden),
        hidden_beside=hidden_beside,
        editable=tuple(_listed(row, "editable")),
        reference=answer,
        reference_commit=reference_commit,
    )


def _beside(folder: Path, path: str) -> Path:
    return (folder / os.path.expanduser(path)).resolve()


def _is_inner(path: str) -> bool:
    return not posixpath.isabs(path) and ".." not in path.split("/") and not path.startswith("~")


def _is_in_the_source(path: str, source: Path, commit: str | None) -> bool:
    if not _is_inner(path):
        return False
    if commit is None:
        return os.path.lexists(source / path)
    return any(is_within(name, path) for name in git.names_at(source, commit))


def _files_in(row: Row, column: str, folder: Path) -> dict[str, str]:
    if not folder.is_dir():
        raise DataError(f"{row.place}: {column} names {folder}, which was not found. Correct it.")
    keep_private(folder)
    return tree_of(folder, is_by_product)


def _commit_in(row: Row, source: Path, name: str | None) -> str | None:
    try:
        return git.commit_id(source, name) if name else None
    except DataError as error:
        raise DataError(f"{row.place}: {error}") from None


def _optional(row: Row, column: str) -> str | None:
    cell = row.get(column)
    is_empty = cell is None or cell != cell or not str(cell).strip()
    return None if is_empty else row.text(column).strip()


def _command(row: Row, column: str) -> str | None:
    words = _structured(row, column)
    return shlex.join(map(str, words)) if isinstance(words, list | tuple) else _optional(row, column)


def _listed(row: Row, column: str) -> Iterator[str]:
    """Yields the paths of a cell: a list, or text in which commas, semicolons or line breaks part them."""
    cell = _structured(row, column)
    paths = cell if isinstance(cell, list | tuple) else re.split(r"[,;\n]", _optional(row, column) or "")
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise DataError(f"{row.place}: {column} must list paths, and has {path!r:.60}. Correct it.")
        if written := os.fspath(path).strip():
            yield posixpath.normpath(written.replace("\\", "/"))


def _structured(row: Row, column: str) -> object:
    try:
        return structured(row.get(column))
    except (ValueError, SyntaxError):
        raise DataError(f"{row.place}: {column} begins as a list, and is none. Write it as JSON.") from None
