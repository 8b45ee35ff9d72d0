"""`reflexion-gym export`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from reflexion_gym.cli import options
from reflexion_gym.evaluation.analysis.run import load_run


def export(
    folder: options.RunPath,
    format: Annotated[str, typer.Option(help="sft (successes), dpo (a failure and a success) or csv (every trial).")],
    out: Annotated[Path | None, typer.Option(help="The file. By default it goes into the run folder.")] = None,
    memory: Annotated[str, typer.Option(help="Whether to keep or strip the notes that a trial read.")] = "keep",
    arm: options.OneArm = None,
) -> None:
    """Write a run as chat JSONL for TRL's trainers, or as a table.

    Example: reflexion-gym export runs/first --format dpo --memory strip
    """
    out = out or folder / ("trials.csv" if format == "csv" else f"{format}.jsonl")
    count = load_run(folder).export(out, format=format, memory=memory, arm=arm)
    print(f"Wrote {count:,} row{'s' * (count > 1)} to {out}.")
