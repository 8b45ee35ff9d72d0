"""A `Trial` as JSON, for run folders and memory stores."""

from __future__ import annotations

from typing import Any

from reflexion_gym.core.trial import MemoryItem, Recall, Step, Trial, Verdict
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
    if not trial.closing_notes:
        del row["closing_notes"]
    row["steps"] = [_step_to_json(step) for step in trial.steps]
    row["recalls"] = [_recall_to_json(recall) for recall in trial.recalls]
    row["verdict"] = as_object(trial.verdict)
    return row


def trial_fields(row: JsonObject) -> JsonObject:
    """Returns the arguments of the `Trial` that the row stands for."""
    row = _with_lessons_as_a_recall(row) if "lessons" in row else row
    return {
        **row,
        "steps": [Step(**step) for step in row["steps"]],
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
    for text, origins in recall.items:
        start = recall.memory.index(text)
        row.setdefault("items", []).append([start, start + len(text), origins])
    return row


def _recall_from_json(row: JsonObject) -> Recall:
    items = (MemoryItem(row["memory"][start:end], tuple(origins)) for start, end, origins in row.get("items", ()))
    return Recall(row["strategy"], row["note"], row["memory"], tuple(items))


def usage_in(row: JsonObject) -> Usage | None:
    return None if row["usage"] is None else Usage(**row["usage"])
