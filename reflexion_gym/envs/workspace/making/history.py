"""The commits of a repository, and which of them could become a task."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from reflexion_gym.envs.workspace.kinds_of_files import belongs_to_the_tests, holds_tests, is_code
from reflexion_gym.plumbing.processes import git

_COMMITS_PER_READ = 200
_PLAIN_DIFFS = ("--no-renames", "--no-ext-diff", "--no-textconv", "--no-color")


class Commit(NamedTuple):
    """A commit with one parent, or with none. `lines` has the number of changed lines for each file."""

    id: str
    parent: str
    message: str
    lines: dict[str, int]

    @property
    def code(self) -> list[str]:
        return list(filter(is_code, self.lines))

    def why_unfit(self, most_lines: int) -> str:
        """Returns why it cannot be a task, as far as that shows without running anything, or else ""."""
        if not self.parent:
            return "It has no parent."
        if not self.code or not any(map(holds_tests, self.lines)):
            return "It does not change both code and tests."
        if sum(self.lines[name] for name in self.code) > most_lines:
            return f"It changes more than {most_lines} lines of code."
        return ""


def commits_of(repository: Path, head: str) -> Iterator[Commit]:
    """Yields the commits that lead to `head`, the latest first and none before its children. Merges are left out."""
    ids = git.output_of(repository, "rev-list", "--no-merges", "--date-order", head, "--").split()
    options = ("--no-walk=unsorted", "--no-show-signature", "--encoding=UTF-8", "--numstat", "-z", *_PLAIN_DIFFS)
    for first in range(0, len(ids), _COMMITS_PER_READ):
        part = ids[first : first + _COMMITS_PER_READ]
        fields = git.output_of(repository, "log", *options, "--format=%x00%x00%H %P%x00%B", *part, "--")
        yield from _parsed(fields.split("\0"), set(part))


def hidden_files_of(repository: Path, commit: Commit) -> list[str]:
    """Returns the tests, with their helpers and data, that the commit adds or changes."""
    kept = set(git.names_at(repository, commit.id))
    return [name for name in commit.lines if belongs_to_the_tests(name) and name in kept]


def diff_of(repository: Path, commit: Commit, names: list[str]) -> str:
    pair = commit.parent, commit.id
    text = git.output_of(repository, "diff-tree", "-p", *_PLAIN_DIFFS, *pair, "--", *names, GIT_LITERAL_PATHSPECS="1")
    return _readable(text)


def _parsed(fields: list[str], ids: set[str]) -> Iterator[Commit]:
    commits: list[Commit] = []
    remaining = iter(fields)
    for field in remaining:
        commit_id, _, parent = field.strip().partition(" ")
        if commit_id in ids:
            commits.append(Commit(commit_id, parent, _readable(next(remaining, "")), {}))
        elif field.strip():
            added, removed, name = field.lstrip("\n").split("\t", 2)
            commits[-1].lines[name] = int(added) + int(removed) if added.isdecimal() else 0
    yield from commits


def _readable(text: str) -> str:
    return text.encode(errors="surrogateescape").decode(errors="replace")
