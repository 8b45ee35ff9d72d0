"""`reflexion-gym report`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from reflexion_gym.cli import options
from reflexion_gym.cli.output import say
from reflexion_gym.core.errors import DataError
from reflexion_gym.evaluation.analysis.run import Run, load_runs
from reflexion_gym.learning.record import holds_learning
from reflexion_gym.report.learning import LearningView, learning_view
from reflexion_gym.report.page import FILE_NAME, write_report
from reflexion_gym.report.plot import write_plot


def report(
    folders: options.RunPaths,
    out: Annotated[
        Path | None, typer.Option(help="The file. By default report.html, in the run folder or, for several, here.")
    ] = None,
    paper: Annotated[bool, typer.Option("--paper", help="Overlay the paper's curves, where it has any.")] = False,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Also draw a .png, .pdf or .svg figure.")] = None,
) -> None:
    """Write one HTML file that needs no network and no server. The run need not be finished.

    Example: reflexion-gym report runs/first runs/second --paper --plot curves.pdf
    """
    learning = learning_view(folders[0]) if len(folders) == 1 and holds_learning(folders[0]) else None
    runs = learning.runs if learning else load_runs(folders)
    out = out or (folders[0] if len(folders) == 1 else Path())
    out = out / FILE_NAME if out.is_dir() or not out.suffix else out
    if plot and not runs:
        raise DataError(f"{folders[0]} has no finished test yet, so there is nothing to plot. Resume it first.")
    if plot:
        write_plot(runs, plot, paper=paper)
        print(f"Wrote {plot}.")
    write_report(runs, out, paper=paper, learning=learning)
    print(f"Wrote {out}.")


def add_learning_report(folder: Path) -> None:
    learning = learning_view(folder)
    add_report(learning.runs, folder, learning)


def add_report(runs: list[Run], folder: Path, learning: LearningView | None = None) -> None:
    """Writes the report after a run. The results are already saved, so a failure here loses nothing."""
    try:
        write_report(runs, folder / FILE_NAME, learning=learning)
    except DataError as error:
        say(f"warning: {error}")
    else:
        say(f"Report: {folder / FILE_NAME}")
