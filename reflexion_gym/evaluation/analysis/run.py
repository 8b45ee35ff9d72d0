"""`Run`: a folder of results, finished or not."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, overload

from reflexion_gym.core.errors import ConfigError, missing_extra, require_count, unknown_name
from reflexion_gym.evaluation.analysis import scores
from reflexion_gym.evaluation.analysis.comparisons import comparisons, unplanned_comparison
from reflexion_gym.evaluation.analysis.export import COLUMN_TYPES, export_trials, trial_rows
from reflexion_gym.evaluation.analysis.freezing import frozen_stream, strategies_of_arm
from reflexion_gym.evaluation.analysis.pass_hat import pass_hat
from reflexion_gym.evaluation.analysis.results import Results, Side
from reflexion_gym.evaluation.analysis.scores import Figures
from reflexion_gym.evaluation.analysis.summary import Summary, planned_pairs, summaries, with_sentence
from reflexion_gym.evaluation.records.index import Entry, Index
from reflexion_gym.evaluation.records.manifest import MANIFEST, read_manifest
from reflexion_gym.evaluation.records.records import RunTrial
from reflexion_gym.strategies.named import StrategyLike
from reflexion_gym.strategies.skills.skill import Skill
from reflexion_gym.strategies.strategy import Strategy


class Run:
    """The results in a run folder, as they are when first asked for. `config` is the content of `run.json`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self._folder = self.path.resolve()
        self._manifest = read_manifest(self.path)
        self.config = self._manifest.as_json()
        self._strategies: Mapping[str, Sequence[Strategy]] = {}  # by arm, if this process played the run

    @functools.cached_property
    def _results(self) -> Results:
        return Results(Index(self._folder, self._manifest))

    @property
    def trials(self) -> Sequence[RunTrial]:
        """Every finished trial, in the order in which they ended. Each is read from disk when it is used."""
        return _StoredTrials(self._results.index, self._results.index.entries)

    @property
    def errors(self) -> list[dict[str, Any]]:
        """The errors that no resume has mended yet."""
        return [error.as_json() for error in self._results.errors.values()]

    def curve(self, *, by: Literal["trial", "tokens", "position"] = "trial") -> dict[str, list[Figures]]:
        """For each arm, the share of tasks solved by each trial, or within each token budget per task.

        By `position` it is the share solved at the first attempt, along the streams of a run that has them.
        """
        if by == "position":
            return scores.position_curves(self._results)
        if by == "tokens":
            return scores.token_curves(self._results)
        if by != "trial":
            raise unknown_name("curve", by, ("trial", "tokens", "position"))
        return {arm: scores.trial_curve(self._results, arm) for arm in self._manifest.arms}

    def compare(self, a: str, b: str, *, trials: int | None = None) -> Figures:
        """The paired difference of `a` minus `b`, with its interval, its p-value and a sentence that says it.

        A pair that the summary compares is corrected as it is there, and any other for all pairs of arms.
        `trials` compares the arms after so many trials, such as 1 for the first attempt.
        """
        trials = None if trials is None else require_count("trials", trials)
        sides, planned = (self._results.side(a), self._results.side(b)), planned_pairs(self._results)
        others = [pair for pair in planned if {side.arm for side in pair} != {a, b}]
        is_planned = len(others) < len(planned)
        compared = comparisons([sides, *others], trials)[0] if is_planned else unplanned_comparison(*sides, trials)
        return with_sentence(compared)

    def pass_hat(self, arm: str, k: int) -> float:
        """pass^k: the chance that k repeats of a task all succeed. The summary has it with its interval."""
        return float(pass_hat(self._results, self._results.side(arm).arm, require_count("k", k))["rate"])

    def summary(self) -> Summary:
        """Every figure of the run. Each arm is compared with its baseline, by default the retry arm most like it."""
        return summaries([self._results])[0]

    def skill(
        self, arm: str, repeat: int = 0, tasks: int | None = None, *, strategy: StrategyLike | None = None
    ) -> Skill:
        """The memory of an arm with scope `run`, frozen after so many tasks of that repeat, or at its end.

        It calls no model, so it has only the notes that the run wrote. `strategy` is the arm's, and is needed only
        for a run that was loaded from its folder, if the strategy is your own or has settings.
        """
        strategies = strategies_of_arm(self._results, arm, strategy, self._strategies.get(arm))
        return frozen_stream(self._results, arm, repeat, tasks, strategies)

    def to_pandas(self) -> Any:
        """One row for each trial, with the columns of the CSV export. It needs the extra `pandas`."""
        try:
            import pandas
        except ImportError as error:
            raise missing_extra("pandas", "Run.to_pandas") from error
        rows = list(trial_rows(self._results))
        return pandas.DataFrame(rows, columns=list(COLUMN_TYPES), dtype=object).astype(COLUMN_TYPES)

    def export(self, path: str | os.PathLike[str], *, format: str, memory: str = "keep", arm: str | None = None) -> int:
        """Writes `sft` or `dpo` chats, or a `csv` of all trials, and returns how many rows. `memory` may be `strip`."""
        return export_trials(self._results, arm, Path(path).expanduser(), format, memory)

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        from reflexion_gym.evaluation.charts.notebook import notebook_html  # Only a notebook needs Jinja here.

        return notebook_html(self.summary())

    def __repr__(self) -> str:
        return f"load_run({str(self.path)!r})"


def load_run(path: str | os.PathLike[str]) -> Run:
    """Opens a run folder, also while a run is writing to it."""
    return Run(path)


def compare_runs(a: Run | str | os.PathLike[str], b: Run | str | os.PathLike[str]) -> dict[str, Figures]:
    """Each arm of `a` minus the arm of that name in `b`, on the tasks that both runs have finished.

    The figures are those of `Run.compare`, by arm. Two runs of one arm each are compared whatever its names.
    """
    pairs = paired_arms(*(run if isinstance(run, Run) else Run(run) for run in (a, b)))
    return {one.arm: with_sentence(figures) for (one, _), figures in zip(pairs, comparisons(pairs), strict=True)}


def paired_arms(*runs: Run) -> list[tuple[Side, Side]]:
    """Returns each arm of the first of two runs with its counterpart in the second."""
    ours, theirs = (list(run._manifest.arms) for run in runs)
    named = [(*ours, *theirs)] if len(ours) == len(theirs) == 1 else [(arm, arm) for arm in ours if arm in theirs]
    if not named:
        raise ConfigError(f"The runs share no arm: one has {', '.join(ours)}, the other {', '.join(theirs)}.")
    if runs[0]._manifest.tasks.keys().isdisjoint(runs[1]._manifest.tasks):
        raise ConfigError(f"{runs[0].path} and {runs[1].path} share no task id. Run both on the same tasks.")
    first, second = run_names(runs)
    return [
        (runs[0]._results.side(one, f"{one} of {first}"), runs[1]._results.side(other, f"{other} of {second}"))
        for one, other in named
    ]


def load_runs(paths: Sequence[Path]) -> list[Run]:
    """A path may also be a folder of runs, such as a sweep's."""
    folders = []
    for path in paths:
        inner = [] if (path / MANIFEST).exists() else sorted(path.glob(f"*/{MANIFEST}"))
        folders += [file.parent for file in inner] or [path]
    return list(map(Run, folders))


def run_names(runs: Sequence[Run]) -> list[str]:
    """Folder names, and no more of a path than tells them apart, since results are for sharing."""
    paths = [run.path.resolve() for run in runs]
    names = [path.name for path in paths]
    return [f"{path.parent.name}/{path.name}" if names.count(path.name) > 1 else path.name for path in paths]


def joint_summaries(runs: Sequence[Run]) -> list[tuple[str, Summary]]:
    """Returns the names and summaries of runs that are shown together, corrected for all their comparisons."""
    return list(zip(run_names(runs), summaries([run._results for run in runs]), strict=True))


def results_of(run: Run) -> Results:
    return run._results


def run_with_index(path: Path, index: Index, strategies: Mapping[str, Sequence[Strategy]]) -> Run:
    """For a run that this process has just written, and need not read again."""
    run = Run(path)
    run._results = Results(index)
    run._strategies = strategies
    return run


class _StoredTrials(Sequence[RunTrial]):
    def __init__(self, index: Index, entries: Sequence[Entry]) -> None:
        self._index, self._entries = index, entries

    def __len__(self) -> int:
        return len(self._entries)

    @overload
    def __getitem__(self, index: int) -> RunTrial: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[RunTrial]: ...
    def __getitem__(self, index: int | slice) -> RunTrial | Sequence[RunTrial]:
        if isinstance(index, slice):
            return _StoredTrials(self._index, self._entries[index])
        return self._index.read(self._entries[index])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<{len(self)} trials in {self._index.path}>"
