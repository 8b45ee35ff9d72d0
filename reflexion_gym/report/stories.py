"""Each task's row in the grid, and its story."""

from __future__ import annotations

import base64
import difflib
import gzip
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from reflexion_gym.analysis.results import Results
from reflexion_gym.core.transcript import format_feedback
from reflexion_gym.store.manifest import Manifest
from reflexion_gym.store.records import Job, RunTrial

_SEARCHED_CHARACTERS = 2000
_GIST_CHARACTERS = 140
_REQUEST = re.compile(r'.*(?:Question:|Claim:|Your task is to:|Instruction:)|.*?(?:"""|///)', re.DOTALL)
# By the truth, then the verdict. report.js gives each letter its look.
_CELLS = {(True, True): "S", (False, False): "F", (False, True): "P", (True, False): "N"}
_ERROR = "E"


def task_rows(results: Results) -> Iterator[dict[str, Any]]:
    """One per task and repeat. Its story is compressed, and a browser unpacks it only when it is opened."""
    manifest, arms = results.manifest, results.manifest.arms
    for task_id in manifest.tasks:
        chains = results.trials_on(task_id)
        for repeat in range(manifest.repeats):
            by_arm = {arm: chains[repeat, arm] for arm in arms}
            failures = {arm: results.error_message(arm, Job(task_id, repeat)) for arm in arms}
            opening = next((chain[0].observation for chain in by_arm.values() if chain), "")
            story = {
                "opening": opening,
                "instructions": next((chain[0].instructions for chain in by_arm.values() if chain), ""),
                "arms": [{"trials": list(_told(by_arm[arm])), "error": failures[arm]} for arm in arms],
            }
            yield {
                "id": task_id,
                "repeat": repeat,
                "text": " ".join(opening.lower().split())[:_SEARCHED_CHARACTERS],
                "gist": _gist(opening),
                "cells": [
                    "".join(_CELLS[bool(trial.success), trial.passed] for trial in by_arm[arm])
                    + _ERROR * bool(failures[arm])
                    for arm in arms
                ],
                "tags": _tags(by_arm, manifest, has_error=any(failures.values())),
                "story": base64.b64encode(gzip.compress(json.dumps(story).encode(), 6, mtime=0)).decode(),
            }


def _tags(by_arm: Mapping[str, list[RunTrial]], manifest: Manifest, *, has_error: bool) -> list[str]:
    trials = [trial for chain in by_arm.values() for trial in chain]
    over = all(manifest.rules(arm).is_over(chain) for arm, chain in by_arm.items())
    holds = {
        "fixed": any(
            _was_fixed(manifest.rules(arm).counted(chain), oracle=manifest.rules(arm).oracle)
            for arm, chain in by_arm.items()
        ),
        "never": over and not any(trial.success for trial in trials),
        "false-pass": any(trial.passed and not trial.success for trial in trials),
        "false-fail": any(trial.success and not trial.passed for trial in trials),
        "error": has_error,
    }
    return [tag for tag in holds if holds[tag]]


def _was_fixed(chain: Sequence[RunTrial], *, oracle: bool) -> bool:
    """Whether a first attempt was wrong, and an attempt that counts was right after reading a reflection."""
    counted = chain if oracle else chain[-1:]
    return any(trial.success and trial.reflections for trial in counted) and not chain[0].success


def _told(chain: list[RunTrial]) -> Iterator[dict[str, Any]]:
    for earlier, trial in zip([None, *chain], chain, strict=False):
        is_code = "language" in trial.context or (len(trial.steps) == 1 and "\n" in trial.answer.strip())
        known = [usage.total_tokens for usage in trial.usage.values() if usage]
        yield {
            "cell": _CELLS[bool(trial.success), trial.passed],
            "lessons": () if earlier else trial.lessons,
            "reflections": trial.reflections[len(earlier.reflections) if earlier else 0 :],
            "steps": [[step.trace, step.action.strip(), step.observation.strip()] for step in trial.steps],
            "code": _diff(earlier.answer if earlier else trial.answer, trial.answer) if is_code else None,
            "feedback": trial.verdict.feedback if trial.passed and trial.verdict else format_feedback(trial),
            "tokens": sum(known) if len(known) == len(trial.usage) else None,
            "score": trial.score,
        }


def _diff(before: str, after: str) -> list[str]:
    """Every line, behind a space, a minus or a plus."""
    old, new = before.strip("\n").splitlines(), after.strip("\n").splitlines()
    changes = list(difflib.unified_diff(old, new, n=len(old) + len(new), lineterm=""))[3:]
    return changes or [f" {line}" for line in new]


def _gist(opening: str) -> str:
    """The request itself, which may stand after paragraphs, a room or a signature."""
    lead_in = _REQUEST.match(opening)
    return " ".join(opening[lead_in.end() if lead_in else 0 :].split())[:_GIST_CHARACTERS]
