"""The finding of a `learn` in a few plain sentences, and its summary as text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from reflexion_gym.evaluation.analysis.summary_text import amount_paid, text_table
from reflexion_gym.learning.final_test import NO_MEMORY, PLACEBO, SKILL

Figures = Mapping[str, Any]

_MOST_TASKS_NAMED = 8


def finding(summary: Figures) -> str:
    if not summary["finished"]:
        stopped = summary["stopped"] or "Resume it to go on."
        return f"This learning is unfinished, so there is no evidence yet. {stopped}\n{_cost(summary)}"
    if not any(each["learner"] for each in summary["chosen"]):
        without = summary["test"]["arms"][NO_MEMORY]
        sentences = [
            "No: nothing that was learnt did better than no memory on the validation tasks, so the skill is empty. "
            f"Without a memory the agent solved {without['solved']} of {without['of']} test tasks.",
            _cost(summary),
            *_errors(summary),
        ]
        return "\n".join(sentences)
    return "\n".join([_verdict(summary), _placebo(summary), _changes(summary), _cost(summary), *_caveats(summary)])


def summary_text(summary: Figures) -> str:
    sizes, repeats = summary["tasks"], summary["repeats"]
    heading = (
        f"{summary['env']}: {sizes['train']} training, {sizes['validation']} validation and {sizes['test']} test tasks."
    )
    rows: dict[tuple[int, str], list[list[str]]] = {}
    for each in summary["checkpoints"]:
        name = f"{each['learner']}, checkpoint {each['number']}" if each["learner"] else "no memory"
        name = f"training {each['repeat'] + 1}: {name}" if repeats > 1 else name
        row = [name, str(each["trained_on"]), score_of(each), fate_of(each)]
        rows.setdefault((each["repeat"], each["learner"]), []).append(row)
    paid = "; ".join(f"{stage} {_amount(summary['paid'][stage])}" for stage in ("training", "validation", "test"))
    blocks = [
        heading,
        text_table(["", "trained on", "validation", ""], list(rows.values())),
        "\n".join([f"Paid for: {paid}.", *(f"Note: {note}" for note in summary["notes"])]),
        summary["finding"],
    ]
    return "\n\n".join(blocks)


def score_of(checkpoint: Figures) -> str:
    solved, of = checkpoint["solved"], checkpoint["of"]
    return f"{solved}/{of} {solved / of:.0%}" if of else "-"


def fate_of(checkpoint: Figures) -> str:
    if checkpoint["chosen"]:
        return "chosen"
    fates = {"dropped": "undone early", "too long": "undone, too long", "failed": "undone, failed"}
    return str(fates.get(checkpoint["fate"], checkpoint["fate"])) if checkpoint["learner"] else ""


def _verdict(summary: Figures) -> str:
    test, repeats = summary["test"], summary["repeats"]
    with_skill, without = test["arms"][SKILL], test["arms"][NO_MEMORY]
    learners = " or ".join(dict.fromkeys(each["learner"] or "no learner" for each in summary["chosen"]))
    if repeats == 1:
        subject, counted = f"the skill of {learners}", "test tasks"
    else:
        subject, counted = f"the method, with the skills of {learners} from {repeats} trainings,", "runs of test tasks"
    counts = (
        f"At the first attempt the agent solved {with_skill['solved']} of {with_skill['of']} {counted} with it, "
        f"and {without['solved']} without"
    )
    if test["learned_on"]:
        return (
            f"No: the skill was learnt on {test['learned_on']} of the test tasks, so the test shows nothing. {counts}."
        )
    if test["too_few_streams"]:
        return f"No: {repeats} trainings are too few to show a gain, which takes {test['streams_needed']}. {counts}."
    low, high = map(_points, test["interval"])
    gain = f"a difference of {_points(test['difference'])} points (95% interval {low} to {high})"
    if summary["helps"]:
        return f"Yes: {subject} helps. {counts}: {gain}."
    if test["different"]:
        return f"No: {subject} does harm. {counts}: {gain}."
    return f"No: the test does not show that {subject} helps. {counts}: {gain}."


def _placebo(summary: Figures) -> str:
    test = summary["test"]
    solved = f"A placebo of the same length solved {test['arms'][PLACEBO]['solved']}"
    if summary["helps"] and not test["beats_placebo"]:
        return f"{solved}. The test cannot tell the skill from that, so the gain may not come from what it says."
    return f"{solved}."


def _changes(summary: Figures) -> str:
    better, worse = summary["test"]["better"], summary["test"]["worse"]
    named = ", ".join(worse[:_MOST_TASKS_NAMED]) + (", and others" if len(worse) > _MOST_TASKS_NAMED else "")
    in_some = " in some training" if summary["repeats"] > 1 else ""
    which = f" ({named})" if worse else ""
    return f"Tasks that got better{in_some}: {len(better)}. Tasks that got worse: {len(worse)}{which}."


def _cost(summary: Figures) -> str:
    learning = f"Paid for learning: {_amount(summary['paid']['learning'])}."
    if not summary["test"] or not any(each["learner"] for each in summary["chosen"]):
        return learning
    added = summary["test"]["added_tokens_per_task"]
    if added is None:
        return f"{learning} The tokens that the skill adds to a task are unknown."
    return f"{learning} The skill {'adds' if added >= 0 else 'saves'} {abs(added):,} tokens for each task."


def _caveats(summary: Figures) -> Iterator[str]:
    if summary["solutions"]:
        yield f"The learners had the solutions of {summary['solutions']} training tasks, and of no other task."
    if summary["familiar_openings"]:
        yield (
            f"{summary['familiar_openings']} test tasks read exactly as a training task does, and differ only in other "
            "columns. If they have the same answers, the gain may be mere recall."
        )
    yield from _errors(summary)
    if summary["uses_of_test"] > 1:
        yield (
            f"The test tasks have now been used {summary['uses_of_test']} times in this folder, so a gain is more "
            "likely to be chance than its interval says. Confirm it on other tasks."
        )
    if summary["repeats"] == 1:
        yield "This finding is about this one skill. Another training may give another."


def _errors(summary: Figures) -> Iterator[str]:
    if errors := summary["test"]["left_out_for_errors"]:
        yield (
            f"{errors} test tasks ended in an error. The counts take them as unsolved, and a difference is the "
            "smallest that their unknown outcomes allow. A resume retries them."
        )


def _amount(paid: Figures) -> str:
    return "unknown" if paid["is_lower_bound"] and not paid["tokens"] else amount_paid(paid)


def _points(share: float) -> str:
    """Returns the share in percentage points. One that is not 0 never reads as 0."""
    points = round(100 * share, 1 if abs(share) >= 0.0005 else 3)
    return f"{points:+g}" if points else "0"
