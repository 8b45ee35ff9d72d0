"""Checking the settings of a resume. It may add to a run, and may change only what no recorded trial rests on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from reflexion_gym.core.errors import RunFolderError
from reflexion_gym.core.usage import FREE
from reflexion_gym.evaluation.records.index import Index
from reflexion_gym.evaluation.records.manifest import CodeVersion, Manifest
from reflexion_gym.evaluation.records.migrations import as_recorded_by
from reflexion_gym.evaluation.records.prompts import ENVS_PROMPT
from reflexion_gym.evaluation.records.trials import Job, RunTrial

_MOST_DIFFERENCES_SHOWN = 12


class _Unquoted(str):
    """A value that a message shows as it is, without quotes."""

    def __repr__(self) -> str:
        return str(self)


_PRESENT = _Unquoted("present")
_MISSING = _Unquoted("missing")


class Difference(NamedTuple):
    """One setting that is `old` in the stored run and `new` in the given one. `None` stands for unset."""

    path: tuple[str, ...]
    old: Any
    new: Any
    remark: str = ""

    def __str__(self) -> str:
        old, new = ("unset" if value is None else repr(value)[:80] for value in (self.old, self.new))
        remark = f" ({self.remark})" if self.remark else ""
        return f"{'.'.join(self.path)}: {old} -> {new}{remark}"

    @property
    def is_agent_argument(self) -> bool:
        return self.path[0] == "arms" and self.path[2:4] == ("agent", "arguments")


class _Longest(NamedTuple):
    """The most trials that an arm has on one task, and whether such a task is unsolved."""

    trials: int
    is_unsolved: bool


class _Recorded:
    """The arms, roles, tasks and repeats that have trials or notes, and that a resume must therefore keep."""

    def __init__(self, index: Index, unjudged: Sequence[RunTrial]) -> None:
        self.trials = len(index.entries)
        self.lacks_usage = any(entry.usage is None for entry in index.entries)
        self.longest: dict[str, _Longest] = {}  # by arm
        self.roles = {(arm, "reflector") for arm in index.arms_with_notes}
        self.tasks: set[str] = set()
        self.repeats = 0
        for arm, chains in index.chains.items():
            for job, chain in chains.items():
                self._add(arm, job, _Longest(len(chain), not chain[-1].passed), chain[0].used_reflector)
                self.roles.add((arm, "evaluator"))
        for trial in unjudged:
            self._add(trial.arm, trial.job, _Longest(trial.number, True), trial.usage.get("reflector") != FREE)

    def _add(self, arm: str, job: Job, length: _Longest, first_trial_used_reflector: bool) -> None:
        self.longest[arm] = max(length, self.longest.get(arm, length))
        self.roles |= {(arm, "agent"), (arm, "strategy")}
        if length.trials > 1 or first_trial_used_reflector:
            self.roles.add((arm, "reflector"))
        self.tasks.add(job.task_id)
        self.repeats = max(self.repeats, job.repeat + 1)


def continued(
    old: Manifest, new: Manifest, index: Index, unjudged: Sequence[RunTrial], folder: Path, *, assume_same: bool
) -> Manifest:
    """Returns the manifest for resuming `old` as `new`. Raises with a diff if recorded trials would not fit it."""
    recorded = _Recorded(index, unjudged)
    kept: dict[str, Any] = {"first_format": old.first_format, "id": old.id, "starts": old.starts, "code_versions": []}
    kept["quirks"] = old.quirks
    for current in new.code_versions:
        kept["code_versions"] += _versions_of_part(old, current, recorded, assume_same)
    if not recorded.tasks:  # Until then, a mistyped command can simply be corrected.
        return new.model_copy(update=kept)
    refused = [each for each in _conflicts(old, new, recorded) if not (assume_same and each.is_agent_argument)]
    if refused:
        raise _refusal(folder, refused)
    kept |= {"created": old.created, "versions": old.versions, "shuffle": old.shuffle and new.shuffle}
    kept["leaking_arms"] = old.leaking_arms
    # Both keep their stored order, with what is new at the end.
    kept["arms"] = {name: new.arms[name] for name in old.arms | new.arms if name in new.arms}
    kept["tasks"] = {name: new.tasks[name] for name in old.tasks | new.tasks if name in new.tasks}
    resumed_with = old.resumed_with if new.versions == old.versions else new.versions
    if resumed_with:
        kept["resumed_with"] = resumed_with
    return new.model_copy(update=kept)


def _refusal(folder: Path, differences: Sequence[Difference]) -> RunFolderError:
    lines = [str(each) for each in differences[:_MOST_DIFFERENCES_SHOWN]]
    if len(differences) > len(lines):
        lines.append(f"and {len(differences) - len(lines)} more")
    advice = "A resume may only add trials, tokens, repeats, tasks or arms. Undo that, or choose a new out folder."
    if all(each.is_agent_argument for each in differences):
        advice += " If the agent is still the same, pass assume_same=True (--assume-same)."
    listed = "".join(f"\n  {line}" for line in lines)
    return RunFolderError(f"{folder} holds a run with other settings (stored -> given):{listed}\n{advice}")


def _versions_of_part(old: Manifest, current: CodeVersion, recorded: _Recorded, assume_same: bool) -> list[CodeVersion]:
    """Returns the versions of one part that trials rest on, and then the current one."""
    earlier = [each for each in old.code_versions if (each.arm, each.part) == (current.arm, current.part)]
    if assume_same:
        return [_merged([*earlier, current])]
    if earlier and set(current.fingerprints) & set(earlier[-1].fingerprints):
        return [*earlier[:-1], _merged([earlier[-1], current])]
    was_used = bool(recorded.tasks) if current.arm is None else (current.arm, current.role) in recorded.roles
    used = [each for each in earlier if was_used and each.since < max(recorded.trials, 1)]
    if used and current.fingerprints[0] in used[-1].fingerprints:
        return used
    return [*used, current.model_copy(update={"since": recorded.trials if used else 0})]


def _merged(versions: Sequence[CodeVersion]) -> CodeVersion:
    same = dict.fromkeys(fingerprint for each in versions for fingerprint in each.fingerprints)
    return versions[-1].model_copy(update={"fingerprints": list(same), "since": versions[0].since})


def _conflicts(old: Manifest, new: Manifest, recorded: _Recorded) -> Iterator[Difference]:
    before, after = _compared_settings(old), as_recorded_by(old, _compared_settings(new))
    for key in ("env", "seed"):
        yield from _differences((key,), before[key], after[key])
    if not old.can_resume:
        yield Difference(
            ("its trials",), _Unquoted("imported" if old.imported else "another run's"), _Unquoted("played here")
        )
    yield from _lowered_limits(old, new, recorded)
    yield from _changed_streams(old, new, recorded)
    if new.repeats < recorded.repeats:
        yield Difference(("repeats",), old.repeats, new.repeats)
    for arm in recorded.longest:
        if arm not in new.arms:
            yield Difference(("arms", arm), _PRESENT, _MISSING)
            continue
        for difference in _differences(("arms", arm), before["arms"].get(arm), after["arms"][arm]):
            if not _is_harmless(difference, arm, recorded):
                yield difference
    yield from _changed_tasks(old, new, recorded)


def _compared_settings(manifest: Manifest) -> dict[str, Any]:
    free = {"arms": {"__all__": {"max_trials", "baseline"}}}
    return manifest.model_dump(include={"env", "seed", "arms"}, exclude=free)


def _is_harmless(difference: Difference, arm: str, recorded: _Recorded) -> bool:
    """Returns whether no recorded trial of the arm can have depended on this setting."""
    match difference.path[2:]:
        case ("reflector" | "window",):  # as for a strategy that turned out to need a model
            return difference.old is None
        case (_, "prompt_hash"):  # A prompt is code, so it has versions, and the summary names them.
            return True
        case (role, "model", *_):  # as for a mistyped model
            return (arm, role) not in recorded.roles
    return False


def _changed_tasks(old: Manifest, new: Manifest, recorded: _Recorded) -> Iterator[Difference]:
    are_built_in = any(each.part == ENVS_PROMPT for each in new.code_versions)  # Then a release may have changed them.
    for task_id, digest in () if are_built_in else old.instructions_hash.items():
        yield from _differences(("the env's instructions",), digest, new.instructions_hash.get(task_id, digest))
    for task_id, digest_before in old.tasks.items():
        if task_id not in recorded.tasks:
            continue
        if task_id not in new.tasks:
            yield Difference((f"task {task_id}",), _PRESENT, _MISSING)
        elif new.tasks[task_id] != digest_before:
            yield Difference((f"task {task_id}",), _Unquoted(f"data {digest_before}"), _Unquoted(new.tasks[task_id]))


def _changed_streams(old: Manifest, new: Manifest, recorded: _Recorded) -> Iterator[Difference]:
    """Yields the changes that a stream forbids. More tasks or trials would alter what played tasks had to recall."""
    for arm in old.stream_arms:
        if arm not in recorded.longest or arm not in new.arms:
            continue
        changes = list(_differences(("arms", arm), _stream_settings(old, arm), _stream_settings(new, arm)))
        if old.tasks.keys() != new.tasks.keys():
            changes.append(Difference(("tasks",), len(old.tasks), len(new.tasks)))
        for change in changes:
            yield change._replace(remark=f"a stream cannot change, so {arm} can only get more repeats")


def _stream_settings(manifest: Manifest, arm: str) -> dict[str, Any]:
    rules = manifest.rules(arm)
    return {"max_trials": rules.max_trials, "tokens_per_task": rules.tokens, "batch": manifest.batch}


def _lowered_limits(old: Manifest, new: Manifest, recorded: _Recorded) -> Iterator[Difference]:
    """Yields the limits that would cut off recorded trials. Taking back a raise that no task has used is allowed."""
    if new.tokens_per_task is not None and (recorded.lacks_usage or new.tokens_per_task < (old.tokens_per_task or 0)):
        yield from _differences(("tokens_per_task",), old.tokens_per_task, new.tokens_per_task)
    arms_by_change: dict[tuple[int | None, int], list[str]] = {}
    for arm in recorded.longest:
        after = new.rules(arm).max_trials if arm in new.arms else None
        before = old.rules(arm).max_trials
        if after is not None and (before is None or after < before):
            arms_by_change.setdefault((before, after), []).append(arm)
    for (before, after), arms in arms_by_change.items():
        longest = max(recorded.longest[arm] for arm in arms)
        if longest.is_unsolved and longest.trials <= after:
            continue
        has_own_limit = new.arms[arms[0]].max_trials or old.arms[arms[0]].max_trials
        yield Difference(("arms", arms[0], "max_trials") if has_own_limit else ("max_trials",), before, after)


def _differences(path: tuple[str, ...], old: Any, new: Any) -> Iterator[Difference]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences((*path, key), old.get(key), new.get(key))
    elif old != new:
        yield Difference(path, old, new)
