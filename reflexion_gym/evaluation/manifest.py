"""`run.json`: what a run is, and which changes a resume may make to it."""

from __future__ import annotations

import contextlib
import datetime
import json
import os
import platform
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import gymnasium as gym

from reflexion_gym.core.errors import DataError, DataNotFoundError
from reflexion_gym.core.naming import callable_name, json_stand_in
from reflexion_gym.core.secrets import HIDDEN, is_secret_name, redact
from reflexion_gym.evaluation.arms import ArmPlan, text_hash
from reflexion_gym.evaluation.plan import Plan
from reflexion_gym.evaluators.ground_truth import GroundTruth
from reflexion_gym.files.text import read_text
from reflexion_gym.files.writing import replacing
from reflexion_gym.registry.envs import recipe_for
from reflexion_gym.strategies.lessons.lessons import Lessons, was_learned_on
from reflexion_gym.tasks.task_env import TaskEnv, task_fingerprint
from reflexion_gym.wrappers.task_sources import context_of, task_source

Manifest = dict[str, Any]
BuiltRoles = Mapping[str, Mapping[str, Any]]  # by arm, then by role

FORMAT = 2
FILE_NAME = "run.json"
_REQUIRED = ("env", "seed", "arms", "max_trials", "repeats", "tasks", "task_count", "caveat")
_PACKAGES = ("reflexion-gym", "gymnasium", "openai", "genai-prices", "alfworld", "textworld", "transformers", "ray")
# Where things are, as opposed to what they are. Task hashes stand in for the data.
_LOCATION_ARGUMENTS = ("data", "base_url", "api_key_env", "server", "render_mode")


def describe_run(
    plan: Plan, env: gym.Env[str, str], roles: BuiltRoles, task_ids: Sequence[str], repeats: int
) -> Manifest:
    base = env.unwrapped
    ours = base if isinstance(base, TaskEnv) else None
    arguments = {**plan.env.arguments, **({"split": ours.split} if ours else {})}
    selection = ours.selection_arguments if ours else ()
    data: Any = arguments.get("data")
    is_path = isinstance(data, str | os.PathLike)
    oracle_env = recipe_for(env).end_reveals_success
    return {
        "format": FORMAT,
        "created": datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
        "versions": _versions(),
        "env": {
            "name": plan.env.name,
            "arguments": _storable({name: value for name, value in arguments.items() if name not in selection}),
            "stop_on_loop": plan.stop_on_loop,
            "success": plan.success and callable_name(plan.success),
            # Without task hashes, only its name tells the data.
            "data": None if ours or data is None else _storable(os.path.basename(data) if is_path else data),
        },
        "selection": _storable({name: value for name, value in arguments.items() if name in selection}),
        "data": redact(str(data)) if is_path else None,
        "instructions_hash": {},
        "seed": plan.seed,
        "max_trials": plan.max_trials,
        "repeats": repeats,
        "arms": {arm.name: _describe_arm(arm, roles[arm.name], oracle_env) for arm in plan.arms},
        "caveat": _caveat(base, task_ids),
        "lesson_overlap": _lesson_overlap(plan, env, task_ids),
        "graders": [digest] if (digest := getattr(base, "_grader_digest", None)) else [],
        "task_count": len(getattr(base, "task_ids", task_ids)),
        "tasks": {task_id: ours and task_fingerprint(ours, task_id)[:16] for task_id in task_ids},
    }


def instructions_hash(env: gym.Env[str, str], task_id: str) -> dict[str, str]:
    """One task's instructions stand for the env's prompts. If that task cannot open, the run will say so."""
    with contextlib.suppress(Exception):
        instructions = str(task_source(env).open(task_id, 0, {})[1].get("instructions", ""))
        return {task_id: text_hash(instructions + context_of(env).get("reflection_prompt", ""))}
    return {}


def read_manifest(folder: Path) -> Manifest:
    path = folder / FILE_NAME
    if not path.is_file():
        raise DataNotFoundError(
            f"{folder} is not a run folder: it has no {FILE_NAME}. Give the folder that --out named."
        )
    try:
        manifest = json.loads(read_text(path, max_bytes=1 << 30))
        version = int(manifest["format"])
        missing = [key for key in _REQUIRED if key not in manifest]
    except (ValueError, LookupError, TypeError) as error:
        raise DataError(
            f"{path} is damaged or not a run's ({error!r:.80}). Restore it, or use another folder."
        ) from None
    if version > FORMAT:
        raise DataError(f"{path} has format {version}, and this version reads up to {FORMAT}. Upgrade reflexion_gym.")
    if missing:
        raise DataError(f"{path} is damaged: it lacks {', '.join(missing)}. Restore it from a copy.")
    return {"lesson_overlap": {}, "graders": [], **manifest}  # Format 1 lacks them.


def write_manifest(folder: Path, manifest: Manifest) -> None:
    with replacing(folder / FILE_NAME) as file:
        json.dump(manifest, file, indent=1)


def _describe_arm(arm: ArmPlan, built: Mapping[str, Any], oracle_env: bool) -> Any:
    oracle = oracle_env or isinstance(built["evaluator"], GroundTruth)
    described = {
        "strategy": arm.strategy,
        "window": arm.window if "reflector" in arm.roles else None,
        "measure": "oracle" if oracle else "pass@1",
        "lessons": None if arm.lessons is None else text_hash(json.dumps(arm.lessons, default=json_stand_in)),
        **{role: plan.describe(built[role]) for role, plan in arm.roles.items()},
    }
    return _storable(described)


def _lesson_overlap(plan: Plan, env: gym.Env[str, str], task_ids: Sequence[str]) -> dict[str, int]:
    """For each arm, how many of the run's tasks its lessons were learned on."""
    arms = [arm for arm in plan.arms if isinstance(arm.lessons, Lessons)]
    overlap: Counter[str] = Counter()
    for task_id in task_ids if arms else ():
        opening = ""
        with contextlib.suppress(Exception):  # The run will report it.
            opening = task_source(env).open(task_id, 0, {})[0]
        overlap.update(arm.name for arm in arms if was_learned_on(arm.lessons, task_id, opening, context_of(env)))
    return dict(overlap)


def _caveat(env: object, task_ids: Sequence[str]) -> str:
    samples = any(task_id.startswith("sample/") for task_id in task_ids)
    return getattr(env, "caveat", "") or ("These are sample tasks, not a benchmark." if samples else "")


def _storable(value: Any) -> Any:
    """As JSON, without keys and without what may change on a resume."""
    if isinstance(value, Mapping):
        return {
            str(name): HIDDEN if isinstance(item, str) and is_secret_name(str(name)) else _storable(item)
            for name, item in value.items()
            if name not in _LOCATION_ARGUMENTS and not isinstance(item, os.PathLike)
        }
    if isinstance(value, list | tuple):
        return [_storable(item) for item in value]
    if isinstance(value, str):
        return redact(value)
    return value if isinstance(value, int | float | None) else _storable(json_stand_in(value))


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
