"""`reflexion-gym table`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from reflexion_gym.cli import options
from reflexion_gym.cli.output import printable
from reflexion_gym.evaluation.analysis.run import joint_summaries, load_runs
from reflexion_gym.evaluation.analysis.table import table_text
from reflexion_gym.evaluation.records.folder import require_no_run_file
from reflexion_gym.plumbing.files.writing import saving

_BY_SUFFIX = {".tex": "latex", ".csv": "csv"}


def table(
    folders: options.RunPaths,
    format: Annotated[
        str | None, typer.Option(help="markdown, latex or csv. By default, what the name of --out implies.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A file. By default the table is printed.")] = None,
    measure: options.About = None,
) -> None:
    """Print runs as one table, with each arm against its baseline.

    Example: reflexion-gym table runs/first runs/second --format latex --out table.tex
    """
    format = format or _BY_SUFFIX.get(out.suffix.lower() if out else "", "markdown")
    text = table_text(joint_summaries(load_runs(folders), measure), format)
    if out is None:
        print(printable(text), end="")
        return
    require_no_run_file(out)
    with saving(out, encoding="utf-8-sig" if format == "csv" else "utf-8") as file:
        file.write(text)
    print(f"Wrote {out}.")
