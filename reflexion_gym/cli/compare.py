"""`reflexion-gym compare`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

import typer

from reflexion_gym.cli import options
from reflexion_gym.cli.output import printable
from reflexion_gym.core.errors import ConfigError, require_count, unknown_name
from reflexion_gym.evaluation.analysis.gate import gate
from reflexion_gym.evaluation.analysis.gate_text import gate_markdown, gate_text
from reflexion_gym.evaluation.analysis.run import load_run, paired_arms
from reflexion_gym.evaluation.records.folder import require_no_run_file
from reflexion_gym.evaluation.records.manifest import as_measure
from reflexion_gym.plumbing.files.writing import saving

_STATUSES = {"worse": 1, "too few tasks": 3, "no worse": 0}  # Among several arms, the first that occurs.


def compare(
    base: Annotated[Path, typer.Argument(metavar="BASE", help="The run to keep up with.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The run to judge.")],
    margin: Annotated[float, typer.Option(metavar="POINTS", help="How large a drop is still no worse.")] = 5,
    arm: options.OneArm = None,
    measure: options.About = None,
    trials: Annotated[int | None, typer.Option(help="Count only so many trials of each task.")] = None,
    assume_same: Annotated[
        bool, typer.Option("--assume-same", help="Say that an edit to the check or the data changes no outcome.")
    ] = False,
    markdown: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write it for a pull request.")] = None,
    as_json: options.Json = False,
) -> None:
    """Check that a new run is no worse than a base run. Its errors and missing tasks count as failures.

    Exits with 0 if it is shown to be no worse, 1 if it is worse, 3 if the tasks are too few, and 2 for bad input
    or runs that cannot be compared.

    Example: reflexion-gym compare runs/main runs/branch --margin 5
    """
    if not 0 < margin < 100:
        raise ConfigError(f"--margin must be above 0 and below 100 points, not {margin:g}. Write 5 for five points.")
    trials = None if trials is None else require_count("--trials", trials)
    runs = load_run(base), load_run(new)
    pairs = {old.arm: (old, later) for old, later in paired_arms(*runs)}
    if arm is not None and arm not in pairs:
        raise unknown_name("arm", arm, pairs)
    if arm is None and (lacking := [name for name in runs[0].config["arms"] if name not in pairs]):
        raise ConfigError(f"{new} lacks the arm {lacking[0]!r}. Run it too, or choose one arm with --arm.")
    gates = [
        gate(*pair, margin / 100, measure=as_measure(measure), trials=trials, assume_same=assume_same)
        for name, pair in pairs.items()
        if arm in (None, name)
    ]
    if markdown is not None:
        require_no_run_file(markdown)
        with saving(markdown) as file:
            file.write(gate_markdown(gates))
    print(json.dumps(gates, indent=1) if as_json else printable(gate_text(gates)))
    answers = {each["answer"] for each in gates}
    raise typer.Exit(next(status for answer, status in _STATUSES.items() if answer in answers))
