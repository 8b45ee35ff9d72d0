"""`Reflexion-HumanEval-v0`, `Reflexion-MBPP-v0` and `Reflexion-LeetCodeHard-v0`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from reflexion_gym.core.errors import DataError, DataNotFoundError, require_count, require_flag, unknown_name
from reflexion_gym.core.roles import Info
from reflexion_gym.envs.code.programs import MAX_ACTION_CHARACTERS, holds_program, program_in
from reflexion_gym.envs.code.sample import sample_tasks
from reflexion_gym.envs.code.sandbox.host import require_sandbox
from reflexion_gym.envs.code.sandbox.python import NoVerdict
from reflexion_gym.envs.code.sandbox.rust import require_rust
from reflexion_gym.envs.code.sources import FILES, MBPP_TEST_IDS
from reflexion_gym.envs.code.task import SCRIPT, CodeTask
from reflexion_gym.envs.code.task_files import FIELDS, read_tasks
from reflexion_gym.envs.task_env import DataPath, Outcome, TaskEnv, benchmark_or_sample, data_path
from reflexion_gym.plumbing.files.columns import reported
from reflexion_gym.plumbing.files.fields import chosen_columns
from reflexion_gym.plumbing.files.locations import data_folders
from reflexion_gym.plumbing.net.download import fetch

_LANGUAGES = {"python": "Python", "rust": "Rust"}
_SUBFOLDERS = ("", "paper", "evalplus", "leetcode")
_LEAST_MEMORY_MB = 128
_SUBMITTED = "Your program was submitted."
_INSTRUCTIONS = """\
You solve a programming task in {language}. Reply with one fenced code block that holds the complete solution: \
the function under its given name and signature, with any imports and helpers it needs. Use only the standard \
library. Do not repeat the task's description, and add no tests, no example calls and no explanation."""
_SCRIPT_INSTRUCTIONS = """\
You solve a programming task in Python. Reply with one fenced code block that holds a whole program. It reads \
standard input, and prints only the answer. Use only the standard library, and add no explanation."""


class CodeEnv(TaskEnv[CodeTask]):
    """Write a program, which is then scored on hidden tests in a sandbox. All three benchmarks share this class.

    ## Actions
    An action is a whole program, a bare function body, or a reply with code in fences, tags or JSON. It may have up to
    200,000 characters. `info["command"]` is the program as it was run.

    ## Observations
    The first observation is the task. The second only confirms the submission, whatever its result.

    ## Reward and end
    An episode has one step. It gives 1 if all hidden tests pass. The feedback names the kind of failure, and never a
    test or a value.

    ## Info
    Beside the keys of `TaskEnv`, `info` has `language` and `entry_point`.

    Args:
        language: `python` or `rust`. The default is Python, or the file's language if you give `data`. Rust needs
            `rustc` and `cc` on PATH, and no cargo.
        split: Which tasks to play. The default, `auto`, takes the benchmark's first split if it is on this machine or
            can be downloaded, and else `sample` with a warning.
        data: A file of tasks, or a folder that holds the split's file.
        columns: The file's own names for `prompt`, `test`, `entry_point` or `task_id`, as in `{"test": "checks"}`.
        plain_run: Whether to run Python tests in the program's own process, where a program can fool them.
        training: Whether a program that cannot be graded earns 0. Otherwise it raises an error.
            `SelfReflectionWrapper`, vector envs and the integrations set this.
        cpu_seconds: The CPU time that one program may use on all its tests. The default is 10, or 120 for EvalPlus and
            LeetCodeDataset.
        memory_mb: The memory that one program may use. The default is 2,048.
        shard: With `(i, n)`, the env keeps every n-th task, beginning with the one at position i.
        max_steps: It has no effect on a program that is graded, because that ends the episode.
        render_mode: With `"ansi"`, `render` returns the transcript. With `"human"`, each step is printed.
    """

    benchmark: str
    max_steps = 1

    def __init__(
        self,
        *,
        language: str | None = None,
        split: str = "auto",
        data: DataPath | None = None,
        columns: Mapping[str, str] | None = None,
        plain_run: bool = False,
        training: bool = False,
        cpu_seconds: int | None = None,
        memory_mb: int | None = None,
        shard: tuple[int, int] | None = None,
        max_steps: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        if language is not None and language not in _LANGUAGES:
            raise unknown_name("language", language, _LANGUAGES)
        self._language, self._columns = language, chosen_columns(columns, FIELDS)
        self._plain_run = require_flag("plain_run", plain_run)
        self.training = require_flag("training", training)
        self._limits = {} if cpu_seconds is None else {"cpu_seconds": require_count("cpu_seconds", cpu_seconds)}
        if memory_mb is not None:
            self._limits["memory_mb"] = require_count("memory_mb", memory_mb, _LEAST_MEMORY_MB)
        super().__init__(split=split, data=data, shard=shard, max_steps=max_steps, render_mode=render_mode)

    def load_tasks(self, split: str, data: DataPath | None) -> Mapping[str, CodeTask]:
        tasks = self._load(split, data_path(data, split))
        found = {task.brief.language for task in tasks.values()}
        if self._language and found - {self._language}:
            raise DataError(f"{data} holds {' and '.join(sorted(found))} tasks. Drop language={self._language!r}.")
        if any(task.visible_only for task in tasks.values()):
            overstated = "These tasks are graded on their visible examples only, which overstates success."
            self.caveat = f"{overstated} {self.caveat}".strip()
        if self._plain_run and "python" in found:
            self.caveat = f"{self.caveat} The tests ran in the program's own process, so it could fool them.".strip()
        return tasks

    def start(self, task: CodeTask) -> str:
        # Check now, so that no tokens are spent on a program that could not be graded.
        if reason := task.why_ungradable():
            raise DataError(f"This task cannot be graded: {reason}. Correct its test, or leave it out.")
        require_sandbox()
        if task.brief.language == "rust":
            require_rust()
        self._task, self._brief = task, task.brief._replace(**self._limits)  # type: ignore[arg-type]
        self.instructions = _INSTRUCTIONS.format(language=_LANGUAGES[task.brief.language])
        if task.brief.entry_point == SCRIPT:
            self.instructions = _SCRIPT_INSTRUCTIONS
        self.context = self._brief._asdict()
        return task.statement

    def parse(self, action: str) -> str:
        return "" if len(action) > MAX_ACTION_CHARACTERS else program_in(action, self._brief)

    def understands(self, action: str, command: str) -> bool:
        return holds_program(action, command, self._brief)

    def act(self, command: str) -> Outcome:
        if not command.strip():
            return Outcome(
                _SUBMITTED, True, feedback=f"No program of up to {MAX_ACTION_CHARACTERS:,} characters was found."
            )
        try:
            report = self._brief.run(command, [self._task.hidden_test], trusted=True, plain=self._plain_run)
        except NoVerdict:
            if not self.training:
                raise
            return Outcome(_SUBMITTED, True, feedback="The program passes only where it could fool the tests.")
        if report.first_failure is None:
            return Outcome(_SUBMITTED, True, True, feedback="All hidden tests passed.")
        if report.load_failure is None:
            return Outcome(_SUBMITTED, True, feedback=f"On a hidden test, the program {report.first_failure.cause}.")
        # A Python program that fails to load has seen no hidden argument, so its error is safe to show. A Rust error
        # may quote the driver, which holds those arguments.
        detail = report.load_failure.detail if self._brief.language == "python" else ""
        return Outcome(_SUBMITTED, True, feedback=f"The program {report.load_failure.cause}{detail and ': '}{detail}.")

    def extra_info(self) -> Info:
        return {"language": self._brief.language, "entry_point": self._brief.entry_point}

    def _load(self, split: str, data: Path | None) -> Mapping[str, CodeTask]:
        language, hard_only = self._language or "python", self.benchmark == "LeetCodeHard"
        files = {name: file for (name, spoken), file in FILES[self.benchmark].items() if spoken == language}
        if split not in ("auto", "sample", *files):
            raise unknown_name(f"{self.benchmark} split in {language}", split, [*files, "sample"])
        self.split = split if split != "auto" else "data" if data and data.is_file() else next(iter(files))

        def find() -> Path:
            if data:
                return _in_folder(data, files[self.split].name) if data.is_dir() else data
            return fetch(files[self.split], [root / sub for root in data_folders("code") for sub in _SUBFOLDERS])

        path = benchmark_or_sample(self, self.benchmark, find, fall_back=split == "auto" and not data)
        if path is None:
            return sample_tasks(language)
        tasks, left_out = read_tasks(path, hard_only=hard_only, chosen=self._columns)
        self.caveat = reported(left_out)
        if (self.benchmark, self.split) == ("MBPP", "test"):
            return {str(number): tasks[str(number)] for number in MBPP_TEST_IDS if str(number) in tasks}
        return tasks


class HumanEvalEnv(CodeEnv):
    """Functions from their docstrings (Chen et al., 2021). It takes the arguments of `CodeEnv`."""

    benchmark = "HumanEval"


class MBPPEnv(CodeEnv):
    """Short functions from one sentence (Austin et al., 2021). It takes the arguments of `CodeEnv`."""

    benchmark = "MBPP"


class LeetCodeHardEnv(CodeEnv):
    """LeetCode's Hard problems, scored offline. It takes the arguments of `CodeEnv`."""

    benchmark = "LeetCodeHard"


def _in_folder(folder: Path, name: str) -> Path:
    found = next(iter(sorted(folder.rglob(name))), None)
    if found is None:
        raise DataNotFoundError(f"{folder} holds no {name}. Choose another split, or point data= at the file itself.")
    return found
