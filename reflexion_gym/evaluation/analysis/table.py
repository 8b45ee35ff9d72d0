"""Runs as one table for a paper, in Markdown, LaTeX or CSV."""

from __future__ import annotations

import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from reflexion_gym.core.errors import unknown_name
from reflexion_gym.evaluation.analysis.export import write_csv
from reflexion_gym.evaluation.analysis.scores import Figures
from reflexion_gym.evaluation.analysis.summary_text import dollars, tokens_spent

Row = dict[str, Any]

TEXT_COLUMNS = ("Run", "Arm", "Measure", "Against")
_KEY = (
    "Brackets hold 95% intervals. A difference is in percentage points, paired by task. "
    "The column Only counts the tasks that only the arm solved, and then those that only its baseline solved, "
    "once for each repeat."
)
_SCORES_KEY = (
    " Score is the mean score, from 0 to 1. Where the finding is about it, p is that of the score's difference, and "
    "Only counts the higher and the lower scores."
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


def table_text(summaries: Iterable[tuple[str, Figures]], format: str) -> str:
    writers: dict[str, Callable[[list[Row]], str]] = {"markdown": _markdown, "latex": _latex, "csv": _csv}
    if format not in writers:
        raise unknown_name("format", format, writers)
    return writers[format](table_rows(summaries))


def table_rows(summaries: Iterable[tuple[str, Figures]]) -> list[Row]:
    """Returns one row for each arm of each named run."""
    return [row for name, summary in summaries for row in _rows(name, summary)]


def _rows(name: str, summary: Figures) -> Iterator[Row]:
    for arm, figures in summary["arms"].items():
        compared: Figures = next((each for each in summary["comparisons"] if each["a"] == arm), {})
        remarks = [f"{arm} is not compared, as {compared['not_compared']}."] if compared.get("not_compared") else []
        if compared.get("also_differs") and not remarks:
            remarks = [f"{arm} and {compared['b']} also differ in {', '.join(compared['also_differs'])}."]
        if compared.get("measures_disagree"):
            remarks.append(f"Success and score disagree on whether {arm} is better than {compared['b']}.")
        if summary["graded_by"]:
            remarks.append(summary["graded_by"])
        by_measure = {each["about"]: each for each in (compared, compared.get("other")) if each}
        yield {
            "run": name,
            "arm": arm,
            "measure": figures["measure"],
            "max_trials": figures["max_trials"],
            "tokens_per_task": summary["tokens_per_task"],
            **{key: figures[key] for key in ("solved", "of", "unknown")},
            **_with_interval("rate", figures["rate"], figures["interval"]),
            **{key: figures[key] for key in ("tokens", "cost")},
            "baseline": figures["baseline"],
            **_difference_columns("difference", by_measure.get("success", {})),
            "pairs_with_errors": compared.get("left_out_for_errors"),
            "only_arm": compared.get("only_a"),
            "only_baseline": compared.get("only_b"),
            "p_value": compared.get("p_value"),
            "p_corrected": compared.get("p_corrected"),
            "notes": [*(note for note in summary["notes"] if "Holm's method" not in note), *remarks],
            "corrected_for": compared.get("corrected_for"),
            "too_few_streams": compared.get("too_few_streams"),
            **_pass_hat_columns(figures),
            "about": summary["about"],
            **_with_interval("score", figures["score"], figures["score_interval"]),
            **_difference_columns("score_difference", by_measure.get("score", {})),
            "known_tokens": figures["known_tokens"],
            "ahead": compared.get("ahead"),
            "behind": compared.get("behind"),
            "failures_fixed": None if figures["max_trials"] == 1 else sum(each["fixed"] for each in figures["fixes"]),
        }


def _difference_columns(name: str, compared: Figures) -> Row:
    return _with_interval(name, compared.get("difference"), compared.get("interval"))


def _with_interval(name: str, value: float | None, interval: Sequence[float] | None) -> Row:
    low, high = interval or (None, None)
    return {name: value, f"{name}_low": low, f"{name}_high": high}


def _pass_hat_columns(figures: Figures) -> Row:
    """Returns pass^k for all of the run's repeats."""
    last: Figures = (
        figures["pass_hat"][-1] if figures["pass_hat"] else {"k": None, "rate": None, "interval": (None, None)}
    )
    low, high = last["interval"]
    return {"pass_hat_k": last["k"], "pass_hat": last["rate"], "pass_hat_low": low, "pass_hat_high": high}


def table_grid(rows: list[Row]) -> tuple[list[list[str]], list[str]]:
    """The cells under their header, and the notes."""
    tested = max((row["corrected_for"] or 0 for row in rows), default=0)
    has_repeats = any(row["pass_hat_k"] for row in rows)
    has_scores = any(row["score"] is not None for row in rows)
    is_shown = {
        "Score": has_scores,
        "Score difference": has_scores,
        "Cost": any(row["cost"] is not None and row["tokens"] is None for row in rows),
        "p, corrected": tested > 1,
        "pass^k (%)": has_repeats,
    }
    cells = list(map(_cells, rows))
    header = [column for column in cells[0] if is_shown.get(column, True)]
    runs_by_note: dict[str, dict[str, None]] = {}
    for row in rows:
        for note in row["notes"]:
            runs_by_note.setdefault(note, {})[row["run"]] = None
    runs = len({row["run"] for row in rows})
    notes = [note if len(named) == runs else f"{', '.join(named)}: {note}" for note, named in runs_by_note.items()]
    key = _KEY + _SCORES_KEY * has_scores
    if has_scores:
        about_success = dict.fromkeys(row["run"] for row in rows if row["about"] == "success")
        key += f" The finding is about success in {', '.join(about_success)}." if about_success else ""
    if tested > 1:
        key += f" The correction is Holm's, for {tested} comparisons, and the intervals follow it."
    if has_repeats:
        key += " pass^k is the chance that all of k repeats of a task are solved."
    return [header, *([each[column] for column in header] for each in cells)], [key, *notes]


def _cells(row: Row) -> dict[str, str]:
    is_tested = row["p_value"] is not None and not row["too_few_streams"]
    budget = row["tokens_per_task"]
    unknown = f", {row['unknown']} unknown" if row["unknown"] else ""
    limits = [str(row["max_trials"] or ""), f"within {budget:,} tokens" if budget else ""]
    not_compared = ("not compared" if row["of"] else "not run") if row["baseline"] else ""
    return {
        "Run": row["run"],
        "Arm": row["arm"],
        "Measure": row["measure"],
        "Trials": " ".join(filter(None, limits)),
        "Solved": f"{row['solved']}/{row['of']}{unknown}",
        "Rate (%)": _estimate(row, "rate"),
        "Score": _estimate(row, "score"),
        "Tokens": tokens_spent(row),
        "Cost": dollars(row["cost"]),
        "Against": row["baseline"] or "",
        "Difference": _difference(row, "difference") or not_compared,
        "Score difference": _difference(row, "score_difference"),
        "Only": f"{row['ahead']}, {row['behind']}" if is_tested else "",
        "p": _p_value(row["p_value"]) if is_tested else "",
        "p, corrected": _p_value(row["p_corrected"]) if is_tested else "",
        "pass^k (%)": f"{_estimate(row, 'pass_hat')}, k = {row['pass_hat_k']}" if row["pass_hat_k"] else "",
    }


def _estimate(row: Row, name: str, sign: str = "") -> str:
    """Returns a figure with its interval: a score as it is, and a share in percent."""
    if row[name] is None:
        return ""
    scale, form = (1, ".3f") if name.startswith("score") else (100, ".1f")
    low, high = row[f"{name}_low"], row[f"{name}_high"]
    interval = "(one stream)" if low is None else f"[{scale * low:{form}}, {scale * high:{form}}]"
    return f"{scale * row[name]:{sign}{form}} {interval}"


def _difference(row: Row, name: str) -> str:
    value, _, interval = _estimate(row, name, "+").partition(" ")
    if row["too_few_streams"] and row[f"{name}_low"] is not None:
        interval = "(too few streams)"
    if row["pairs_with_errors"] and row[name] == 0:  # No tie, but a range that spans 0.
        value = "open"
    return f"{value} {interval}".strip()


def _p_value(value: float) -> str:
    return f"{value:.2g}" if value >= 0.001 else f"{value:.1e}".replace("e-0", "e-")


def _markdown(rows: list[Row]) -> str:
    def escaped(text: str) -> str:
        return _MARKDOWN_MARK.sub(r"\\\g<0>", _one_line(text))

    (header, *body), notes = table_grid(rows)
    is_text = [name in TEXT_COLUMNS for name in header]
    lines = [header, ["---" if text else "--:" for text in is_text]]
    lines += [[escaped(cell) if text else cell for cell, text in zip(cells, is_text, strict=True)] for cells in body]
    return "".join(
        [*(f"| {' | '.join(cells)} |\n" for cells in lines), "\n", *(f"- {escaped(each)}\n" for each in notes)]
    )


def _latex(rows: list[Row]) -> str:
    def escaped(text: str) -> str:
        return "".join(_LATEX.get(mark, mark) for mark in _one_line(text))

    def number(text: str) -> str:
        text = text.replace("$", r"\$")
        return re.sub(r"(\d\.\d)e(-\d+)|-(?=\d)", lambda m: rf"${m[1]}\cdot10^{{{m[2]}}}$" if m[1] else "$-$", text)

    def line(cells: Sequence[str]) -> str:
        return " & ".join(cells) + r" \\"

    # To fit a page, what a run's rows would repeat stands above them.
    (header, *body), notes = table_grid(rows)
    header = [header[1], *header[4:]]
    is_text = [name in TEXT_COLUMNS for name in header]
    lines = [rf"\begin{{tabular}}{{{''.join('l' if text else 'r' for text in is_text)}}}", r"\hline"]
    lines.append(line(list(map(escaped, header))))
    for title, group in itertools.groupby(body, key=lambda cells: f"{cells[0]} ({cells[2]}, trials: {cells[3]})"):
        lines += [r"\hline", line([rf"\multicolumn{{{len(header)}}}{{l}}{{\emph{{{escaped(title)}}}}}"])]
        for cells in ([each[1], *each[4:]] for each in group):
            lines.append(
                line([escaped(cell) if text else number(cell) for cell, text in zip(cells, is_text, strict=True)])
            )
    lines += [r"\hline", r"\end{tabular}", "", " ".join(map(escaped, notes))]
    return "\n".join([r"{\scriptsize\setlength{\tabcolsep}{3pt}\noindent", *lines, r"\par}", ""])


def _csv(rows: list[Row]) -> str:
    write_csv(file := io.StringIO(), ({**row, "notes": " ".join(row["notes"])} for row in rows))
    return file.getvalue()


def _one_line(text: str) -> str:
    return " ".join("".join(mark if mark.isprintable() else " " for mark in text).split())
