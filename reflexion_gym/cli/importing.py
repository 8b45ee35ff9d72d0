"""`reflexion-gym import`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, cast

import typer

from reflexion_gym.cli.output import printable
from reflexion_gym.cli.report import add_report
from reflexion_gym.core.errors import ConfigError, unknown_name
from reflexion_gym.evaluation.analysis.importing.folders import import_runs
from reflexion_gym.evaluation.analysis.run import joint_summaries, load_runs
from reflexion_gym.evaluation.analysis.summary_text import COUNTINGS
from reflexion_gym.evaluation.analysis.table import table_text
from reflexion_gym.evaluation.records.manifest import MEASURES, Counting


def import_results(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="Tables, logs, the paper's folders, or folders of these."),
    ],
    out: Annotated[Path, typer.Option(metavar="RUN", help="The new run folder.")],
    baseline: Annotated[
        str | None, typer.Option(help="The arm to compare with. By default, one named retry, base or control.")
    ] = None,
    measure: Annotated[
        str | None, typer.Option(help="oracle if any successful trial counts, pass@1 if only the last trial does.")
    ] = None,
    note: Annotated[str, typer.Option(help="A credit or a caution, to show with every figure.")] = "",
    scorer: Annotated[
        str | None, typer.Option(help="Inspect's scorer, or lm-evaluation-harness's metric. By default the first.")
    ] = None,
    by: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Make one run for each value of this column.")
    ] = None,
) -> None:
    """Make a run of another tool's outcomes and transcripts.

    It reads tables, chats, and logs of Inspect, tau-bench, tau2-bench, lm-evaluation-harness or the Reflexion paper.

    A table needs the columns arm, task_id, and success or score. A chat needs its messages, and a rating or success.

    Example: reflexion-gym import results.csv --out runs/theirs
    """
    if measure in MEASURES:
        raise ConfigError(
            f"An import keeps both success and score. Give --measure {measure} to table or compare instead."
        )
    if measure not in (None, *COUNTINGS):
        raise unknown_name("measure", measure, COUNTINGS)
    import_runs(paths, out, cast("Counting | None", measure), baseline, note, scorer, by or ())
    runs = load_runs([out])
    print(printable(str(runs[0].summary()) if len(runs) == 1 else table_text(joint_summaries(runs), "markdown")))
    add_report(runs, out)
