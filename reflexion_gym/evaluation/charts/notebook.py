"""A run's summary as a notebook shows it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from reflexion_gym.evaluation.charts.curves import arm_curves
from reflexion_gym.evaluation.charts.layout import chart
from reflexion_gym.evaluation.charts.styles import styles_by_arm
from reflexion_gym.evaluation.charts.templates import templates


def notebook_html(summary: Mapping[str, Any]) -> str:
    """Returns HTML without a script or a style sheet, which a notebook would strip or apply to its own page."""
    (styles,) = styles_by_arm([summary["arms"]])
    by_trial = chart(arm_curves(summary, "trial", styles), "trial")
    by_position = chart(arm_curves(summary, "position", styles), "position")
    charts = filter(None, [by_trial, by_position])
    return templates().get_template("notebook.html.jinja").render(summary=summary, charts=charts)
