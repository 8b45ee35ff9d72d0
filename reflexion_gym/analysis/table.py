"""Runs as one table for a paper, in Markdown, LaTeX or CSV."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from reflexion_gym.analysis import statistics
from reflexion_gym.analysis.export import write_csv
from reflexion_gym.analysis.run import Run, run_names
from reflexion_gym.analysis.scores import Figures
from reflexion_gym.core.errors import unknown_name

Row = dict[str, Any]

_HEADER = ("Run", "Arm", "Measure", "Trials", "Solved", "Rate (%)", "Tokens", "Against", "Difference", "Only", "p")
_TEXT_COLUMNS = ("Run", "Arm", "Measure", "Against")
_KEY = (
    "Brackets hold 95% intervals. A difference is in points, paired by task. "
    "Only gives the tasks that only the arm solved, and those that only the other did."
)
_MARKDOWN_MARK = re.compile(r"[\\`*_\[\]<>|&~$#!]")
_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{mark: f"{{{mark}}}" for mark in "[]*-`'"},  # In braces they form no ligature and no option.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
}


def table_text(runs: Sequence[Run], format: str) -> str:
    writers: dict[str, Callable[[list[Row]], str]] = {"markdown": _markdown, "latex": _latex, "csv": _csv}
    if format not in writers:
        raise unknown_name("format", format, writers)
    rows = [row for run, name in zip(runs, run_names(runs), strict=True) for row in _rows(name, run.summary())]
    tested = [row for row in rows if row["p_value"] is not None]
    for row, corrected in zip(tested, statistics.holm([row["p_value"] for row in tested]), strict=True):
        row["p_corrected"] = corrected
    return writers[format](rows)


def _rows(name: str, summary: Figures) -> Iterator[Row]:
    for arm, figures in summary["arms"].items():
        compared: Figures = next((each for each in summary["comparisons"] if each["a"] == arm), {})
        # An imported arm that went on for longer than its baseline is shown where the two are compared.
        trials = compared["max_trials"][0] if compared else figures["max_trials"]
        shown = next((point for point in figures["by_trial"] if point["trial"] == trials), figures)
        remarks = [f"{arm} is not compared, as {compared['not_compared']}."] if compared.get("not_compared") else []
        if compared.get("also_differs") and not remarks:
            remarks = [f"{arm} and {compared['b']} also differ in {', '.join(compared['also_differs'])}."]
        yield {
            "run": name,
            "arm": arm,
            "measure": figures["measure"],
            "max_trials": trials,
            "tokens_per_task": summary["tokens_per_task"],
            **{key: shown[key] for key in ("solved", "of", "unknown", "rate")},
            **dict(zip(("rate_low", "rate_high"), shown["interval"] or (None, None), strict=True)),
            **{key: figures[key] if trials == figures["max_trials"] else None for key in ("tokens", "cost")},
            "baseline": figures["baseline"],
            "difference": compared.get("difference"),
            **dict(zip(("difference_low", "difference_high"), compared.get("interval") or (None, None), strict=True)),
            "only_arm": compared.get("only_a"),
            "only_baseline": compared.get("only_b"),
            "p_value": compared.get("p_value"),
            "p_corrected": None,
            "notes": [*(note for note in summary["notes"] if "Holm's method" not in note), *remarks],
        }


def _grid(rows: list[Row]) -> tuple[list[list[str]], list[str]]:
    """The cells under their header, and the notes."""
    tested = sum(row["p_value"] is not None for row in rows)
    grid = [[*_HEADER, "p, corrected"], *map(_cells, rows)]
    runs_by_note: dict[str, dict[str, None]] = {}
    for row in rows:
        for note in row["notes"]:
            runs_by_note.setdefault(note, {})[row["run"]] = None
    runs = len({row["run"] for row in rows})
    notes = [note if len(named) == runs else f"{', '.join(named)}: {note}" for note, named in runs_by_note.items()]
    key = _KEY + f" The correction is Holm's, for the {tested} comparisons of this table." * (tested > 1)
    return [cells if tested > 1 else cells[:-1] for cells in grid], [key, *notes]


def _cells(row: Row) -> list[str]:
    def share(name: str, sign: str = "") -> str:
        if row[name] is None:
            return ""
        return f"{100 * row[name]:{sign}.1f} [{100 * row[f'{name}_low']:.1f}, {100 * row[f'{name}_high']:.1f}]"

    is_tested, budget = row["p_value"] is not None, row["tokens_per_task"]
    limits = [str(row["max_trials"] or ""), f"within {budget:,} tokens" if budget else ""]
    return [
        row["run"],
        row["arm"],
        row["measure"],
        " ".join(filter(None, limits)),
        f"{row['solved']}/{row['of']}" + f", {row['unknown']} unknown" * bool(row["unknown"]),
        share("rate"),
        "unknown" if row["tokens"] is None else f"{row['tokens']:,}",
        row["baseline"] or "",
        share("difference", "+") or "not compared" * bool(row["baseline"]),
        f"{row['only_arm']}, {row['only_baseline']}" if is_tested else "",
        *(_p_value(row[name]) if is_tested else "" for name in ("p_value", "p_corrected")),
    ]


def _p_value(value: float) -> str:
    return f"{value:.2g}" if value >= 0.001 else f"{value:.1e}".replace("e-0", "e-")


def _markdown(rows: list[Row]) -> str:
    def escaped(text: str) -> str:
        return _MARKDOWN_MARK.sub(r"\\\g<0>", _one_line(text))

    (header, *body), notes = _grid(rows)
    is_text = [name in _TEXT_COLUMNS for name in header]
    lines = [header, ["---" if text else "--:" for text in is_text]]
    lines += [[escaped(cell) if text else cell for cell, text in zip(cells, is_text, strict=True)] for cells in body]
    return "".join(
        [*(f"| {' | '.join(cells)} |\n" for cells in lines), "\n", *(f"- {escaped(each)}\n" for each in notes)]
    )


def _latex(rows: list[Row]) -> str:
    def escaped(text: str) -> str:
        return "".join(_LATEX.get(mark, mark) for mark in _one_line(text))

    def number(text: str) -> str:
        return re.sub(r"(\d\.\d)e(-\d+)|-(?=\d)", lambda m: rf"${m[1]}\cdot10^{{{m[2]}}}$" if m[1] else "$-$", text)

    (header, *body), notes = _grid(rows)
    is_text = [name in _TEXT_COLUMNS for name in header]
    lines = [
        [escaped(cell) if text else number(cell) for cell, text in zip(cells, is_text, strict=True)] for cells in body
    ]
    first, *rest = (" & ".join(cells) + r" \\" for cells in [list(map(escaped, header)), *lines])
    columns = "".join("l" if text else "r" for text in is_text)
    tabular = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", first, r"\hline", *rest, r"\hline", r"\end{tabular}"]
    return "\n".join([*tabular, "", rf"{{\footnotesize {' '.join(map(escaped, notes))}\par}}", ""])


def _csv(rows: list[Row]) -> str:
    write_csv(file := io.StringIO(), ({**row, "notes": " ".join(row["notes"])} for row in rows))
    return file.getvalue()


def _one_line(text: str) -> str:
    return " ".join("".join(mark if mark.isprintable() else " " for mark in text).split())
