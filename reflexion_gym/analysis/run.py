"""`Run`: a folder of results, finished or not."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, overload

from reflexion_gym.analysis import findings, scores
from reflexion_gym.analysis.export import export_trials
from reflexion_gym.analysis.results import Results
from reflexion_gym.analysis.scores import Figures
from reflexion_gym.analysis.summary_text import summary_text
from reflexion_gym.core.errors import unknown_name
from reflexion_gym.store.index import Entry, Index
from reflexion_gym.store.journal import read_journal
from reflexion_gym.store.manifest import SPENDING, read_manifest
from reflexion_gym.store.records import RunTrial, usage_in

_SUMMARY_FORMAT = 1


class Summary(dict[str, Any]):
    """Plain data, ready for JSON. `str()` gives the tables and the finding."""

    def __str__(self) -> str:
        return summary_text(self)


class Run:
    """The results in a run folder, as they are when first asked for. `config` is the content of `run.json`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self._folder = self.path.resolve()
        self._manifest = read_manifest(self.path)
        self.config = self._manifest.as_json()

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
        return list(self._results.errors.values())

    def curve(self, *, by: Literal["trial", "tokens"] = "trial") -> dict[str, list[Figures]]:
        """For each arm, the share of tasks solved by each trial, or within each token budget per task."""
        if by == "tokens":
            return scores.token_curves(self._results)
        if by != "trial":
            raise unknown_name("curve", by, ("trial", "tokens"))
        return {arm: scores.trial_curve(self._results, arm) for arm in self._manifest.arms}

    def compare(self, a: str, b: str) -> Figures:
        """The paired difference of `a` minus `b`, with its interval, its p-value and a sentence that says it."""
        compared = scores.comparison(self._results, a, b)
        return {**compared, "sentence": findings.comparison_sentence(compared, self._manifest.max_trials)}

    def summary(self) -> Summary:
        """Every figure of the run. Each arm is compared with the `retry` arm, or else with the first.

        An arm `NAME+lessons` is compared with `NAME`.
        """
        config, by_trial, by_tokens = self._manifest, self.curve(), self.curve(by="tokens")
        arms = {
            arm: {**scores.arm_figures(self._results, arm), "by_trial": by_trial[arm], "by_tokens": by_tokens[arm]}
            for arm in config.arms
        }
        control = max(arms, key=lambda arm: (arm == "retry", arms[arm]["strategy"] == "retry"))
        twins = {f"{arm}+lessons": arm for arm in arms}
        comparisons = [self.compare(arm, twins.get(arm, control)) for arm in arms if arm != control]
        sentences = [each["sentence"] for each in comparisons]
        unfinished = any(arm["unfinished"] for arm in arms.values())
        preface = ["This run is unfinished."] if unfinished else []
        lone = findings.lone_arm_sentence(control, arms[control], config.max_trials)
        return Summary(
            format=_SUMMARY_FORMAT,
            env=config.env.name,
            tasks=len(config.tasks),
            repeats=config.repeats,
            max_trials=config.max_trials,
            finished=not unfinished,
            errors=len(self._results.errors),
            arms=arms,
            comparisons=comparisons,
            paid=self._paid(),
            notes=list(findings.notes(self._results, arms, len(comparisons))),
            finding="\n".join(preface + (sentences or [lone])),
        )

    def export(self, path: str | os.PathLike[str], *, format: str, memory: str = "keep", arm: str | None = None) -> int:
        """Writes `sft` or `dpo` chats, or a `csv` of all trials, and returns how many rows. `memory` may be `strip`."""
        return export_trials(self._results, arm, Path(path).expanduser(), format, memory)

    def _paid(self) -> Figures:
        tokens, cost, priced, unknown = 0, 0.0, True, 0
        for _, usage in read_journal(self._folder / SPENDING, usage_in):
            unknown += usage is None
            priced = priced and usage is not None and usage.cost is not None
            tokens, cost = (tokens + (usage.total_tokens if usage else 0), cost + ((usage.cost or 0) if usage else 0))
        return {"tokens": tokens, "cost": cost if priced else None, "calls_without_usage": unknown}

    def __repr__(self) -> str:
        return f"load_run({str(self.path)!r})"


def load_run(path: str | os.PathLike[str]) -> Run:
    """Opens a run folder, also while a run is writing to it."""
    return Run(path)


def results_of(run: Run) -> Results:
    return run._results


def run_with_index(path: Path, index: Index) -> Run:
    """For a run that this process has just written, and need not read again."""
    run = Run(path)
    run._results = Results(index)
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
