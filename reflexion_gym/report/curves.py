"""A run's curves, in the one form that both the report and the plot draw."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from reflexion_gym.report.paper import PaperCurves

# Okabe and Ito's colours, which people with colour blindness can tell apart. report.css has the same.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")


class Point(NamedTuple):
    x: int
    rate: float
    low: float
    high: float


class Curve(NamedTuple):
    label: str
    points: list[Point]
    style: int
    is_papers: bool = False


def _point(figures: Mapping[str, Any], by: str) -> Point:
    """One stream has no interval, and so no band."""
    return Point(figures[by], figures["rate"], *(figures["interval"] or [figures["rate"]] * 2))


def run_curves(
    summary: Mapping[str, Any], by: Literal["trial", "tokens"], paper: PaperCurves | None = None
) -> list[Curve]:
    curves = [
        Curve(f"{name} ({arm['measure']})", [_point(each, by) for each in points], style)
        for style, (name, arm) in enumerate(summary["arms"].items())
        if (points := arm[f"by_{by}"])
    ]
    if paper and curves:
        for style, (name, solved) in enumerate(paper.solved.items()):
            rates = enumerate((count / paper.tasks for count in solved[: summary["max_trials"]]), 1)
            points = [Point(trial, rate, rate, rate) for trial, rate in rates]
            curves.append(Curve(f"paper, another model: {name}", points, style, is_papers=True))
    return curves
