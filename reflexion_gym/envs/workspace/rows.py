"""Reading workspace tasks from rows."""

from __future__ import annotations

import os
import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from reflexion_gym.core.errors import ConfigError, DataError, unknown_name
from reflexion_gym.envs.workspace.task import WorkspaceTask, is_by_product
from reflexion_gym.envs.workspace.trees import is_within, tree_of
from reflexion_gym.plumbing.files.columns import Row, RowIds
from reflexion_gym.plumbing.files.fields import structured
from reflexion_gym.plumbing.processes import git
from reflexion_gym.plumbing.processes.visibility import keep_private

NEEDED = (("instruction", "problem_statement"), ("source", "base_commit"))
USUAL_CHECK = "{python} -m pytest -q {tests}"
_LISTS_OF_TESTS = ("FAIL_TO_PASS", "PASS_TO_PASS", "must_pass")
_NAMES_IN_SWE_BENCH = {"id": "instance_id", "instruction": "problem_statement", "commit": "base_commit"}


class Defaults(NamedTuple):
    """What the user has given for the tasks that have no such column."""

    check: str | None = None
    setup: str | None = None
    source: Path | None = None

    @classmethod
    def of(cls, check: str | None, setup: str | None, source: str | os.PathLike[str] | None) -> Defaults:
        for name, command, example in (("check", check, "pytest -q"), ("setup", setup, "pip install -e .")):
            if command is not None and not (isinstance(command, str) and command.strip()):
                raise ConfigError(f'{name} must be a command line, such as "{example}", not {command!r:.60}.')
        if source is not None and not (isinstance(source, str | os.PathLike) and Path(source).expanduser().is_dir()):
            raise ConfigError(f"{str(source)!r:.200} is no folder. Give a clone of the repository.")
        return cls(check, setup, None if source is None else Path(source).expanduser().resolve())


def tasks_of_rows(rows: Iterable[Row], folder: Path, split: str, defaults: Defaults) -> dict[str, WorkspaceTask]:
    """Returns the tasks of that split. Paths in a row are relative to the folder."""
    row_ids = RowIds()
    by_id = {row_ids(row): row for row in map(with_our_names, rows)}
    tasks = {task_id: task_of(row, folder, defaults) for task_id, row in by_id.items()}  # All are made private.
    if split == "auto":
        return tasks
    splits = {task_id: row.text("split").strip().lower() for task_id, row in by_id.items()}
    if split.lower() not in splits.values():
        raise unknown_name("split", split, dict.fromkeys(splits.values()))
    return {task_id: task for task_id, task in tasks.items() if splits[task_id] == split.lower()}


def with_our_names(row: Row) -> Row:
    """Returns a row in the form of SWE-bench with our names for its columns too. Any other stays as it is."""
    ours = {name: row[theirs] for name, theirs in _NAMES_IN_SWE_BENCH.items() if theirs in row and name not in row}
    return Row.at(row.place, {**row, **ours}) if ours else row


def task_of(row: Row, folder: Path, defaults: Defaults) -> WorkspaceTask:
    source = _source_of(row, folder, defaults.source)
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
    patch, test_patch = (row.text(name) if _optional(row, name) else None for name in ("patch", "test_patch"))
    if (patch or test_patch) and not commit:
        raise DataError(f"{row.place}: a patch needs the commit that it applies to. Add the column commit.")
    check = _command(row, "check") or defaults.check or (USUAL_CHECK if test_patch else row.text("check"))
    if "{tests}" in check and not (hidden or hidden_beside or test_patch):
        raise DataError(f"{row.place}: the check has {{tests}}, but there are no hidden files. Add the column hidden.")
    return WorkspaceTask(
        instruction=row.text("instruction").strip(),
        source=source,
        commit=commit,
        check=check,
        setup=_command(row, "setup") or defaults.setup,
        visible_check=_command(row, "visible_check"),
        hidden=tuple(hidden),
        hidden_beside=hidden_beside,
        editable=tuple(_listed(row, "editable")),
        reference=answer,
        reference_commit=reference_commit,
        patch=patch,
        test_patch=test_patch,
        listed_tests=tuple(test for column in _LISTS_OF_TESTS for test in _test_ids(row, column)),
    )


def _source_of(row: Row, folder: Path, clones: Path | None) -> Path:
    """Returns the row's source, or else the given clone, or the one in that folder that is named like its `repo`."""
    if _optional(row, "source") or (clones is None and "base_commit" not in row):
        return _beside(folder, row.text("source").strip())
    repository = _optional(row, "repo") or ""
    if clones is None:
        raise DataError(
            f"{row.place} is in the form of SWE-bench, and needs a clone of {repository or 'its repository'!r:.80} as "
            "its source. Clone it, and give the clone as source= (--env-arg source=FOLDER). The commit is then "
            f"base_commit, the hidden files are those of test_patch, and the check is {USUAL_CHECK!r} unless you give "
            "check=. If the tests need packages, give setup= too."
        )
    names = [repository, repository.replace("/", "__"), posixpath.basename(repository)]
    within = (clones / name for name in names if name and _is_inner(name) and not (clones / ".git").exists())
    return next(filter(Path.is_dir, within), clones)


def _test_ids(row: Row, column: str) -> list[str]:
    cell = _structured(row, column)
    if not isinstance(cell, list | tuple) and not _optional(row, column):
        return []
    if not isinstance(cell, list | tuple) or not all(isinstance(each, str) for each in cell):
        raise DataError(f"{row.place}: {column} must list the ids of tests. Write it as JSON.")
    return list(cell)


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
