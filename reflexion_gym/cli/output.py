"""What the commands print, and how they exit."""

from __future__ import annotations

import contextlib
import json
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import typer

from reflexion_gym.core.secrets import redact
from reflexion_gym.evaluation.analysis.run import Run

TASK_ERRORS = 1
BAD_INPUT = 2
UNFINISHED = 3
NOT_SAVED = 4
_INTERRUPTED = 130
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def say(message: str) -> None:
    print(printable(redact(message)), file=sys.stderr)


def printable(text: str) -> str:
    """Returns the text without control codes, so that a model or a task cannot steer the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text.replace("\r\n", "\n"))


def print_summary(run: Run, *, as_json: bool) -> int:
    """Prints the run's summary, and returns the exit status that goes with it."""
    summary = run.summary()
    print(json.dumps(summary, indent=1) if as_json else printable(str(summary)))
    return exit_status(summary)


def exit_status(summary: Mapping[str, Any]) -> int:
    return UNFINISHED if not summary["finished"] else TASK_ERRORS if summary["errors"] else 0


@contextlib.contextmanager
def resumable(out: Path) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit) as stop:
        say(f"Stopped. Run the same command with --out {out} to go on.")
        raise typer.Exit(
            stop.code if isinstance(stop, SystemExit) and isinstance(stop.code, int) else _INTERRUPTED
        ) from None
