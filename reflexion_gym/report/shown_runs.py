"""Runs with what the report and the plot draw of them: names, styles, curves and the paper's curves."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import NamedTuple

from reflexion_gym.core.errors import ReflexionWarning
from reflexion_gym.evaluation.analysis.run import Run, joint_summaries, results_of
from reflexion_gym.evaluation.analysis.summary import Summary
from reflexion_gym.evaluation.charts.curves import Axis, Curve, Point, arm_curves
from reflexion_gym.evaluation.charts.styles import COLOURS, Style, paper_style, styles_by_arm
from reflexion_gym.evaluation.records.manifest import Measure
from reflexion_gym.report.paper import PaperCurves, paper_curves


class ShownRun(NamedTuple):
    name: str
    run: Run
    summary: Summary
    styles: dict[str, Style]
    paper: PaperCurves | None

    def curves(self, by: Axis, about: Measure | None = None) -> list[Curve]:
        """Returns the curves of what the finding is about, but beside the paper's, which count success, of that."""
        about = about or ("success" if self.paper and by == "trial" else self.summary["about"])
        curves = arm_curves(self.summary, by, self.styles, about)
        if self.paper and curves and by == "trial" and about == "success":
            for number, (name, solved) in enumerate(self.paper.solved.items()):
                rates = enumerate((count / self.paper.tasks for count in solved[: self.summary["max_trials"]]), 1)
                points = [Point(trial, rate, rate, rate, str(trial)) for trial, rate in rates]
                curves.append(Curve(f"paper, another model: {name}", "oracle", points, paper_style(number)))
        return curves


def shown_runs(runs: Sequence[Run], *, paper: bool = False) -> list[ShownRun]:
    names, summaries = zip(*joint_summaries(runs), strict=True)
    styles = styles_by_arm([summary["arms"] for summary in summaries])
    papers = [_papers_curves(run) if paper else None for run in runs]
    return [ShownRun(*each) for each in zip(names, runs, summaries, styles, papers, strict=True)]


def joint_curves(runs: Sequence[ShownRun]) -> list[Curve]:
    """Returns several runs' curves for one chart, which is fair only if the runs have finished the same tasks."""
    manifests = [results_of(each.run).manifest for each in runs]
    settings = {(manifest.env.name, frozenset(manifest.tasks.items())) for manifest in manifests}
    if len(runs) == 1 or len(settings) > 1 or any(each.paper or not each.summary["finished"] for each in runs):
        return []
    about: Measure = "score" if all(each.summary["about"] == "score" for each in runs) else "success"
    curves = [
        curve._replace(name=f"{each.name}: {curve.name}") for each in runs for curve in each.curves("trial", about)
    ]
    return curves if len(curves) <= len(COLOURS) else []


def _papers_curves(run: Run) -> PaperCurves | None:
    found = paper_curves(results_of(run).manifest)
    if found is None:
        warnings.warn(f"The paper has no curve for the setting of {run.path}.", ReflexionWarning, stacklevel=1)
    return found
