"""Each task's row in the report's grid."""

from __future__ import annotations

import base64
import gzip
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from reflexion_gym.analysis.results import Results
from reflexion_gym.report.stories import ERROR_CELL, cells, told
from reflexion_gym.store.records import Job, RunTrial

_SEARCHED_CHARACTERS = 2000
_GIST_CHARACTERS = 140
_REQUEST = re.compile(r'.*(?:Question:|Claim:|Your task is to:|Instruction:)|.*?(?:"""|///)', re.DOTALL)


def task_rows(results: Results) -> Iterator[dict[str, Any]]:
    """One per task and repeat. Its story is compressed, and a browser unpacks it only when it is opened."""
    arms, counted = results.manifest.arms, set(results.jobs)
    latest: dict[tuple[str, int], RunTrial] = {}  # by stream, to show how its memory changed
    for job, position in _in_order(results):
        by_arm = {arm: list(map(results.index.read, results.index.chain(arm, job))) for arm in arms}
        errors = {arm: results.error_message(arm, job) for arm in arms}
        first = next((chain[0] for chain in by_arm.values() if chain), None)
        opening = first.observation if first else ""
        story = {
            "opening": opening,
            "instructions": first.instructions if first else "",
            "arms": [
                {"trials": list(told(by_arm[arm], latest.get((arm, job.repeat)))), "error": errors[arm]} for arm in arms
            ],
        }
        latest |= {(arm, job.repeat): chain[-1] for arm, chain in by_arm.items() if chain and results.is_stream(arm)}
        holds = _conditions(results, job, by_arm) | {"error": any(errors.values()), "uncounted": job not in counted}
        yield {
            "id": job.task_id,
            "repeat": job.repeat,
            "position": position,
            "text": " ".join(opening.lower().split())[:_SEARCHED_CHARACTERS],
            "gist": _gist(opening),
            "cells": [cells(by_arm[arm], results.rules[arm]) + ERROR_CELL * bool(errors[arm]) for arm in arms],
            "tags": [tag for tag in holds if holds[tag]],
            "story": base64.b64encode(gzip.compress(json.dumps(story).encode(), 6, mtime=0)).decode(),
        }


def _in_order(results: Results) -> list[tuple[Job, int | None]]:
    """Streams come as they were played, with each task's position. Elsewhere a task's repeats stand together."""
    manifest, repeats = results.manifest, range(results.manifest.repeats)
    if manifest.stream_arms:
        return [(Job(id, repeat), place) for repeat in repeats for place, id in enumerate(manifest.order(repeat), 1)]
    return [(Job(id, repeat), None) for id in manifest.tasks for repeat in repeats]


def _conditions(results: Results, job: Job, by_arm: Mapping[str, list[RunTrial]]) -> dict[str, bool]:
    """By filter, whether the row belongs to it."""
    rules, trials = results.rules, [trial for chain in by_arm.values() for trial in chain]
    steps = [step for trial in trials for step in trial.steps]
    is_over = all(rules[arm].is_over(chain) for arm, chain in by_arm.items())
    return {
        "fixed": any(_was_fixed(results, arm, job, chain) for arm, chain in by_arm.items()),
        "never": is_over
        and not any(each.success for arm, chain in by_arm.items() for each in rules[arm].counted(chain)),
        "false-pass": any(trial.passed and not trial.success for trial in trials),
        "false-fail": any(trial.success and not trial.passed for trial in trials),
        "not-understood": any(step.understood is False and not step.cut_off for step in steps),
        "cut-off": any(step.cut_off for step in steps) or any(c.cut_off for trial in trials for c in trial.calls or ()),
    }


def _was_fixed(results: Results, arm: str, job: Job, chain: Sequence[RunTrial]) -> bool:
    """Whether a first attempt was wrong, and the attempt that counts was right after reading a note."""
    rules, entries = results.rules[arm], results.index.chain(arm, job)
    if not rules.is_solved(entries) or chain[0].success:
        return False
    trial = chain[entries.index(rules.deciding(rules.counted(entries)))]
    return bool(trial.reflections) or any(recall.note for recall in trial.recalls)


def _gist(opening: str) -> str:
    """The request itself, which may stand after paragraphs, a room or a signature."""
    lead_in = _REQUEST.match(opening)
    return " ".join(opening[lead_in.end() if lead_in else 0 :].split())[:_GIST_CHARACTERS]
