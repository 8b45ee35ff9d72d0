"""Telling the user how a run is going: a live table on a terminal, plain lines elsewhere, and `on_trial`."""

from __future__ import annotations

import contextlib
import datetime
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from reflexion_gym.core.errors import ReflexionWarning
from reflexion_gym.core.secrets import redact
from reflexion_gym.core.usage import Usage
from reflexion_gym.evaluation.analysis.summary_text import dollars, known_part
from reflexion_gym.evaluation.records.index import Chain, Index, task_score
from reflexion_gym.evaluation.records.trials import Job, RunNote, RunTrial
from reflexion_gym.evaluation.running.stopping import StopSignal
from reflexion_gym.plumbing.event_loop import wait_for

_SECONDS_BETWEEN_LINES = 10
_SECONDS_BETWEEN_FRAMES = 0.25
_COLUMNS = ("arm", "done", "solved", "errors", "tokens", "cost", "time left")


@dataclass
class ArmProgress:
    """The figures of one arm so far."""

    done: int = 0
    solved: int = 0
    total_score: float = 0.0
    has_scores: bool = False
    errors: int = 0
    tokens: int = 0
    has_unknown_usage: bool = False
    cost: float | None = 0.0
    # Payments that are already in the totals, for trials that are not recorded yet.
    pending: dict[Job, list[Usage | None]] = field(default_factory=dict)

    def add_usage(self, usage: Usage | None, sign: int = 1) -> None:
        if usage is not None:
            self.tokens += sign * usage.total_tokens
        if usage is None or usage.cost is None or self.cost is None:
            self.cost = None
        else:
            self.cost += sign * usage.cost

    def drop_pending(self, job: Job) -> None:
        """Takes the job's payments out of the totals, since its recorded usage is about to replace them."""
        for usage in self.pending.pop(job, ()):
            self.add_usage(usage, -1)


class Progress:
    """The figures of all `arms`, which begin with the trials in the index. Any thread may add to them."""

    def __init__(self, index: Index) -> None:
        self.arms = {arm: ArmProgress() for arm in index.manifest.arms}
        self._rules = {arm: index.manifest.rules(arm) for arm in self.arms}
        self._lock = threading.Lock()
        for arm in self.arms:
            for chain in index.chains[arm].values():
                self._add_trials(arm, chain, chain)

    @property
    def errors(self) -> int:
        return sum(arm.errors for arm in self.arms.values())

    def add_payment(self, arm: str, job: Job, usage: Usage | None) -> None:
        with self._lock:
            self.arms[arm].add_usage(usage)
            self.arms[arm].pending.setdefault(job, []).append(usage)

    def add_trial(self, arm: str, job: Job, chain: Chain) -> None:
        """Counts the last trial of the chain."""
        with self._lock:
            self.arms[arm].drop_pending(job)
            self._add_trials(arm, chain, chain[-1:])

    def add_closing_note(self, note: RunNote) -> None:
        with self._lock:
            self.arms[note.arm].drop_pending(note.job)
            self.arms[note.arm].add_usage(note.usage)

    def add_error(self, arm: str) -> None:
        with self._lock:
            self.arms[arm].errors += 1

    def _add_trials(self, arm: str, chain: Chain, new: Chain) -> None:
        figures, rules = self.arms[arm], self._rules[arm]
        for entry in new:
            figures.has_unknown_usage |= entry.usage is None
            figures.add_usage(entry.usage or Usage(entry.known_tokens + entry.closing_tokens, 0))
        if rules.is_over(chain):
            figures.done += 1
            figures.solved += rules.is_solved(chain)
            figures.total_score += (score := task_score(rules, chain))
            figures.has_scores |= 0 < score < 1


def guarded_callback(on_trial: Callable[[RunTrial], object], signal: StopSignal) -> Callable[[RunTrial], None]:
    """Returns a function that calls the user's `on_trial`. An error of theirs is a warning, and `sys.exit` a stop."""
    one_at_a_time = threading.Lock()  # Few trackers are safe in threads.

    def call(trial: RunTrial) -> None:
        try:
            with one_at_a_time:
                wait_for(on_trial(trial))
        except SystemExit as leaving:
            signal.stop(leaving)
        except Exception as error:  # noqa: BLE001
            message = f"on_trial raised {error!r:.200}. The trial is saved, and the run goes on."
            warnings.warn(redact(message), ReflexionWarning, stacklevel=1)

    return call


@contextlib.contextmanager
def progress_display(progress: Progress, total: int, jobs: int) -> Iterator[Callable[[int], None]]:
    """Yields the function to call with the number of finished jobs.

    Args:
        progress: The figures to show.
        total: How many jobs the whole run has, which is its tasks times its repeats.
        jobs: How many of them are left to play.
    """
    start = shown_at = time.monotonic()
    live = Live(console=Console(stderr=True), auto_refresh=False, transient=True) if sys.stderr.isatty() else None

    def tick(finished: int) -> None:
        nonlocal shown_at
        now = time.monotonic()
        if now - shown_at < (_SECONDS_BETWEEN_FRAMES if live else _SECONDS_BETWEEN_LINES):
            return
        shown_at = now
        left = _time_left(now - start, finished, jobs)
        rows = [_row(arm, figures, total, left) for arm, figures in progress.arms.items()]
        if live:
            table = Table(*_COLUMNS, box=None)
            for row in rows:
                table.add_row(*map(Text, row))
            live.update(table, refresh=True)
        else:
            _print_lines(rows)

    with live or contextlib.nullcontext():
        yield tick
    if not live:
        _print_lines([_row(arm, figures, total, "")[:-1] for arm, figures in progress.arms.items()])


def _time_left(seconds: float, finished: int, jobs: int) -> str:
    if not finished:
        return "unknown"
    return str(datetime.timedelta(seconds=round(seconds / finished * (jobs - finished))))


def _row(arm: str, figures: ArmProgress, total: int, time_left: str) -> list[str]:
    score = f" (mean score {figures.total_score / figures.done:.3f})" if figures.has_scores else ""
    tokens = known_part(figures.tokens) if figures.has_unknown_usage else f"{figures.tokens:,}"
    counts = [f"{figures.done}/{total}", f"{figures.solved}{score}", str(figures.errors), tokens]
    return [arm, *counts, dollars(figures.cost), time_left]


def _print_lines(rows: list[list[str]]) -> None:
    with contextlib.suppress(OSError):  # A closed pipe or a full log must not end the run.
        for arm, *values in rows:
            listed = ", ".join(f"{name} {value}" for name, value in zip(_COLUMNS[1:], values, strict=False))
            print(f"{arm}: {listed}", file=sys.stderr, flush=True)
