"""The gate's answer, for a terminal and for a pull request."""

from __future__ import annotations

import re
from collections.abc import Sequence

from reflexion_gym.evaluation.analysis.findings import score_text
from reflexion_gym.evaluation.analysis.scores import Figures

_MOST_TASKS_SHOWN = 50
_LONGEST_ERROR = 120


def gate_text(gates: Sequence[Figures]) -> str:
    blocks = []
    for gate in gates:
        rows = [f"  {task}: {base} -> {new}  {error}".rstrip() for task, base, new, error in _worse_tasks(gate)]
        blocks.append("\n".join([f"{_headline(gate)} {_details(gate)}", *_heading(gate), *rows]))
    return "\n\n".join(blocks)


def gate_markdown(gates: Sequence[Figures]) -> str:
    blocks = []
    for gate in gates:
        blocks += [f"**{_headline(gate)}** {_details(gate, as_code=True)}", *_heading(gate)]
        rows = [f"| {_code(task)} | {base} | {new} | {_code(error)} |" for task, base, new, error in _worse_tasks(gate)]
        if rows:
            blocks.append("\n".join(["| Task | Base | New | Error |", "|---|---|---|---|", *rows]))
    return "\n\n".join(blocks) + "\n"


def _headline(gate: Figures) -> str:
    return {
        "no worse": f"No worse, within {gate['margin'] * 100:g} points.",
        "worse": "Worse.",
        "too few tasks": "Too few tasks to tell.",
    }[gate["answer"]]


def _details(gate: Figures, *, as_code: bool = False) -> str:
    base, new = gate["base"], gate["new"]
    base_name, new_name = (_code(side["name"]) if as_code else side["name"] for side in (base, new))
    claims = {
        "success": f"{new_name} solved {new['solved']} of {new['of']}, and {base_name} {base['solved']} of {base['of']}"
    }
    if gate["other"]:
        claims["score"] = (
            f"{new_name} had a mean score of {score_text(new['score'])}, and {base_name} of {score_text(base['score'])}"
        )
    sentences = [
        f"{claims[each['about']]} ({each['difference'] * 100:+.1f} points)." for each in (gate, gate["other"]) if each
    ]
    if new["unknown"]:
        sentences.append(f"{new['unknown']} outcomes of the new run are errors or missing, and count as failures.")
    if base["unknown"]:
        sentences.append(f"{base['unknown']} outcomes of the base are unknown, and the new run must match them too.")
    if gate["needs_more_streams"]:
        sentences.append("Its memory carries across tasks, so it takes more repeats to tell.")
    elif gate["answer"] == "too few tasks" and gate["tasks_needed"]:
        sentences.append(f"At this difference, about {gate['tasks_needed']:,} tasks would show that it is no worse.")
    if gate["also_differs"] and not as_code:
        sentences.append(f"The runs differ in {', '.join(gate['also_differs'])}.")
    if gate["graded_by"]:
        sentences.append(_code(gate["graded_by"]) if as_code else gate["graded_by"])
    return " ".join(sentences)


def _heading(gate: Figures) -> list[str]:
    worse = len(gate["worse"])
    cut = f" The first {_MOST_TASKS_SHOWN} are shown, and --json has all." if worse > _MOST_TASKS_SHOWN else ""
    return [f"Tasks that got worse: {worse}. Tasks that got better: {len(gate['better'])}.{cut}"]


def _worse_tasks(gate: Figures) -> list[tuple[str, str, str, str]]:
    text_of = score_text if gate["about"] == "score" else "{:.0%}".format
    return [
        (each["task_id"], text_of(each["base"]), text_of(each["new"]), _one_line(each["error"] or "")[:_LONGEST_ERROR])
        for each in gate["worse"][:_MOST_TASKS_SHOWN]
    ]


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _code(text: str) -> str:
    """Returns the text as code, in which it can make no link, mention or cell of its own."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    escaped = re.sub(r"\\*\|", r"\\|", _one_line(text))
    return f"{fence} {escaped} {fence}" if text else ""
