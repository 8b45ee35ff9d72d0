"""Which changes a resume may make: it may add to a run, and take back only what never produced a trial."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from reflexion_gym.core.errors import RunFolderError
from reflexion_gym.registry.strategies import PRESETS
from reflexion_gym.store.index import Index
from reflexion_gym.store.manifest import Edition, Manifest
from reflexion_gym.store.migrations import as_format_2_recorded
from reflexion_gym.store.records import RunTrial

_MOST_DIFFERENCES_SHOWN = 12


class _Recorded:
    """The parts of a run that its trials rest on."""

    def __init__(self, index: Index, unjudged: Sequence[RunTrial]) -> None:
        ends = [(arm, job, len(c), c[-1].passed) for arm, chains in index.chains.items() for job, c in chains.items()]
        self.roles = {(arm, "evaluator") for arm, *_ in ends}
        ends += [(trial.arm, trial.job, trial.number, False) for trial in unjudged]
        self.arms = dict.fromkeys(arm for arm, *_ in ends)
        self.roles |= {(arm, role) for arm, _, number, _ in ends for role in ("agent", "reflector")[:number]}
        # Any other strategy may have a say, and use the reflector's model, before the first trial.
        others = [arm for arm in self.arms if (own := index.manifest.arms.get(arm)) and own.strategy not in PRESETS]
        self.roles |= {(arm, role) for arm in others for role in ("strategy", "reflector")}
        self.lacks_usage = any(entry.usage is None for entry in index.entries)
        self.tasks = {job.task_id for _, job, *_ in ends}
        self.repeats = max((job.repeat + 1 for _, job, *_ in ends), default=0)
        # By arm: the most trials on one task, and whether such a task is unsolved.
        self.longest = {arm: max((n, not passed) for each, _, n, passed in ends if each == arm) for arm in self.arms}


def continued(
    old: Manifest, new: Manifest, index: Index, unjudged: Sequence[RunTrial], folder: Path, *, assume_same: bool
) -> Manifest:
    """The manifest for resuming `old` as `new`. Raises with a diff if recorded trials would no longer fit it."""
    recorded = _Recorded(index, unjudged)
    kept: dict[str, Any] = {"first_format": old.first_format}
    kept["editions"] = [
        edition
        for current in new.editions
        for edition in _editions(old, current, recorded, len(index.entries), assume_same)
    ]
    if not recorded.tasks:  # Until then, a mistyped command can simply be corrected.
        return new.model_copy(update=kept)
    differences = list(_conflicts(old, new, recorded))
    if refused := [line for line in differences if not (assume_same and ".agent.arguments." in line)]:
        more = len(refused) - _MOST_DIFFERENCES_SHOWN
        raise RunFolderError(
            f"{folder} holds a run with other settings (stored -> given):\n  "
            + "\n  ".join(refused[:_MOST_DIFFERENCES_SHOWN] + ([f"and {more} more"] if more > 0 else []))
            + "\nA resume may only add trials, tokens, repeats, tasks or arms. Undo that, or choose a new out folder."
            + " If the agent is still the same, pass assume_same=True (--assume-same)."
            * all(".agent.arguments." in line for line in refused)
        )
    kept |= {"created": old.created, "versions": old.versions, "shuffle": old.shuffle and new.shuffle}
    kept["arms"] = {name: new.arms[name] for name in old.arms | new.arms if name in new.arms}
    kept["tasks"] = {name: new.tasks[name] for name in old.tasks | new.tasks if name in new.tasks}
    if resumed_with := old.resumed_with if new.versions == old.versions else new.versions:
        kept["resumed_with"] = resumed_with
    return new.model_copy(update=kept)


def _editions(old: Manifest, current: Edition, recorded: _Recorded, trials: int, assume_same: bool) -> list[Edition]:
    """Of one part: the editions that trials rest on, and the current one."""
    earlier = [each for each in old.editions if (each.arm, each.part) == (current.arm, current.part)]
    if assume_same:
        return [_merged([*earlier, current])]
    if earlier and set(current.fingerprints) & set(earlier[-1].fingerprints):
        return [*earlier[:-1], _merged([earlier[-1], current])]
    was_used = (
        bool(recorded.tasks) if current.arm is None else (current.arm, current.part.split("'")[0]) in recorded.roles
    )
    used = [each for each in earlier if was_used and each.since < max(trials, 1)]
    if used and current.fingerprints[0] in used[-1].fingerprints:
        return used
    return [*used, current.model_copy(update={"since": trials if used else 0})]


def _merged(editions: Sequence[Edition]) -> Edition:
    same = dict.fromkeys(fingerprint for each in editions for fingerprint in each.fingerprints)
    return editions[0].model_copy(update={"fingerprints": list(same)})


def _conflicts(old: Manifest, new: Manifest, recorded: _Recorded) -> Iterator[str]:
    free = {"arms": {"__all__": {"max_trials", "baseline"}}}
    before, after = (each.model_dump(include={"env", "seed", "arms"}, exclude=free) for each in (old, new))
    if old.format < 3:
        after["env"]["arguments"] = as_format_2_recorded(after["env"]["arguments"])
        after["arms"] = {name: as_format_2_recorded(arm) for name, arm in after["arms"].items()}
    for key in ("env", "seed"):
        yield from _differences(key, before[key], after[key])
    if old.imported:
        yield "its trials: imported -> played here"
    yield from _lowered_limits(old, new, recorded)
    yield from _changed_streams(old, new, recorded)
    if new.repeats < recorded.repeats:
        yield f"repeats: {old.repeats} -> {new.repeats}"
    for arm in recorded.arms:
        if arm not in new.arms:
            yield f"arms.{arm}: present -> missing"
            continue
        # A mistyped model can be corrected as long as no trial owes anything to it.
        unused = tuple(f"arms.{arm}.{role}.model" for role in new.arms[arm].roles if (arm, role) not in recorded.roles)
        unused += (f"arms.{arm}.reflector: unset",)  # for a strategy that turned out to need a model
        changes = _differences(f"arms.{arm}", before["arms"].get(arm), after["arms"][arm])
        yield from (change for change in changes if not change.startswith(unused))
    for task_id, digest in old.instructions_hash.items():
        yield from _differences("the env's instructions", digest, new.instructions_hash.get(task_id, digest))
    for task_id in filter(recorded.tasks.__contains__, old.tasks):
        if task_id not in new.tasks:
            yield f"task {task_id}: present -> missing"
        elif new.tasks[task_id] != old.tasks[task_id]:
            yield f"task {task_id}: data {old.tasks[task_id]} -> {new.tasks[task_id]}"


def _changed_streams(old: Manifest, new: Manifest, recorded: _Recorded) -> Iterator[str]:
    """More tasks or trials would belong in the past of tasks that have been played without them."""
    for arm in [arm for arm in old.stream_arms if arm in recorded.arms and arm in new.arms]:
        before, after = (
            {"max_trials": each.rules(arm).max_trials, "tokens_per_task": each.tokens_per_task, "batch": each.batch}
            for each in (old, new)
        )
        changes = [*_differences(f"arms.{arm}", before, after)]
        changes += [f"tasks: {len(old.tasks)} -> {len(new.tasks)}"] * (old.tasks.keys() != new.tasks.keys())
        yield from (f"{change} (a stream cannot change, so {arm} can only get more repeats)" for change in changes)


def _lowered_limits(old: Manifest, new: Manifest, recorded: _Recorded) -> Iterator[str]:
    limits = old.tokens_per_task, new.tokens_per_task
    if limits[1] is not None and (recorded.lacks_usage or limits[1] < (limits[0] or 0)):
        yield from _differences("tokens_per_task", *limits)
    lowered = {
        arm: (before, after)
        for arm in recorded.arms
        if arm in new.arms and (after := new.rules(arm).max_trials) is not None
        if (before := old.rules(arm).max_trials) is None or after < before
    }
    for arm, (before, after) in lowered.items():
        alike = [name for name in lowered if lowered[name] == (before, after)]
        longest, ends_in_failure = max(recorded.longest[name] for name in alike)
        if arm == alike[0] and not (ends_in_failure and longest <= after):
            own = new.arms[arm].max_trials or old.arms[arm].max_trials
            yield from _differences(f"arms.{arm}.max_trials" if own else "max_trials", before, after)


def _differences(path: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(f"{path}.{key}", old.get(key), new.get(key))
    elif old != new:
        yield f"{path}: {' -> '.join('unset' if value is None else repr(value)[:80] for value in (old, new))}"
