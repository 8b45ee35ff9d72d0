"""Curves, in the one form that the report, the plot and the notebook draw."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from reflexion_gym.evaluation.charts.styles import Style
from reflexion_gym.evaluation.records.manifest import Measure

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
    about: Measure = "success"

    @property
    def is_papers(self) -> bool:
        return self.style.css_class == "paper"


def arm_curves(
    summary: Mapping[str, Any], by: Axis, styles: Mapping[str, Style], about: Measure | None = None
) -> list[Curve]:
    """Returns a curve for each arm that has points on that axis. By default it shows what the finding is about."""
    about = about or summary["about"]
    return [
        Curve(name, arm["measure"], [_point(each, by, about) for each in points], styles[name], about)
        for name, arm in summary["arms"].items()
        if (points := arm[f"by_{by}"])
    ]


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
    """Returns whether the curve runs to the end of the axis. For a shorter one, a line to its label would mislead."""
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


def _point(figures: Mapping[str, Any], by: Axis, about: Measure) -> Point:
    value, interval = (
        figures[key] for key in (("score", "score_interval") if about == "score" else ("rate", "interval"))
    )
    low, high = interval or (value, value)  # One stream has no interval.
    first, last = figures.get("from", figures[by]), figures[by]
    place = f"{first:,} to {last:,}" if first < last else f"{last:,}"
    return Point((first + last) / 2, value, low, high, place)
