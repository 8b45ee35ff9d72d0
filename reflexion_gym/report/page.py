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

from reflexion_gym.evaluation.analysis.run import Run, results_of
from reflexion_gym.evaluation.analysis.summary_text import (
    amount_paid,
    countings,
    dollars,
    env_spends,
    env_tokens,
    has_retries,
    has_scores,
    rate_with_interval,
    seconds_spent,
    tokens_spent,
)
from reflexion_gym.evaluation.analysis.table import TEXT_COLUMNS, table_grid, table_rows
from reflexion_gym.evaluation.charts.layout import chart
from reflexion_gym.evaluation.charts.styles import COLOURS
from reflexion_gym.evaluation.charts.templates import templates
from reflexion_gym.evaluation.records.folder import require_no_run_file
from reflexion_gym.evaluation.records.manifest import Measure
from reflexion_gym.plumbing.files.writing import saving
from reflexion_gym.report.learning import LearningView
from reflexion_gym.report.shown_runs import ShownRun, joint_curves, shown_runs
from reflexion_gym.report.task_rows import knows_notes, task_rows

FILE_NAME = "report.html"
_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = ("elements.js", "story.js", "grid.js", "address.js")
_UNBROKEN_PIECE = re.compile(r"\[.*?\]|\S+")  # A narrow column wraps between these, and never within a number.
_REASONS = {
    "gave-up": "gave up",
    "cut-off": "was cut off at the token limit",
    "finished": "ended without success",
    "step-limit": "ran out of steps",
    "loop": "repeated itself",
    "unknown": "for no recorded reason",
}


def write_report(runs: Sequence[Run], path: Path, *, paper: bool = False, learning: LearningView | None = None) -> None:
    """Writes the page. With `learning`, that comes first, and the runs are its test, if that is finished."""
    require_no_run_file(path)
    shown = shown_runs(runs, paper=paper) if runs else []
    script = "".join((_ASSETS / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    pieces = _template().generate(
        runs=list(map(_view, shown)),
        learning=learning,
        joint=chart(joint_curves(shown), "trial") if shown else None,
        table=_table(shown) if shown else None,
        text_columns=TEXT_COLUMNS,
        style=(_ASSETS / "report.css").read_text(encoding="utf-8"),
        colours=COLOURS,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        reasons=_REASONS,
    )
    with saving(path) as file:
        file.writelines(pieces)


@functools.cache
def _template() -> jinja2.Template:
    environment = templates(_ASSETS)
    environment.filters |= {
        "amount_paid": amount_paid,
        "count": "{:,}".format,
        "dollars": dollars,
        "script_data": _script_data,
        "env_spends": env_spends,
        "env_tokens": env_tokens,
        "rate_with_interval": rate_with_interval,
        "seconds_spent": seconds_spent,
        "tokens_spent": tokens_spent,
        "unbroken_pieces": _UNBROKEN_PIECE.findall,
    }
    return environment.get_template("report.html.jinja")


def _script_data(value: Any) -> str:
    """JSON in which no text can end the element that holds it."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


def _table(runs: Sequence[ShownRun]) -> dict[str, Any]:
    """The cells of `reflexion-gym table`, each row by column."""
    (header, *body), notes = table_grid(table_rows((each.name, each.summary) for each in runs))
    return {"header": header, "rows": [dict(zip(header, cells, strict=True)) for cells in body], "notes": notes}


def _view(shown: ShownRun) -> dict[str, Any]:
    results = results_of(shown.run)
    by_trial = shown.curves("trial")
    other: Measure = "success" if by_trial and by_trial[0].about == "score" else "score"
    models = (role.model for arm in results.manifest.arms.values() for role in arm.roles.values())
    return {
        "name": shown.name,
        "summary": shown.summary,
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
        "knows_notes": knows_notes(results),
        "rows": task_rows(results),
    }
