"""Running a task's commands: those of the agent, and the check."""

from __future__ import annotations

import re
import shlex
import shutil
import sys
from dataclasses import dataclass

from reflexion_gym.core.errors import ServiceError
from reflexion_gym.envs.workspace.protection import to_be_checked
from reflexion_gym.envs.workspace.task import TaskFiles, WorkspaceTask
from reflexion_gym.envs.workspace.trees import Tree, overlaid, write_tree
from reflexion_gym.plumbing.processes.confinement import Confinement, Folders
from reflexion_gym.plumbing.processes.running import CommandResult, run
from reflexion_gym.plumbing.processes.scratch import scratch_folder
from reflexion_gym.plumbing.processes.visibility import search_path

NOT_FOUND = 127
_NOT_STARTED = (125, 126, NOT_FOUND)  # as a container's client and a shell report it
_SIGNS_OF_NO_START = re.compile(
    r"\A(?:\S*python[\d.]*: No module named \S+|bwrap: .*|error: rustup could not choose.*)$", re.MULTILINE | re.DOTALL
)
_PLAIN_PROGRAM = re.compile(r"[\w.+-]+(?= |$)")
_SHELL_WORDS = frozenset(
    [
        "cd",
        "export",
        "set",
        "source",
        ".",
        "exit",
        "exec",
        "test",
        "true",
        "false",
        "if",
        "for",
        "while",
        "echo",
        "env",
        "ulimit",
        "eval",
    ]
)
_SCRIPT = ".command"
_SHOWN_CHARACTERS = 500


@dataclass(frozen=True)
class Shell:
    """Runs each command line in a new, confined shell, and stops it after `seconds`."""

    confinement: Confinement
    seconds: float

    def run(self, command: str, folders: Folders) -> CommandResult:
        script = folders.home / _SCRIPT  # An argument could hold only 128 KB.
        script.unlink(missing_ok=True)
        script.write_text(command.replace("\0", ""), encoding="utf-8", errors="replace")
        has_bash = not self.confinement.launcher and shutil.which("bash", path=search_path())
        reading = f'eval "$(cat ~/{_SCRIPT})"'
        return run(
            ["bash" if has_bash else "sh", "-c", reading], self.confinement, folders, seconds=self.seconds, variables={}
        )

    def require_program_of(self, check: str) -> None:
        """Raises if the check's program is not on PATH, so that no tokens are spent on work that cannot be checked."""
        named = _PLAIN_PROGRAM.match(check)
        is_ours_to_find = not self.confinement.launcher
        if (
            named
            and is_ours_to_find
            and named[0] not in _SHELL_WORDS
            and not shutil.which(named[0], path=search_path())
        ):
            raise _cannot_start(check, f"{named[0]} is not on PATH")

    def check(self, task: WorkspaceTask, files: TaskFiles, work: Tree, *, visible: bool = False) -> CommandResult:
        """Returns how the task's check, or its visible one, ends on a fresh copy of the work."""
        command, hidden = (str(task.visible_check), {}) if visible else (task.check, files.hidden)
        ended = self._run_on(command, overlaid(to_be_checked(task, files, work), hidden))
        # The agent's code can print such signs too. Only the untouched task shows whether the fault is the task's.
        if _did_not_start(ended) and _did_not_start(untouched := self._run_on(command, overlaid(files.start, hidden))):
            raise _cannot_start(command, untouched.output.strip()[-_SHOWN_CHARACTERS:] or f"status {untouched.status}")
        return ended

    def _run_on(self, command: str, tree: Tree) -> CommandResult:
        python = "python3" if self.confinement.launcher else shlex.quote(sys.executable)
        with scratch_folder() as copy, scratch_folder() as home:
            write_tree(tree, copy)
            return self.run(command.replace("{python}", python), Folders(copy, home))


def _did_not_start(ended: CommandResult) -> bool:
    return ended.status in _NOT_STARTED or bool(ended.status and _SIGNS_OF_NO_START.match(ended.output))


def _cannot_start(check: str, cause: str) -> ServiceError:
    return ServiceError(
        f"The check {check!r:.200} cannot start ({cause}). Install what it needs, or name that folder in readable=."
    )
