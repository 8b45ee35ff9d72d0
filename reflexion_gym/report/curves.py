"""Runs and their curves, in the one form that the report, the plot and the notebook draw."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from reflexion_gym.analysis.run import Run, Summary, results_of, run_names
from reflexion_gym.core.errors import ReflexionWarning
from reflexion_gym.report.paper import PaperCurves, paper_curves
from reflexion_gym.report.styles import COLOURS, Style, paper_style, styles_by_arm

Axis = Literal["trial", "tokens", "position"]
AXIS_TITLES = {"trial": "Trial", "tokens": "Token budget per task", "position": "Position in the stream"}
_MOST_WITH_ALL_INTERVALS = 3


class Point(NamedTuple):
    x: float
    rate: float
    low: float
    high: float
    place: str


class Curve(NamedTuple):
    name: str
    measure: str
    points: list[Point]
    style: Style

    @property
    def is_papers(self) -> bool:
        return self.style.css_class == "paper"


class ShownRun(NamedTuple):
    name: str
    run: Run
    summary: Summary
    styles: dict[str, Style]
    paper: PaperCurves | None

    def curves(self, by: Axis) -> list[Curve]:
        curves = [
            Curve(name, arm["measure"], [_point(each, by) for each in points], self.styles[name])
            for name, arm in self.summary["arms"].items()
            if (points := arm[f"by_{by}"])
        ]
        if self.paper and curves and by == "trial":
            for number, (name, solved) in enumerate(self.paper.solved.items()):
                rates = enumerate((count / self.paper.tasks for count in solved[: self.summary["max_trials"]]), 1)
                points = [Point(trial, rate, rate, rate, str(trial)) for trial, rate in rates]
                curves.append(Curve(f"paper, another model: {name}", "oracle", points, paper_style(number)))
        return curves


def shown_runs(runs: Sequence[Run], *, paper: bool = False) -> list[ShownRun]:
    summaries = [run.summary() for run in runs]
    styles = styles_by_arm([summary["arms"] for summary in summaries])
    papers = [_papers_curves(run) if paper else None for run in runs]
    return [ShownRun(*each) for each in zip(run_names(runs), runs, summaries, styles, papers, strict=True)]


def joint_curves(runs: Sequence[ShownRun]) -> list[Curve]:
    """Those of several runs on one pair of axes, which is fair only if they have finished the same tasks."""
    manifests = [results_of(each.run).manifest for each in runs]
    settings = {(manifest.env.name, frozenset(manifest.tasks.items())) for manifest in manifests}
    if len(runs) == 1 or len(settings) > 1 or any(each.paper or not each.summary["finished"] for each in runs):
        return []
    curves = [curve._replace(name=f"{each.name}: {curve.name}") for each in runs for curve in each.curves("trial")]
    return curves if len(curves) <= len(COLOURS) else []


def labels(curves: Sequence[Curve]) -> tuple[list[str], str]:
    """Each curve's label, and the measure if all have the same. If they do not, the labels name it."""
    measures = {curve.measure for curve in curves}
    if len(measures) == 1:
        return [curve.name for curve in curves], measures.pop()
    return [f"{curve.name} ({curve.measure})" for curve in curves], ""


def is_crowded(curves: Sequence[Curve]) -> bool:
    """Whether intervals would hide the curves. Then each shows only its last."""
    return sum(not curve.is_papers for curve in curves) > _MOST_WITH_ALL_INTERVALS


def extent(curves: Sequence[Curve]) -> tuple[float, float, float]:
    """Where an axis of evenly spaced points starts and ends, and their spacing."""
    places = sorted({point.x for curve in curves for point in curve.points})
    spacing = places[1] - places[0] if len(places) > 1 else 1
    return places[0] - spacing / 2, places[-1] + spacing / 2, spacing


def reaches_end(curve: Curve, curves: Sequence[Curve]) -> bool:
    """Only such a curve gets a line to its label, which for any other would look like a plateau."""
    return all(curve.points[-1].x >= other.points[-1].x for other in curves)


def side_steps(curves: Sequence[Curve], spacing: float, most: float) -> list[float]:
    """How far each curve moves along its axis, so that equal figures do not hide each other."""
    ours = sum(not curve.is_papers for curve in curves)
    step = min(most, 0.6 * spacing / ours)
    return [0 if curve.is_papers else (number - (ours - 1) / 2) * step for number, curve in enumerate(curves)]


def spread_out(wanted: Sequence[float], gap: float, low: float, high: float) -> list[float]:
    """Places for labels that keep their order and the gap, as near to the wanted ones as they can be."""
    order = sorted(range(len(wanted)), key=wanted.__getitem__)

    def start(group: list[int]) -> float:
        span = gap * (len(group) - 1)
        return max(low, min(high - span, sum(wanted[each] for each in group) / len(group) - span / 2))

    groups: list[list[int]] = []
    for number in order:
        groups.append([number])
        while len(groups) > 1 and start(groups[-2]) + gap * len(groups[-2]) > start(groups[-1]):
            groups[-2:] = [groups[-2] + groups[-1]]
    places = {number: start(group) + gap * rank for group in groups for rank, number in enumerate(group)}
    return [places[number] for number in range(len(wanted))]


def _point(figures: Mapping[str, Any], by: Axis) -> Point:
    low, high = figures["interval"] or [figures["rate"]] * 2  # One stream has no interval.
    first, last = figures.get("from", figures[by]), figures[by]
    place = f"{first:,} to {last:,}" if first < last else f"{last:,}"
    return Point((first + last) / 2, figures["rate"], low, high, place)


def _papers_curves(run: Run) -> PaperCurves | None:
    found = paper_curves(results_of(run).manifest)
    if found is None:
        warnings.warn(f"The paper has no curve for the setting of {run.path}.", ReflexionWarning, stacklevel=1)
    return found
