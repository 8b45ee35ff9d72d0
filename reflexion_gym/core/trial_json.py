"""A `Trial` as JSON, for run folders and memory stores."""

from __future__ import annotations

import json
from typing import Any

from reflexion_gym.core.naming import json_stand_in
from reflexion_gym.core.trial import Branch, MemoryItem, Recall, Step, Trial, Verdict
from reflexion_gym.core.usage import Usage

JsonObject = dict[str, Any]


def as_object(record: Any) -> JsonObject | None:
    """Returns a flat dataclass as a dict, many times quicker than `dataclasses.asdict`. `None` stays `None`."""
    return record and {name: getattr(record, name) for name in record.__dataclass_fields__}


def trial_to_json(trial: Trial) -> JsonObject:
    """Returns the fields that any trial has, in JSON's types."""
    row = dict(vars(trial))
    del row["note"]  # Only a strategy's view of a trial has one, or a solution.
    row.pop("solution", None)
    row["branches"] = [[each.parent, each.after, list(map(_step_to_json, each.steps))] for each in trial.branches]
    for rare in ("closing_notes", "kept_steps", "replay_differed", "branches"):
        if not row[rare]:
            del row[rare]
    row["steps"] = [_step_to_json(step) for step in trial.steps]
    row["recalls"] = [_recall_to_json(recall) for recall in trial.recalls]
    row["verdict"] = as_object(trial.verdict)
    return row


def plain_trial_to_json(trial: Trial) -> JsonObject:
    """Returns the trial without the fields that a run adds, and with a context that JSON can hold."""
    row = {name: value for name, value in trial_to_json(trial).items() if name in Trial.__dataclass_fields__}
    return dict(json.loads(json.dumps(row, default=json_stand_in)))


def trial_fields(row: JsonObject) -> JsonObject:
    """Returns the arguments of the `Trial` that the row stands for."""
    row = _with_lessons_as_a_recall(row) if "lessons" in row else row
    return {
        **row,
        "steps": [Step(**step) for step in row["steps"]],
        "branches": tuple(
            Branch(parent, after, tuple(Step(**step) for step in steps))
            for parent, after, steps in row.get("branches", ())
        ),
        "recalls": [_recall_from_json(recall) for recall in row.get("recalls", ())],
        "verdict": row["verdict"] and Verdict(**row["verdict"]),
    }


def _with_lessons_as_a_recall(row: JsonObject) -> JsonObject:
    """Upgrades a trial of release 0.1, whose lessons had a field of their own. A skill gives them now."""
    row = dict(row)
    if lessons := row.pop("lessons"):
        text = "\n- ".join(["Lessons from other tasks:", *lessons])
        recall = Recall("skill", "", text, tuple(MemoryItem(lesson, ()) for lesson in lessons))
        row["recalls"] = [_recall_to_json(recall), *row.get("recalls", ())]
    return row


def _step_to_json(step: Step) -> JsonObject:
    fields = as_object(step) or {}
    for rare in ("diff", "dropped_calls"):
        if not fields[rare]:
            del fields[rare]
    return fields


def _recall_to_json(recall: Recall) -> JsonObject:
    """Returns the recall with each item as its place in the memory, so that no text is stored twice."""
    row: JsonObject = {"strategy": recall.strategy, "note": recall.note, "memory": recall.memory}
    if recall.keep_steps:
        row["keep_steps"] = recall.keep_steps
    for text, origins in recall.items:
        start = recall.memory.index(text)
        row.setdefault("items", []).append([start, start + len(text), origins])
    return row


def _recall_from_json(row: JsonObject) -> Recall:
    items = (MemoryItem(row["memory"][start:end], tuple(origins)) for start, end, origins in row.get("items", ()))
    return Recall(row["strategy"], row["note"], row["memory"], tuple(items), row.get("keep_steps", 0))


def usage_in(row: JsonObject) -> Usage | None:
    return None if row["usage"] is None else Usage(**row["usage"])
