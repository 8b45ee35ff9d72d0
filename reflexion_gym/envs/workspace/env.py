"""`Reflexion-Workspace-v0`."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reflexion_gym.agents.programs.instruction_files import USUAL_FILE
from reflexion_gym.agents.programs.skill_files import PlacedSkill
from reflexion_gym.core.errors import DataError, require_flag, unknown_name
from reflexion_gym.core.roles import Info
from reflexion_gym.core.transcript import shortened
from reflexion_gym.core.trial_skill import TrialSkill
from reflexion_gym.envs.endings import end_trial
from reflexion_gym.envs.task_env import Outcome, StepResult, TaskEnv
from reflexion_gym.envs.workspace.actions import SUBMIT, TOOLS, command_in, may_be_a_call
from reflexion_gym.envs.workspace.checking import Checker
from reflexion_gym.envs.workspace.copies import Copy
from reflexion_gym.envs.workspace.grading import WORK, Grader
from reflexion_gym.envs.workspace.rows import Defaults
from reflexion_gym.envs.workspace.sample import sample_tasks
from reflexion_gym.envs.workspace.shell import NOT_FOUND
from reflexion_gym.envs.workspace.sources import Data, tasks_in
from reflexion_gym.envs.workspace.stored_work import unpacked
from reflexion_gym.envs.workspace.task import WorkspaceTask
from reflexion_gym.envs.workspace.trees import Tree, diff_of
from reflexion_gym.plumbing.processes import git
from reflexion_gym.plumbing.processes.confinement import Command, Paths
from reflexion_gym.plumbing.processes.scratch import scratch_folder

_LONGEST_OUTPUT = 8000
_NO_REFERENCE = "It has no reference answer, so nothing shows that it can be passed."
_INSTRUCTIONS = """\
You work on the files in a folder, through a shell. An action is one shell command, and you are shown its output. \
Each command starts anew in that folder. Read a file before you change it. Nobody can answer a prompt, so write files \
with a command such as cat > FILE <<'EOF', and not with an editor. When the work is done, the action is: submit"""


class WorkspaceEnv(TaskEnv[WorkspaceTask]):
    """Change the files in a folder until a check passes.

    ## Actions
    An action is a shell command, alone, in a fence or after `Action:`. `submit` ends the trial. The tools are `shell`
    and `submit`. A `CommandAgent` works in the folder itself, which is `workspace` while a trial runs.

    ## Observations
    The first is the task's instruction. A later one is a command's output, within 8,000 characters.

    ## Reward and end
    At `submit`, at the step limit, or when the agent stops, the check runs on a fresh copy of the work with the hidden
    files in place. The reward is 1 if it exits with 0, and the tests that pass with the reference answer have run and
    passed.

    ## Info
    Beside the keys of `TaskEnv`, `info` has `diff`, which on the last step holds the agent's changes.

    Args:
        data: A file of rows, a list of dicts, or a folder or an archive of exercises. Without it, the env plays sample
            tasks.
        split: Keeps the rows that have this value in their `split` column. The default keeps all rows.
        check: The command that checks a task which names none of its own.
        setup: The command that installs the dependencies of a task which names none of its own.
        source: The clone for rows that name no source, as those of SWE-bench do not. It may be a folder of clones.
        task_checks: How often a run checks each task, untouched and with its reference answer, before it plays it. A
            task that is unsound in one of those is left out. With 0, no task is left out.
        quote_hidden: Whether the feedback may quote the check's output, which can show hidden tests. By default it
            names only the tests that failed and the kinds of error.
        timeout: The most seconds that one command or one check may take.
        limits: What a command, a check or a program may use with all that it starts. The defaults are
            `{"memory_gb": 8, "processes": 1024, "disk_gb": 10}`. They hold under bubblewrap.
        readable: More paths that commands and checks may read. Tasks and run folders stay hidden within them.
        network: Whether commands and checks may use your network.
        launcher: A command that does the confining in our place, such as `docker run ...`. It works as for a
            `CommandAgent`.
        confine: If false, commands and checks run with all your rights, and can read the hidden files.
        shard: With `(i, n)`, the env keeps every n-th task, beginning with the one at position i.
        max_steps: The episode is truncated after this many steps. The work is then checked as it stands. The default is
            50.
        render_mode: With `"ansi"`, `render` returns the transcript. With `"human"`, each step is printed.
    """

    instructions = _INSTRUCTIONS
    tool_schemas = TOOLS

    def __init__(
        self,
        *,
        data: Data | None = None,
        split: str = "auto",
        check: str | None = None,
        setup: str | None = None,
        source: str | os.PathLike[str] | None = None,
        task_checks: int = 2,
        quote_hidden: bool = False,
        timeout: float = 120,
        limits: Mapping[str, float] | None = None,
        readable: Paths = (),
        network: bool = False,
        launcher: Command | None = None,
        confine: bool = True,
        shard: tuple[int, int] | None = None,
        max_steps: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        self._defaults = Defaults.of(check, setup, source)
        self._quote_hidden = require_flag("quote_hidden", quote_hidden)
        self._grader = Grader(task_checks, timeout, limits, readable, network, launcher, confine)
        self._checker: Checker | None = None
        self._trial: Copy | None = None
        self._stored_work: Tree | None = None
        self._skill: TrialSkill | None = None
        self._placed_skill: PlacedSkill | None = None
        self._diff = ""
        super().__init__(split=split, data=data, shard=shard, max_steps=max_steps, render_mode=render_mode)

    @property
    def workspace(self) -> Path | None:
        """The folder of the running trial."""
        return self._trial.folders.workspace if self._trial else None

    def load_tasks(self, split: str, data: Data | None) -> Mapping[str, WorkspaceTask]:
        caveats = ["The feedback could quote the hidden tests to a retry."] if self._quote_hidden else []
        if not self._grader.shell.confinement.confine:
            caveats.append("The agent was not confined, so it could read the hidden files.")
        if data is None:
            if split not in ("auto", "sample"):
                raise unknown_name("split", split, ["sample"])
            self.split = "sample"
            caveats.insert(0, "These are sample tasks of our own, not a benchmark.")
        self.caveat = " ".join(caveats)
        return sample_tasks() if data is None else tasks_in(data, split, self._defaults)

    def start(self, task: WorkspaceTask) -> str:
        self._checker = self._grader.checker(task, self._checker)
        self._trial, self._diff = self._checker.copy_of(self._checker.files.start), ""
        self.attachments, self._skill, self._placed_skill = {}, None, None
        self.context = {"visible_check": task.visible_check} if task.visible_check else {}
        return task.instruction

    def parse(self, action: str) -> str:
        return command_in(action)

    def tool_command(self, name: str, arguments: Mapping[str, Any]) -> str:
        return SUBMIT if name == SUBMIT else str(arguments["command"])

    def act(self, command: str) -> Outcome:
        assert self._trial
        if command.strip() == SUBMIT:
            return Outcome("", done=True)
        if self._skill and not self._placed_skill:  # Not before the first command, since a program places its own.
            self._placed_skill = PlacedSkill(self._trial.folders.workspace, self._skill, USUAL_FILE)
        ended = self._trial.run(command)
        remarks = {
            None: self._grader.shell.why_stopped(ended, "The command"),
            0: "" if ended.output.strip() else "(no output)",
            NOT_FOUND: f"(exit status {NOT_FOUND}) Send one shell command, or {SUBMIT}.",
        }
        remark = remarks.get(ended.status, f"(exit status {ended.status})")
        return Outcome("\n".join(filter(None, [shortened(ended.output.rstrip(), _LONGEST_OUTPUT), remark])))

    def on_trial_end(self) -> Outcome | None:
        trial, self._trial = self._trial, None
        assert trial and self._checker
        try:
            if self.is_discarded:
                return None
            if self._placed_skill:
                self._placed_skill.take_back(trial.folders.workspace)
            work = trial.work() if self._stored_work is None else self._stored_work
            outcome, self._diff, self.attachments = self._grader.grade(self._checker, work, self._quote_hidden)
            return outcome
        finally:
            trial.close()

    def extra_info(self) -> Info:
        return {"diff": self._diff}

    def fingerprint(self, task: WorkspaceTask) -> str:
        return hashlib.sha256(json.dumps(task.content).encode()).hexdigest()

    def reference_solution(self, task: WorkspaceTask) -> str | None:
        if not task.has_reference:
            return None
        files = task.files()
        return diff_of(files.visible, files.solved or {}, files.changed_by_the_reference)

    def fault_of(self, task_id: str) -> str:
        """Checks that a task fails if nothing is changed, and passes with its reference answer, each time.

        Args:
            task_id: One of `task_ids`.

        Returns:
            What is wrong with the task, or "" if it is sound.
        """
        task = self._tasks[task_id]
        fault = self._grader.fault_of(task, afresh=True)
        return fault or ("" if task.has_reference else _NO_REFERENCE)

    def _use_skill(self, skill: TrialSkill) -> None:
        """Has this trial's shell find the skill's files, and no other file of instructions."""
        self._skill = skill

    def _reason_to_leave_out(self, task_id: str) -> str:
        """Returns why a run should not play the task, or "" if it may."""
        return self._grader.fault_of(self._tasks[task_id]) if self._grader.task_checks else ""

    def _refuse_setups(self, reason: str) -> None:
        """Makes it an error to need a setup whose result is not kept."""
        self._grader.environments.refusal = reason

    def _grade_stored(self, diff: str, attachments: Mapping[str, str]) -> StepResult:
        """Ends the trial with a stored trial's work. Where that was not kept, its diff has to do."""
        assert self.workspace and self._checker
        with scratch_folder() as scratch:
            if WORK in attachments:
                self._stored_work = unpacked(attachments[WORK], self._checker.files.visible, scratch)
            elif diff:
                with contextlib.suppress(DataError):
                    git.apply(diff, self.workspace)
            try:
                last = end_trial(self)
            finally:
                self._stored_work = None
        if last is None or (WORK not in attachments and self._diff != diff):
            raise DataError("The stored diff does not restore the work. It may be too long, or have a binary file.")
        if WORK in attachments:
            self.attachments = {**self.attachments, WORK: attachments[WORK]}
        return last

    def _may_be_a_call(self, action: str) -> bool:
        return may_be_a_call(action)

    def __getstate__(self) -> dict[str, Any]:
        # Between trials, the last task's files are only a cache, and they are in folders of this process.
        return super().__getstate__() | ({} if self._trial else {"_checker": None})
