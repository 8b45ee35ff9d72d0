"""The manifest of a plan."""

from __future__ import annotations

import contextlib
import datetime
import json
import os
import platform
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import gymnasium as gym

from reflexion_gym.core.naming import callable_name, json_stand_in, text_hash
from reflexion_gym.core.secrets import HIDDEN, is_secret_name, redact
from reflexion_gym.experiment.arms import ArmPlan
from reflexion_gym.experiment.plan import BuiltRoles, Plan
from reflexion_gym.loop.role import Role
from reflexion_gym.registry.envs import recipe_for
from reflexion_gym.registry.strategies import PRESETS
from reflexion_gym.store.manifest import FORMAT, ArmRecord, Edition, EnvRecord, Manifest
from reflexion_gym.store.migrations import format_2_fingerprint
from reflexion_gym.strategies.lessons.lessons import Lessons, was_learned_on
from reflexion_gym.tasks.function_env import check_of
from reflexion_gym.tasks.task_env import TaskEnv, task_fingerprint
from reflexion_gym.tasks.task_sources import context_of, task_source, wording_varies

_PACKAGES = ("reflexion-gym", "gymnasium", "openai", "genai-prices", "alfworld", "textworld", "transformers", "ray")
_ADDRESSES = ("base_url", "api_key_env", "server")  # where things are, as opposed to what they are


def describe_run(
    plan: Plan, env: gym.Env[str, str], roles: BuiltRoles, task_ids: Sequence[str], old: Manifest | None
) -> Manifest:
    base = env.unwrapped
    ours = base if isinstance(base, TaskEnv) else None
    given = {**plan.env.arguments, **({"split": ours.split} if ours else {})}
    selection = ours.selection_arguments if ours else ()
    arguments = _without(given, (*selection, *_ADDRESSES, "data", "render_mode"))
    data: Any = given.get("data")
    is_path = isinstance(data, str | os.PathLike)
    unhashed = None if ours else data  # Task hashes stand in for the data of a TaskEnv.
    env_source = (type(base), plan.success, arguments, Path(unhashed) if unhashed and is_path else unhashed)
    samples = any(task_id.startswith("sample/") for task_id in task_ids)
    return Manifest(
        format=FORMAT,
        first_format=FORMAT,
        created=datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
        versions=_versions(),
        env=EnvRecord(
            name=plan.env.name,
            arguments=_storable(arguments),
            stop_on_loop=plan.stop_on_loop,
            success=plan.success and callable_name(plan.success),
            data=_storable(os.path.basename(unhashed) if unhashed and is_path else unhashed),
        ),
        selection=_storable({name: value for name, value in given.items() if name in selection}),
        data=redact(str(data)) if is_path else None,
        instructions_hash=_instructions_hash(env, next(iter(old.tasks if old else task_ids))),
        seed=plan.seed,
        max_trials=plan.max_trials,
        tokens_per_task=plan.tokens_per_task,
        shuffle=plan.shuffle,
        repeats=plan.repeats,
        batch=plan.batch,
        arms={arm.name: _describe_arm(arm, roles[arm.name], recipe_for(env).end_reveals_success) for arm in plan.arms},
        editions=list(_editions(plan, roles, env_source, check_of(base), old)),
        caveat=getattr(base, "caveat", "") or ("These are sample tasks, not a benchmark." if samples else ""),
        wording_varies=wording_varies(env),
        lesson_overlap=_lesson_overlap(plan, env, task_ids),
        task_count=len(getattr(base, "task_ids", task_ids)),
        tasks={task_id: task_fingerprint(ours, task_id)[:16] if ours else None for task_id in task_ids},
    )


def _describe_arm(arm: ArmPlan, roles: Mapping[str, Role], oracle_env: bool) -> ArmRecord:
    described = {
        kind: {
            "name": arm.roles[kind].name,
            "arguments": arm.roles[kind].arguments,
            "model": role.model and role.model.identity,
            "prompt_hash": None if role.prompt is None else text_hash(role.prompt),
        }
        for kind, role in roles.items()
    }
    return ArmRecord(
        strategy=arm.strategy,
        window=arm.window if "reflector" in roles or arm.strategy not in PRESETS else None,
        measure="oracle" if oracle_env or roles["evaluator"].sees_truth else "pass@1",
        lessons=None if arm.lessons is None else text_hash(json.dumps(arm.lessons, default=json_stand_in)),
        max_trials=arm.max_trials,
        select=arm.select,
        baseline=arm.baseline,
        scope="run" if arm.is_stream else "task",
        **_storable(described),
    )


def _editions(plan: Plan, roles: BuiltRoles, env: object, check: object, old: Manifest | None) -> Iterator[Edition]:
    sources: dict[tuple[str | None, str], object] = {(None, "env"): env, (None, "check"): check}
    for arm in plan.arms:
        sources[arm.name, "agent's lessons"] = None if isinstance(arm.lessons, Lessons) else arm.lessons
        sources[arm.name, "strategy"] = None if arm.strategy in PRESETS else (*arm.parts, arm.strategy_model)
        for kind, role in roles[arm.name].items():
            sources[arm.name, kind] = (arm.roles[kind].source, _without(arm.roles[kind].arguments, _ADDRESSES))
            sources[arm.name, f"{kind}'s model"] = role.model.spec if role.model and callable(role.model.spec) else None
    for (arm_name, part), source in sources.items():
        if source is not None:
            known_as = [format_2_fingerprint(source)] if part == "check" and old and old.format < 3 else []
            yield Edition(arm=arm_name, part=part, fingerprints=[plan.fingerprints.of(source), *known_as], since=0)


def _instructions_hash(env: gym.Env[str, str], task_id: str) -> dict[str, str]:
    """One task's instructions stand for the env's prompts. If that task cannot open, the run will say so."""
    with contextlib.suppress(Exception):
        instructions = str(task_source(env).open(task_id, 0, {})[1].get("instructions", ""))
        return {task_id: text_hash(instructions + context_of(env).get("reflection_prompt", ""))}
    return {}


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


def _without(table: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in table.items() if name not in names}


def _storable(value: Any) -> Any:
    """As JSON, without keys and without what may move before a resume."""
    if isinstance(value, Mapping):
        return {
            str(name): HIDDEN if isinstance(item, str) and is_secret_name(str(name)) else _storable(item)
            for name, item in _without(value, _ADDRESSES).items()
            if not isinstance(item, os.PathLike)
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
