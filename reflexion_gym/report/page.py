"""One self-contained HTML file for one or several runs."""

from __future__ import annotations

import base64
import hashlib
import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from reflexion_gym.analysis.run import Run, results_of, run_names
from reflexion_gym.analysis.summary_text import MEASURES, dollars, seconds_spent, tokens_spent
from reflexion_gym.core.errors import ReflexionWarning
from reflexion_gym.files.writing import saving
from reflexion_gym.report.chart import chart
from reflexion_gym.report.curves import COLOURS, run_curves
from reflexion_gym.report.paper import PaperCurves, paper_curves
from reflexion_gym.report.stories import task_rows
from reflexion_gym.store.folder import require_no_run_file

FILE_NAME = "report.html"
_FOLDER = Path(__file__).parent
_REASONS = {
    "gave-up": "gave up",
    "cut-off": "was cut off at the token limit",
    "finished": "ended without success",
    "step-limit": "ran out of steps",
    "loop": "repeated itself",
    "unknown": "for no recorded reason",
}


def write_report(runs: Sequence[Run], path: Path, *, paper: bool = False) -> None:
    require_no_run_file(path)
    script = (_FOLDER / "report.js").read_text(encoding="utf-8")
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "dollars": dollars,
        "percent": _percent,
        "count": "{:,}".format,
        "script_data": _script_data,
    }
    pieces = templates.get_template("report.html.jinja").generate(
        runs=[_view(run, name, paper) for run, name in zip(runs, run_names(runs), strict=True)],
        style=(_FOLDER / "report.css").read_text(encoding="utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        reasons=_REASONS,
        styles=len(COLOURS),
        tokens_spent=tokens_spent,
        seconds_spent=seconds_spent,
    )
    with saving(path) as file:
        file.writelines(pieces)


def overlay(run: Run, asked: bool) -> PaperCurves | None:
    found = paper_curves(results_of(run).manifest) if asked else None
    if asked and found is None:
        warnings.warn(f"The paper has no curve for the setting of {run.path}.", ReflexionWarning, stacklevel=1)
    return found


def _view(run: Run, name: str, paper: bool) -> dict[str, Any]:
    summary, papers = run.summary(), overlay(run, paper)
    by_trial, by_tokens = run_curves(summary, "trial", papers), run_curves(summary, "tokens")
    measures = {arm["measure"] for arm in summary["arms"].values()}
    models = (role.model for arm in results_of(run).manifest.arms.values() for role in arm.roles.values())
    return {
        "name": name,
        "summary": summary,
        "config": run.config,
        "models": list(dict.fromkeys(model["name"] for model in models if model)),
        "measures": [text for measure, text in MEASURES.items() if measure in measures],
        "by_trial": chart(by_trial, by_tokens=False) if by_trial else None,
        "by_tokens": chart(by_tokens, by_tokens=True) if by_tokens else None,
        "credit": papers and papers.credit,
        "rows": task_rows(results_of(run)),
    }


def _script_data(value: Any) -> str:
    """JSON in which no text can end the element that holds it."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


def _percent(share: float) -> str:
    """Nearly all never reads as all, nor nearly none as none."""
    return f"{min(max(share, 0.001), 0.999):.1%}" if 0 < min(share, 1 - share) < 0.01 else f"{share:.0%}"
