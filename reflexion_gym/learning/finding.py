"""The finding of a `learn` in a few plain sentences, and its summary as text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from reflexion_gym.core.transcript import shortened
from reflexion_gym.evaluation.analysis.findings import score_text
from reflexion_gym.evaluation.analysis.summary_text import amount_paid, cautions_text, text_table
from reflexion_gym.learning.final_test import PLACEBO, SKILL
from reflexion_gym.learning.record import Checkpoint

Figures = Mapping[str, Any]

AS_GOOD = 0.05  # A skill is as good as the user's if the test rules out a loss of this size.

_LONGEST_QUOTE = 200
_MOST_TASKS_NAMED = 8
_MANY_NEIGHBOURS = 0.1  # of the test tasks
_NAMES = {"score": "mean score", "success": "share of solved tasks"}


class Finding(NamedTuple):
    """A finding in its parts. `in_the_notes` are caveats that the summary's notes state too, in other words."""

    headline: str
    evidence: Sequence[str]
    caveats: Sequence[str] = ()
    in_the_notes: Sequence[str] = ()

    def lead(self) -> str:
        """Returns the headline and the evidence, whose first sentence shares its line."""
        return f"{self.headline} " + "\n".join(self.evidence)


def finding(summary: Figures) -> str:
    """Returns the whole finding. It is stored with the skill, so it has its caveats with it."""
    parts = finding_parts(summary)
    return "\n".join([parts.lead(), *parts.in_the_notes, *parts.caveats])


def finding_parts(summary: Figures) -> Finding:
    if not summary["finished"]:
        stopped = summary["stopped"] or "Resume it to go on."
        return Finding("This learning is unfinished, so there is no evidence yet.", [stopped, _cost(summary)])
    if not any(each["learner"] for each in summary["chosen"]):
        without = summary["test"]["arms"][summary["control"]]
        score = "" if without["score"] is None else f", with a mean score of {score_text(without['score'])}"
        result, given = (
            ("it stays as it is", "With it") if summary["original"] else ("the skill is empty", "Without a memory")
        )
        evidence = [
            f"{given} the agent solved {without['solved']} of {without['of']} test tasks{score}.",
            summary["graded_by"],
            _cost(summary),
        ]
        return Finding(
            f"No: nothing that was learnt did better than {control_name(summary)} on the validation tasks, "
            f"so {result}.",
            list(filter(None, evidence)),
            in_the_notes=list(_errors(summary)),
        )
    evidence = [_test_result(summary), summary["graded_by"], _placebo(summary), *_neighbours(summary)]
    evidence += [_changes(summary), _kind(summary), _cost(summary)]
    in_the_notes = [*_groups(summary), *_errors(summary)]
    return Finding(_headline(summary), list(filter(None, evidence)), list(_caveats(summary)), in_the_notes)


def cautions_of(summary: Figures) -> list[str]:
    """Returns the finding's caveats and the summary's notes, with nothing said twice."""
    return [*finding_parts(summary).caveats, *summary["notes"]]


def summary_text(summary: Figures) -> str:
    sizes = summary["tasks"]
    heading = (
        f"{summary['env']}: {sizes['train']} training, {sizes['validation']} validation and {sizes['test']} test tasks."
    )
    rows: dict[tuple[int, str], list[list[str]]] = {}
    for each in summary["checkpoints"]:
        name, fate = labels_of(Checkpoint.model_validate(each), summary, is_chosen=each["chosen"])
        row = [name, str(each["trained_on"]), score_of(each), fate]
        rows.setdefault((each["repeat"], each["learner"]), []).append(row)
    stages = ("training", "validation", "test")
    paid = "\n".join(f"Paid for the {stage}: {_amount(summary['paid'][stage])}." for stage in stages)
    blocks = [
        finding_parts(summary).lead(),
        heading,
        text_table(["", "tasks trained on", "solved in validation", "outcome"], list(rows.values())),
        _changes_to_the_skill(summary),
        paid,
        cautions_text(cautions_of(summary)),
    ]
    return "\n\n".join(filter(None, blocks))


def _changes_to_the_skill(summary: Figures) -> str:
    if not summary["changes"]:
        return ""
    lines = ["The changes, with what each did on the training tasks. Expect a smaller gain on new tasks."]
    verbs = {"added": "+ Added", "harmful": "- Dropped as harmful", "idle": "- Dropped as idle"}
    for each in summary["changes"]:
        counts = f"fixed {each['fixed']} and broke {each['broke']} of {each['tried']}"
        lines.append(
            f"{verbs[each['kind']]} ({counts}): {shortened(each['text'], _LONGEST_QUOTE).replace(chr(10), ' ')}"
        )
    return "\n".join(lines)


def control_name(summary: Figures) -> str:
    return str(summary["original"] or "no memory")


def _kind(summary: Figures) -> str:
    if all(each["is_all_text"] for each in summary["chosen"]):
        return "The skill is all text, so it works in any program that is given that text."
    if any(each["is_all_text"] for each in summary["chosen"]):
        return "Some trainings chose a skill that is all text, and others one that recalls examples by likeness."
    return "The skill recalls examples by likeness, so it needs this package: Skill.load(path).text_for(task)."


def score_of(checkpoint: Figures) -> str:
    solved, of = checkpoint["solved"], checkpoint["of"]
    score = "" if checkpoint["score"] is None else f", score {score_text(checkpoint['score'])}"
    return f"{solved}/{of} {solved / of:.0%}{score}" if of else "-"


def labels_of(checkpoint: Checkpoint, summary: Figures, *, is_chosen: bool) -> tuple[str, str]:
    """Returns the checkpoint's name and its outcome, as a table shows them."""
    name = checkpoint.name if checkpoint.learner else control_name(summary)
    training = f"training {checkpoint.repeat + 1}: " if summary["repeats"] > 1 else ""
    return training + name, "chosen" if is_chosen else checkpoint.undone


def _headline(summary: Figures) -> str:
    test, repeats = summary["test"], summary["repeats"]
    learners = " or ".join(dict.fromkeys(each["learner"] or "no learner" for each in summary["chosen"]))
    if repeats == 1:
        subject = f"the skill of {learners}"
    else:
        subject = f"the method, with the skills of {learners} from {repeats} trainings,"
    if test["learned_on"]:
        return f"No: the skill was learnt on {test['learned_on']} of the test tasks, so the test shows nothing."
    if test["too_few_streams"]:
        return f"No: {repeats} trainings are too few to show a gain, which takes {test['streams_needed']}."
    claim = f"is better than {summary['original']}" if summary["original"] else "helps"
    if summary["helps"]:
        return f"Yes: {subject} {claim}."
    if summary["as_good_and_shorter"]:
        return (
            f"As good, and {summary['shorter_by']:.0%} shorter: the test rules out that {subject} is "
            f"{100 * AS_GOOD:.0f} points worse than {summary['original']}."
        )
    if test["interval"][1] < 0:
        return f"No: {subject} does harm."
    if test["interval"][0] > 0 and test["measures_disagree"]:
        return f"No: {subject} raises the {_NAMES[test['about']]}, but lowers the {_NAMES[test['other']['about']]}."
    if test["placebo_helps"] and not test["beats_placebo"]:
        return f"No: a text that says nothing helps too, and {subject} is not shown to be better than that."
    if test["different"]:
        return f"No: {subject} beats {control_name(summary)}, but is not shown to beat a placebo."
    return f"No: the test does not show that {subject} {claim}."


def _test_result(summary: Figures) -> str:
    test = summary["test"]
    counts = f"At the first attempt {_counts(summary, test['about'])}"
    if test["learned_on"] or test["too_few_streams"]:
        return f"{counts}."
    other = test["other"]
    also = f" Also, {_counts(summary, other['about'])}: {_difference(other)}." if other else ""
    return f"{counts}: {_difference(test)}.{also}"


def _counts(summary: Figures, measure: str) -> str:
    with_skill, without = (summary["test"]["arms"][name] for name in (SKILL, summary["control"]))
    otherwise = f"with {summary['original']}" if summary["original"] else "without"
    counted = f"{with_skill['of']} {'test tasks' if summary['repeats'] == 1 else 'runs of test tasks'}"
    if measure == "score":
        scores = score_text(with_skill["score"]), score_text(without["score"])
        return f"the mean score on {counted} was {scores[0]} with it, and {scores[1]} {otherwise}"
    return f"the agent solved {with_skill['solved']} of {counted} with it, and {without['solved']} {otherwise}"


def _difference(compared: Figures) -> str:
    text_of, unit = (_signed_score, "") if compared["about"] == "score" else (_points, " points")
    interval = " (95% interval {} to {})".format(*map(text_of, compared["interval"])) if compared["interval"] else ""
    return f"a difference of {text_of(compared['difference'])}{unit}{interval}"


def _placebo(summary: Figures) -> str:
    test = summary["test"]
    if summary["shorter_by"]:  # Nothing was added, so the placebo is the user's file itself.
        return ""
    placebo, compared = test["arms"][PLACEBO], test["against_placebo"]
    is_score = test["about"] == "score"
    reached = f"had a mean score of {score_text(placebo['score'])}" if is_score else f"solved {placebo['solved']}"
    sentences = [f"A placebo of the same length {reached}."]
    if not test["too_few_streams"] and not test["learned_on"]:
        sentences.append(f"Against that, the skill makes {_difference(compared)}.")
        if compared["measures_disagree"] and compared["difference"] > 0:
            sentences.append(f"But its {_NAMES[compared['other']['about']]} is lower than the placebo's.")
    return " ".join(sentences)


def _neighbours(summary: Figures) -> Iterator[str]:
    test = summary["test"]
    near, others = test["near_training"], test["without_a_neighbour"]
    if test["learned_on"] or near < _MANY_NEIGHBOURS * test["tasks"]:
        return
    if others is None:
        yield "Every test task has a close neighbour in training, so the test says nothing about new kinds of task."
    else:
        yield (
            f"{near} of the {test['tasks']} test tasks have a close neighbour in training. "
            f"On the other {others['tasks']}, the skill makes {_difference(others)}."
        )


def _changes(summary: Figures) -> str:
    better, worse = summary["test"]["better"], summary["test"]["worse"]
    named = ", ".join(worse[:_MOST_TASKS_NAMED]) + (", and others" if len(worse) > _MOST_TASKS_NAMED else "")
    over_all = " over all trainings" if summary["repeats"] > 1 else ""
    which = f" ({named})" if worse else ""
    return f"Tasks that got better{over_all}: {len(better)}. Tasks that got worse: {len(worse)}{which}."


def _cost(summary: Figures) -> str:
    learning = f"Paid for learning: {_amount(summary['paid']['learning'])}."
    if not summary["test"] or not any(each["learner"] for each in summary["chosen"]):
        return learning
    added = summary["test"]["added_tokens_per_task"]
    if added is None:
        return f"{learning} The tokens that the skill adds to a task are unknown."
    return f"{learning} The skill {'adds' if added >= 0 else 'saves'} {abs(added):,} tokens for each task."


def _caveats(summary: Figures) -> Iterator[str]:
    if any(each["kind"] == "idle" for each in summary["changes"]):
        yield "A part that did nothing on these tasks may matter for other work. Read the diff before you take it."
    if summary["solutions"]:
        yield (
            f"The learners had the solutions of {summary['solutions']} training tasks, and of no other task. "
            "Without solutions, they may learn less."
        )
    if summary["familiar_openings"]:
        yield (
            f"{summary['familiar_openings']} test tasks read exactly as a training task does, and differ only in other "
            "columns. If they have the same answers, the gain may be mere recall."
        )
    if summary["uses_of_test"] > 1:
        yield (
            f"The test tasks have now been used {summary['uses_of_test']} times in this folder, so a gain is more "
            "likely to be chance than its interval says. Confirm it on other tasks."
        )
    if summary["repeats"] == 1:
        yield "This finding is about this one skill. Training again may give a different one."


def _groups(summary: Figures) -> Iterator[str]:
    if (groups := summary["test"]["distinct_tasks"]) < summary["test"]["tasks"]:
        yield f"The test tasks form {groups} groups, and each group counts as one piece of evidence."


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


def _signed_score(difference: float) -> str:
    return f"{'+' if difference > 0 else ''}{score_text(difference)}"
