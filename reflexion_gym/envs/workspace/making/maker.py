"""`TaskMaker`: tries one candidate after another, and keeps those that make sound tasks."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from reflexion_gym.core.errors import DataError
from reflexion_gym.core.naming import text_hash
from reflexion_gym.envs.workspace.checking import CANNOT_START
from reflexion_gym.envs.workspace.grading import Grader
from reflexion_gym.envs.workspace.kinds_of_files import belongs_to_the_tests
from reflexion_gym.envs.workspace.making import instructions
from reflexion_gym.envs.workspace.making.history import Commit, commits_of, diff_of, hidden_files_of
from reflexion_gym.envs.workspace.making.instructions import Change
from reflexion_gym.envs.workspace.making.progress_file import Decision, ProgressFile
from reflexion_gym.envs.workspace.rows import NEEDED, Defaults, task_of, with_our_names
from reflexion_gym.envs.workspace.setting_up import SETUP_FAILED
from reflexion_gym.models.model import Model
from reflexion_gym.plumbing.files.columns import Row, RowIds
from reflexion_gym.plumbing.files.rows import read_rows
from reflexion_gym.plumbing.processes import git
from reflexion_gym.plumbing.processes.side_by_side import side_by_side

_ID_LENGTH = 10
_MOST_READ_AHEAD = 200  # Most commits are dropped unseen, and the workers need the few others.
_OF_THE_MACHINE = (SETUP_FAILED, CANNOT_START)  # These may pass, so a resume tries such a candidate again.
_MOST_FAILURES_AT_THE_START = 5
_TEST_SHARE, _VALIDATION_SHARE = 0.4, 0.2


class Source(NamedTuple):
    """Where tasks come from: the history of `repository` up to `head`, or else the `rows` of a file."""

    repository: Path
    head: str
    rows: Path | None
    most_lines: int


class _Candidate(NamedTuple):
    """A decision that is still open if it has a row, with the commit that it comes from."""

    decision: Decision
    commit: Commit | None = None


class TaskMaker:
    """Makes tasks whose paths are relative to `folder`. With a `model`, that writes their instructions."""

    def __init__(self, source: Source, defaults: Defaults, grader: Grader, model: Model | None, folder: Path) -> None:
        self._source, self._defaults, self._grader, self._model, self._folder = source, defaults, grader, model, folder
        if not source.rows and not any((source.repository / name).exists() for name in (".git", "HEAD")):
            raise DataError(f"{source.repository} is no git repository. Give the top folder of a clone.")
        self._head = "" if source.rows else git.commit_id(source.repository, source.head)

    @property
    def settings(self) -> object:
        """All that a decision depends on."""
        return self._defaults, self._grader.shell, self._grader.task_checks, self._folder

    def decisions(self, progress: ProgressFile, limit: int, workers: int) -> Generator[Decision]:
        """Yields a decision on each candidate, the latest first, until there are `limit` tasks."""

        def examined(candidate: _Candidate) -> _Candidate:
            return candidate._replace(decision=self._examined(candidate.decision, progress))

        instructions_so_far: set[str] = set()
        failures = 0
        candidates = self._of_rows(self._source.rows) if self._source.rows else self._of_history()
        with contextlib.closing(side_by_side(examined, candidates, workers, ahead=_MOST_READ_AHEAD)) as results:
            for decision, commit in results:
                failures += decision.reason.startswith(_OF_THE_MACHINE)
                if failures >= _MOST_FAILURES_AT_THE_START and not instructions_so_far:
                    raise DataError(f"None of the first {failures} candidates could be tried. {decision.reason}")
                if decision.row and commit:
                    decision = self._worded(decision, commit, progress)
                if decision.row and decision.row["instruction"] in instructions_so_far:
                    decision = Decision(decision.id, reason="A later task has the same instruction.")
                instructions_so_far |= {decision.row["instruction"]} if decision.row else set()
                yield decision
                if len(instructions_so_far) == limit:
                    return

    def _of_history(self) -> Iterator[_Candidate]:
        repository = self._source.repository
        for commit in commits_of(repository, self._head):
            name = commit.id[:_ID_LENGTH]
            if reason := commit.why_unfit(self._source.most_lines):
                yield _Candidate(Decision(name, reason=reason, was_tried=False))
                continue
            message = instructions.from_the_message(self._change(commit))
            if not self._model and not instructions.says_enough(message):
                yield _Candidate(
                    Decision(name, reason="Its message says too little to do without --model.", was_tried=False)
                )
                continue
            row = {"id": name, "instruction": message or name, "source": os.path.relpath(repository, self._folder)}
            row |= {"commit": commit.parent, "reference": commit.id}
            yield _Candidate(Decision(name, self._completed(row, hidden=hidden_files_of(repository, commit))), commit)

    def _of_rows(self, path: Path) -> Iterator[_Candidate]:
        row_ids = RowIds()
        rows = {row_ids(row): row for row in map(with_our_names, read_rows(path, NEEDED))}
        in_order_of_time = sorted(rows.items(), key=lambda each: str(each[1].get("created_at") or ""))
        for name, row in reversed(in_order_of_time):
            try:
                task = task_of(row, path.parent, self._defaults)
                if not (task.patch and task.test_patch):
                    raise DataError(f"{row.place} needs the columns patch and test_patch.")
            except DataError as error:
                yield _Candidate(Decision(name, reason=f"Its row cannot be used. {error}"))
                continue
            ours = {"id": name, "instruction": task.instruction, "source": os.path.relpath(task.source, self._folder)}
            patches = {"patch": task.patch, "test_patch": task.test_patch, "must_pass": list(task.listed_tests)}
            yield _Candidate(Decision(name, self._completed(ours, commit=task.commit, **patches)))

    def _completed(self, row: dict[str, str], **more: object) -> dict[str, Any]:
        commands = {"setup": self._defaults.setup, "check": self._defaults.check}
        return {name: cell for name, cell in {**row, **more, **commands}.items() if cell}

    def _examined(self, open_decision: Decision, progress: ProgressFile) -> Decision:
        name, row = open_decision.id, open_decision.row
        if row is None:
            return open_decision
        known = progress.decisions.get(name)
        if known and known.row == row and not known.reason.startswith(_OF_THE_MACHINE):
            fault = known.reason
        else:
            try:
                fault = self._grader.fault_of(task_of(Row.at(name, row), self._folder, self._defaults))
            except DataError as error:
                fault = f"Its files cannot be put together. {error}"
            progress.add(Decision(name, row, fault))
        return Decision(name, None if fault else row, fault)

    def _worded(self, decision: Decision, commit: Commit, progress: ProgressFile) -> Decision:
        change = self._change(commit)
        text = instructions.from_the_message(change)
        if self._model:
            asked = text_hash(repr([commit.id, self._model.identity]))
            if asked not in progress.wordings:
                progress.add_wording(asked, instructions.reworded(change, self._model))
            text = progress.wordings[asked]
        if not text:
            return Decision(decision.id, reason="The model wrote no instruction that keeps the fix back.")
        return Decision(decision.id, {**(decision.row or {}), "instruction": instructions.with_new_names(text, change)})

    def _change(self, commit: Commit) -> Change:
        repository = self._source.repository
        tests = [name for name in commit.lines if belongs_to_the_tests(name)]
        return Change(commit.message, diff_of(repository, commit, commit.code), diff_of(repository, commit, tests))


def with_splits(latest_first: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Returns the rows in the order of time. The latest are for the test, so nothing is learnt from the future."""
    count = len(latest_first)
    tested = max(1, round(count * _TEST_SHARE))
    validated = max(1, round(count * _VALIDATION_SHARE)) if count > 2 else 0
    splits = ["test"] * tested + ["validation"] * validated + ["train"] * count
    return [row | {"split": split} for row, split in zip(latest_first, splits, strict=False)][::-1]
