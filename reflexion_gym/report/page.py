"""One self-contained HTML file for one or several runs."""

from __future__ import annotations

import base64
import functools
import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from reflexion_gym.evaluation.analysis.cautions import Caution, run_cautions
from reflexion_gym.evaluation.analysis.headlines import evidence_lines, joint_headline
from reflexion_gym.evaluation.analysis.run import Run, results_of
from reflexion_gym.evaluation.analysis.summary_text import (
    amount_paid,
    countings,
    has_retries,
    has_scores,
    reason_in_words,
)
from reflexion_gym.evaluation.analysis.table import TEXT_COLUMNS, table_grid, table_rows
from reflexion_gym.evaluation.analysis.why import items_differ
from reflexion_gym.evaluation.charts.layout import chart
from reflexion_gym.evaluation.charts.styles import COLOURS
from reflexion_gym.evaluation.charts.templates import templates
from reflexion_gym.evaluation.records.folder import require_no_run_file
from reflexion_gym.evaluation.records.manifest import Measure
from reflexion_gym.plumbing.files.writing import saving
from reflexion_gym.report.arm_tables import cost_table, pass_hat_table, verdict_table
from reflexion_gym.report.filters import caution_tag, filters_of
from reflexion_gym.report.learning import LearningView
from reflexion_gym.report.shown_runs import ShownRun, joint_curves, shown_runs
from reflexion_gym.report.task_rows import task_rows

FILE_NAME = "report.html"
_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = ("elements.js", "story.js", "grid.js", "address.js")
_UNBROKEN_PIECE = re.compile(r"\[.*?\],?|\S+")  # A narrow column wraps between these, never within a number.


def write_report(runs: Sequence[Run], path: Path, *, paper: bool = False, learning: LearningView | None = None) -> None:
    """Writes the page. With `learning`, that comes first, and the runs are its test, if that is finished."""
    require_no_run_file(path)
    shown = shown_runs(runs, paper=paper) if runs else []
    script = "".join((_ASSETS / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    cautions = list(map(_cautions, shown))
    common = _common_cautions(cautions)
    pieces = _template().generate(
        runs=[
            _view(each, [caution for caution in own if caution.text not in common], learning)
            for each, own in zip(shown, cautions, strict=True)
        ],
        learning=learning,
        joint=_joint_view(shown, common) if len(shown) > 1 else None,
        text_columns=TEXT_COLUMNS,
        style=(_ASSETS / "report.css").read_text(encoding="utf-8"),
        colours=COLOURS,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    with saving(path) as file:
        file.writelines(pieces)


@functools.cache
def _template() -> jinja2.Template:
    environment = templates(_ASSETS)
    environment.filters |= {
        "amount_paid": amount_paid,
        "count": "{:,}".format,
        "items_differ": items_differ,
        "script_data": _script_data,
        "unbroken_pieces": _UNBROKEN_PIECE.findall,
    }
    return environment.get_template("report.html.jinja")


def _script_data(value: Any) -> str:
    """JSON in which no text can end the element that holds it."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


def _table(runs: Sequence[ShownRun]) -> dict[str, Any]:
    """The cells of `reflexion-gym table`, each row by column."""
    (header, *body), notes = table_grid(table_rows((each.name, each.summary) for each in runs))
    return {"header": header, "rows": [dict(zip(header, cells, strict=True)) for cells in body], "key": notes[0]}


def _cautions(shown: ShownRun) -> list[Caution]:
    """Returns the summary's notes, with the tasks that they are about."""
    summary = shown.summary
    return list(run_cautions(results_of(shown.run), summary["arms"], summary["comparisons"], summary["paid"]))


def _common_cautions(by_run: Sequence[Sequence[Caution]]) -> list[str]:
    """Returns the cautions that several runs all have. One that links to a run's tasks stays with that run."""
    if len(by_run) < 2:
        return []
    first, *others = ([each.text for each in cautions if not each.jobs] for cautions in by_run)
    return [text for text in first if all(text in texts for texts in others)]


def _joint_view(runs: Sequence[ShownRun], cautions: Sequence[str]) -> dict[str, Any]:
    return {
        "headline": joint_headline([each.summary for each in runs]),
        "cautions": cautions,
        "table": _table(runs),
        "chart": chart(joint_curves(runs), "trial"),
    }


def _view(shown: ShownRun, cautions: Sequence[Caution], learning: LearningView | None) -> dict[str, Any]:
    results, summary = results_of(shown.run), shown.summary
    filters = filters_of(results, summary, cautions)
    reasons = (reason for arm in summary["arms"].values() for reason in arm["failures"])
    evaluators = {name: arm.evaluator.name for name, arm in results.manifest.arms.items()}
    by_trial = shown.curves("trial")
    other: Measure = "success" if by_trial and by_trial[0].about == "score" else "score"
    models = (role.model for arm in results.manifest.arms.values() for role in arm.roles.values())
    return {
        "name": shown.name,
        "summary": summary,
        "evidence": evidence_lines(summary),
        "cautions": [each.text for each in cautions],
        "caution_tags": {each.text: caution_tag(each) for each in cautions},
        "styles": shown.styles,
        "config": shown.run.config,
        "imported": results.manifest.imported,
        "has_only_outcomes": results.has_only_outcomes,
        "models": list(dict.fromkeys(model["name"] for model in models if model)),
        "measures": countings(shown.summary),
        "table": _table([shown]),
        "by_trial": chart(by_trial, "trial"),
        "other_by_trial": chart(shown.curves("trial", other), "trial") if has_scores(shown.summary) else None,
        "by_tokens": chart(shown.curves("tokens"), "tokens") if has_retries(shown.summary) else None,
        "by_position": chart(shown.curves("position"), "position"),
        "credit": shown.paper and shown.paper.credit,
        "pass_hat_table": pass_hat_table(summary),
        "verdict_table": verdict_table(summary, evaluators),
        "cost_table": cost_table(summary, "Cost of the test" if learning else "Cost"),
        "reasons": {reason: reason_in_words(reason) for reason in reasons},
        "filters": {each.tag: each for each in filters},
        "filter_buttons": [(each.tag, each.label, each.meaning, each.offered) for each in filters],
        "rows": task_rows(results, filters, learning.origins.links if learning else None),
    }
