"""Which of an agent's changes reach the check. A change that could switch the tests off does not."""

from __future__ import annotations

import fnmatch
import re
import sys

from reflexion_gym.envs.workspace.task import TaskFiles, WorkspaceTask
from reflexion_gym.envs.workspace.trees import Tree, folders_of, is_within, overlaid

_TESTS = "tests test __tests__ test_*.py *_test.py tests.py *_test.go *.test.* *.spec.*"
_SETTINGS_OF_TEST_RUNNERS = (
    "conftest.py pytest.ini .pytest.ini pytest.toml .pytest.toml tox.ini noxfile.py setup.cfg pyproject.toml "
    "*.pth *.pyc *.dist-info *.egg-info Makefile GNUmakefile makefile Cargo.toml build.rs .cargo rust-toolchain* "
    "package.json .npmrc node_modules jest.config.* vitest.config.* .mocharc*"
)
_PROTECTED_NAME = re.compile("|".join(map(fnmatch.translate, f"{_TESTS} {_SETTINGS_OF_TEST_RUNNERS}".split())))
# Python looks in the workspace first, so a new module of such a name would run in the place of the real one.
_MODULES_OF_TEST_RUNNERS = frozenset(
    {
        *sys.stdlib_module_names,
        *["sitecustomize", "usercustomize", "pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py"],
    }
)
_FIRST_WORDS = re.compile(r"(?:^|[;&|]\s*)(?:(?:\{python\}|python[\d.]*|bash|sh|node)\s+)?([\w./-]+)")


def to_be_checked(task: WorkspaceTask, files: TaskFiles, work: Tree) -> dict[str, str]:
    """Returns the agent's work, with each protected file as it was at the start."""
    is_protected = _Protection(task, files.start)
    kept = {name: place for name, place in files.start.items() if is_protected(name)}
    return overlaid({name: place for name, place in work.items() if not is_protected(name)}, kept)


def unchecked(task: WorkspaceTask, files: TaskFiles, changed: list[str]) -> list[str]:
    """Returns those of the changed files that do not reach the check."""
    return list(filter(_Protection(task, files.start), changed))


class _Protection:
    def __init__(self, task: WorkspaceTask, start: Tree) -> None:
        self._editable = task.editable
        commands = filter(None, [task.check, task.visible_check])
        scripts = {word.removeprefix("./") for command in commands for word in _FIRST_WORDS.findall(command)}
        self._scripts = scripts & start.keys()
        self._first_parts = {name.partition("/")[0] for name in start}

    def __call__(self, name: str) -> bool:
        if name.startswith(".git/"):
            return True
        if self._editable:
            paths = [name, *folders_of(name)]
            return not any(is_within(name, each) or fnmatch.filter(paths, each) for each in self._editable)
        parts = name.split("/")
        shadows_module = parts[0] not in self._first_parts and parts[0].partition(".")[0] in _MODULES_OF_TEST_RUNNERS
        shadows_module = shadows_module and (len(parts) > 1 or name.endswith((".py", ".so")) or "." not in name)
        return shadows_module or name in self._scripts or any(map(_PROTECTED_NAME.match, parts))
