"""The progress display: a live table on a terminal, plain lines elsewhere."""

from __future__ import annotations

import contextlib
import datetime
import sys
import time
from collections.abc import Callable, Iterator, Mapping

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from reflexion_gym.evaluation.analysis.summary_text import dollars
from reflexion_gym.evaluation.running.ledger import Tally

_SECONDS_BETWEEN_LINES = 10
_SECONDS_BETWEEN_FRAMES = 0.25
_COLUMNS = ("arm", "done", "solved", "errors", "tokens", "cost", "time left")


@contextlib.contextmanager
def progress_display(tallies: Mapping[str, Tally], total: int, jobs: int) -> Iterator[Callable[[int], None]]:
    """Yields the function to call with the number of finished jobs. `total` counts an arm's tasks and repeats."""
    start = shown_at = time.monotonic()
    live = Live(console=Console(stderr=True), auto_refresh=False, transient=True) if sys.stderr.isatty() else None

    def tick(finished: int) -> None:
        nonlocal shown_at
        now = time.monotonic()
        if now - shown_at < (_SECONDS_BETWEEN_FRAMES if live else _SECONDS_BETWEEN_LINES):
            return
        shown_at = now
        left = _time_left(now - start, finished, jobs)
        rows = [_row(arm, tally, total, left) for arm, tally in tallies.items()]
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
        _print_lines([_row(arm, tally, total, "")[:-1] for arm, tally in tallies.items()])


def _time_left(seconds: float, finished: int, jobs: int) -> str:
    if not finished:
        return "unknown"
    return str(datetime.timedelta(seconds=round(seconds / finished * (jobs - finished))))


def _row(arm: str, tally: Tally, total: int, time_left: str) -> list[str]:
    counts = [f"{tally.over}/{total}", str(tally.solved), str(tally.errors), f"{tally.tokens:,}"]
    return [arm, *counts, dollars(tally.cost), time_left]


def _print_lines(rows: list[list[str]]) -> None:
    with contextlib.suppress(OSError):  # A closed pipe or a full log must not end the run.
        for arm, *values in rows:
            listed = ", ".join(f"{name} {value}" for name, value in zip(_COLUMNS[1:], values, strict=False))
            print(f"{arm}: {listed}", file=sys.stderr, flush=True)
