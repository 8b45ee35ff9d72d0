"""The curves as a figure for a paper."""

from __future__ import annotations

import io
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from reflexion_gym.core.errors import ConfigError, DataError, missing_extra
from reflexion_gym.evaluation.analysis.cautions import cautions, growth
from reflexion_gym.evaluation.analysis.run import Run, results_of
from reflexion_gym.evaluation.charts import curves as drawing
from reflexion_gym.evaluation.charts.curves import Axis, Curve
from reflexion_gym.report.shown_runs import ShownRun, joint_curves, shown_runs

_FORMATS = ("png", "pdf", "svg")
_PANEL_INCHES, _INCHES_PER_CHARACTER, _INCHES_PER_LINE = (4.2, 3.3), 0.062, 0.1
_COLUMNS = 2
_CAPTION_WIDTH = 78
_LABEL_GAP = 6  # in points of the rate
# Publishers refuse Type 3 fonts, and a name with two $ is no formula.
_STYLE = {
    "font.size": 9,
    "pdf.fonttype": 42,
    "text.parse_math": False,
    "lines.scale_dashes": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


class _Panel(NamedTuple):
    curves: list[Curve]
    by: Axis
    title: str
    caption: str


def write_plot(runs: Sequence[Run], path: Path, *, paper: bool = False) -> None:
    kind = path.suffix.lower().removeprefix(".")
    if kind not in _FORMATS:
        raise ConfigError(f"{path} must end in .png, .pdf or .svg.")
    try:
        from matplotlib import rc_context
    except ImportError as error:
        raise missing_extra("plot", "--plot") from error
    drawn = io.BytesIO()
    with rc_context(_STYLE):
        figure_of(shown_runs(runs, paper=paper)).savefig(drawn, format=kind, dpi=300)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(drawn.getvalue())
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error.strerror}. Choose a place that you can write to.") from None


def figure_of(runs: Sequence[ShownRun]) -> Any:
    from matplotlib.figure import Figure

    panels = list(_panels(runs))
    columns, rows = min(len(panels), _COLUMNS), -(-len(panels) // _COLUMNS)
    longest = max((len(label) for panel in panels for label in drawing.labels(panel.curves)[0]), default=0)
    width = _PANEL_INCHES[0] + _INCHES_PER_CHARACTER * longest
    height = _PANEL_INCHES[1] + _INCHES_PER_LINE * max(panel.caption.count("\n") for panel in panels)
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
    for position, panel in enumerate(panels, 1):
        _draw_panel(figure.add_subplot(rows, columns, position), panel)
    return figure


def _panels(runs: Sequence[ShownRun]) -> Iterator[_Panel]:
    def panel(curves: list[Curve], by: Axis, of: Sequence[ShownRun]) -> _Panel:
        name = f"{of[0].name}: " if len(of) == 1 < len(runs) else ""
        caveats = (f"{each.name}: {text}" if len(of) > 1 else text for each in of for text in _caveats(each) if text)
        bars = "Bars are 95% intervals" + ", at each curve's end" * drawing.is_crowded(curves)
        caption = textwrap.fill(" ".join([f"{bars}.", *caveats]), _CAPTION_WIDTH)
        repeats = {each.summary["repeats"] for each in of}
        times = f", {max(repeats)} repeats" * (len(repeats) == 1 < max(repeats))
        return _Panel(curves, by, f"{name}{of[0].summary['env']}, {of[0].summary['tasks']} tasks{times}", caption)

    if joint := joint_curves(runs):
        yield panel(joint, "trial", runs)
    for run in runs:
        if not joint:
            yield panel(run.curves("trial"), "trial", [run])
        if along_streams := run.curves("position"):
            yield panel(along_streams, "position", [run])


def _caveats(shown: ShownRun) -> Iterator[str]:
    """Returns the cautions to print on the figure, since it will be shown without its report."""
    summary, manifest = shown.summary, results_of(shown.run).manifest
    if not summary["finished"]:
        counted = min(arm["of"] for arm in summary["arms"].values())
        cause = ", as its budget stopped it" * summary["stopped_by_budget"]
        yield f"The run is unfinished{cause}: {counted} of {results_of(shown.run).jobs_per_arm} are counted."
    if summary["errors"]:
        yield f"{summary['errors']} errors count as unsolved, and the intervals allow for them."
    if refused := sum(arm["refused"] for arm in summary["arms"].values()):
        yield f"{refused} prompts that the model turned down count as failures."
    if thrown_away := sum(arm["thrown_away"] for arm in summary["arms"].values()):
        yield f"{thrown_away} lost attempts were played anew, and the intervals allow for that."
    if any(arm["answers_from_feedback"] for arm in summary["arms"].values()):
        yield "The feedback stated some answers."
    if summary["tokens_per_task"]:
        yield f"Each arm has {summary['tokens_per_task']:,} tokens a task."
    if manifest.stream_arms and summary["repeats"] == 1:
        yield "One stream gives no interval."
    for each in summary["comparisons"]:
        if each["not_compared"]:
            yield f"{each['a']} and {each['b']} are not comparable."
        elif each["also_differs"]:
            yield f"{each['a']} and {each['b']} also differ in {', '.join(each['also_differs'])}."
    yield from (
        manifest.caveat,
        manifest.graded_by,
        *cautions(manifest, len(shown.run.trials)),
        *growth(manifest),
        shown.paper.credit if shown.paper else "",
    )


def _draw_panel(axes: Any, panel: _Panel) -> None:
    curves, (labels, measure) = panel.curves, drawing.labels(panel.curves)
    counted = "First attempts solved (%)" if panel.by == "position" else f"Tasks solved (%){measure and ', '}{measure}"
    if curves and curves[0].about == "score":
        counted = "Mean score of first attempts" if panel.by == "position" else f"Mean score{measure and ', '}{measure}"
        axes.yaxis.set_major_formatter(lambda height, _: f"{height / 100:g}")
    axes.set(ylim=(-2, 102), xlabel=drawing.AXIS_TITLES[panel.by], ylabel=counted)
    axes.set_title(panel.title, fontsize=9)
    axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    axes.grid(axis="y", linewidth=0.4, alpha=0.5)
    below = {"xycoords": "axes fraction", "textcoords": "offset points", "va": "top"}
    axes.annotate(panel.caption, (0, 0), (0, -34), fontsize=6, color="0.3", **below)
    if not curves:
        return
    start, end, spacing = drawing.extent(curves)
    axes.set_xlim(start, end)
    shifts = drawing.side_steps(curves, spacing, (end - start) / 50)
    gap = min(_LABEL_GAP, 100 / len(curves))
    heights = drawing.spread_out([-100 * curve.points[-1].rate for curve in curves], gap, -100, 0)
    for curve, label, shift, height in zip(curves, labels, shifts, heights, strict=True):
        last = _draw_curve(axes, curve, shift, every_interval=not drawing.is_crowded(curves))
        place = (end + (end - start) * 0.04, -height)
        _draw_label(axes, curve, label, last if drawing.reaches_end(curve, curves) else place, place)


def _draw_curve(axes: Any, curve: Curve, shift: float, *, every_interval: bool) -> tuple[float, float]:
    """Draws one curve, and returns the place where it ends."""
    xs, rates = [point.x + shift for point in curve.points], [100 * point.rate for point in curve.points]
    for point in curve.points if every_interval else curve.points[-1:]:
        axes.vlines(point.x + shift, 100 * point.low, 100 * point.high, color=curve.style.colour, alpha=0.4)
    dashes = (0, [0.7 * each for each in curve.style.dashes]) if curve.style.dashes else "-"
    axes.plot(xs, rates, linestyle=dashes, linewidth=1.3, label=curve.name, **_marker(curve))
    return xs[-1], rates[-1]


def _draw_label(axes: Any, curve: Curve, label: str, last: tuple[float, float], place: tuple[float, float]) -> None:
    axes.plot(*zip(last, place, strict=True), color="0.75", linewidth=0.5, clip_on=False, scalex=False, zorder=1)
    axes.plot(*place, clip_on=False, scalex=False, **_marker(curve))
    axes.annotate(label, place, (6, 0), textcoords="offset points", va="center", fontsize=7.5, annotation_clip=False)


def _marker(curve: Curve) -> dict[str, Any]:
    size = 7.5 if curve.style.marker == "*" else 5.5
    return {"color": curve.style.colour, "marker": curve.style.marker, "markersize": size, "markeredgewidth": 0}
