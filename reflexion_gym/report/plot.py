"""The curves by trial as a figure for a paper."""

from __future__ import annotations

import io
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from reflexion_gym.analysis.findings import cautions
from reflexion_gym.analysis.run import Run, results_of, run_names
from reflexion_gym.core.errors import ConfigError, DataError, missing_extra
from reflexion_gym.report.curves import COLOURS, Curve, run_curves
from reflexion_gym.report.page import overlay

_FORMATS = ("png", "pdf", "svg")
_MARKERS = "os^Dv<"
_DASHES = (":", "--", "-.", (0, (5, 1, 1, 1, 1, 1)))
_PANEL_INCHES = (4.4, 3.7)
_COLUMNS = 3
_CAPTION_WIDTH = 78
# Publishers refuse Type 3 fonts, and a name with two $ is no formula.
_STYLE = {
    "font.size": 9,
    "pdf.fonttype": 42,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def write_plot(runs: Sequence[Run], path: Path, *, paper: bool = False) -> None:
    kind = path.suffix.lower().removeprefix(".")
    if kind not in _FORMATS:
        raise ConfigError(f"{path} must end in .png, .pdf or .svg.")
    try:
        from matplotlib import rc_context
        from matplotlib.figure import Figure
    except ImportError as error:
        raise missing_extra("plot", "--plot") from error
    columns, rows = min(len(runs), _COLUMNS), -(-len(runs) // _COLUMNS)
    drawn = io.BytesIO()
    with rc_context(_STYLE):
        figure = Figure(figsize=(_PANEL_INCHES[0] * columns, _PANEL_INCHES[1] * rows), layout="constrained")
        for position, (run, name) in enumerate(zip(runs, run_names(runs), strict=True), 1):
            _draw_run(figure.add_subplot(rows, columns, position), run, name if len(runs) > 1 else "", paper)
        figure.savefig(drawn, format=kind, dpi=300)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(drawn.getvalue())
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error.strerror}. Choose a place that you can write to.") from None


def _draw_run(axes: Any, run: Run, name: str, paper: bool) -> None:
    summary, papers = run.summary(), overlay(run, paper)
    curves = run_curves(summary, "trial", papers)
    lines = [_draw_curve(axes, curve) for curve in curves]
    counted = min(arm["of"] for arm in summary["arms"].values())
    axes.set(ylim=(0, 102), xlim=(0.7, summary["max_trials"] + 0.3), xlabel="Trial", ylabel="Tasks solved (%)")
    axes.set_title(f"{name}{name and ': '}{summary['env']}, {summary['tasks']} tasks", fontsize=9)
    axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    axes.grid(axis="y", linewidth=0.4, alpha=0.5)
    axes.legend(lines, [curve.label for curve in curves], frameon=False, fontsize=7.5)
    # A figure travels without its report, so it carries its own caveats.
    caption = [
        "Bands are 95% intervals.",
        "" if summary["finished"] else f"The run is unfinished: {counted} are counted.",
        f"{summary['errors']} errors count as unsolved, and the bands allow for them." if summary["errors"] else "",
        f"Each arm has {summary['tokens_per_task']:,} tokens a task." if summary["tokens_per_task"] else "",
        *(
            f"{each['a']} and {each['b']} are not comparable."
            for each in summary["comparisons"]
            if each["not_compared"]
        ),
        *(
            f"{each['a']} and {each['b']} also differ in {', '.join(each['also_differs'])}."
            for each in summary["comparisons"]
            if each["also_differs"] and not each["not_compared"]
        ),
        results_of(run).manifest.caveat,
        *cautions(results_of(run).manifest, len(run.trials)),
        papers.credit if papers else "",
    ]
    text = textwrap.fill(" ".join(filter(None, caption)), _CAPTION_WIDTH)
    axes.annotate(
        text, (0, 0), (0, -34), xycoords="axes fraction", textcoords="offset points", va="top", fontsize=6, color="0.3"
    )


def _draw_curve(axes: Any, curve: Curve) -> Any:
    trials, *shares = zip(*curve.points, strict=True)
    rates, lows, highs = ([100 * share for share in each] for each in shares)
    if curve.is_papers:
        return axes.plot(trials, rates, color="0.45", linestyle=_DASHES[curve.style], linewidth=1.1, marker=".")[0]
    colour = COLOURS[curve.style % len(COLOURS)]
    axes.fill_between(trials, lows, highs, color=colour, alpha=0.15, linewidth=0 if len(trials) > 1 else 8)
    return axes.plot(
        trials, rates, color=colour, marker=_MARKERS[curve.style % len(_MARKERS)], markersize=5, fillstyle="none"
    )[0]
