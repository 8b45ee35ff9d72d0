"""A run as a notebook shows it."""

from __future__ import annotations

from reflexion_gym.analysis.run import Run
from reflexion_gym.report.chart import chart
from reflexion_gym.report.curves import shown_runs
from reflexion_gym.report.templates import template


def notebook_html(run: Run) -> str:
    """It has no script and no style sheet, which a notebook would strip or apply to its own page."""
    (shown,) = shown_runs([run])
    charts = [chart(shown.curves("trial"), "trial"), chart(shown.curves("position"), "position")]
    return template("notebook").render(summary=shown.summary, charts=filter(None, charts))
