"""Which arm each arm is compared with, and what else sets the two apart."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from reflexion_gym.evaluation.analysis.results import Results, Side

# They try again, and learn nothing. The first is the hardest to beat.
CONTROLS = ("no-repeat", "retry", "warming", "silent-retry")
_MEASURE = "the measure"


def baselines(results: Results) -> dict[str, str]:
    """Returns the baseline of each arm: the one that it names, or else the control most like it.

    Without a control, the first arm is the baseline. A control that is a baseline has none of its own.
    """
    arms = {name: arm for name, arm in results.manifest.arms.items() if arm.is_compared}
    chosen = {name: arm.baseline for name, arm in arms.items() if arm.baseline in arms}
    free = [name for name in arms if name not in chosen]
    controls = [name for name, arm in arms.items() if arm.strategy in CONTROLS]
    controls.sort(key=lambda name: (CONTROLS.index(arms[name].strategy), name not in CONTROLS))
    controls = controls or [name for name in free if name in chosen.values()][:1] or free[:1]

    def nearest(name: str, among: list[str]) -> str:
        apart = {other: list(other_differences(results.side(name), results.side(other))) for other in among}
        return min(among, key=lambda other: (_MEASURE in apart[other], len(apart[other])))

    chosen |= {name: nearest(name, controls) for name in free if name not in controls}
    for position, name in enumerate(controls):
        if position and name not in (*chosen, *chosen.values()):
            chosen[name] = nearest(name, controls[:position])
    # Two arms that name each other make one comparison.
    pairs = {frozenset((name, chosen[name])): name for name in arms if name in chosen}
    return {name: chosen[name] for name in arms if name in pairs.values()}


def other_differences(a: Side, b: Side, at_trial: int | None = None) -> Iterator[str]:
    """Yields what else the two arms differ in. A comparison tests the memory only if nothing else does."""
    ours, theirs = _settings(a, at_trial), _settings(b, at_trial)
    for name in ours:
        if ours[name] != theirs[name] or _has_other_code(a, b, name.removeprefix("the ")):
            are_named = all(isinstance(each, str | int) for each in (ours[name], theirs[name]))
            shows = are_named and ours[name] != theirs[name] and name != _MEASURE
            yield f"{name} ({ours[name]} against {theirs[name]})" if shows else name


def _settings(side: Side, at_trial: int | None) -> dict[str, Any]:
    manifest, rules = side.results.manifest, side.results.rules[side.arm]
    arm = manifest.arms[side.arm]
    at_trial = at_trial or side.results.common_trials
    sampling = {key: value for key, value in (arm.agent.model or {}).items() if key != "name"}
    return {
        _MEASURE: arm.measure if at_trial != 1 else "pass@1",
        "the env": manifest.env.name,
        "the env's settings": (manifest.env.arguments, manifest.env.stop_on_loop),
        "the agent": arm.agent.name,
        "the agent's settings": (arm.agent.arguments, arm.agent.prompt_hash),
        "the agent's model": (arm.agent.model or {}).get("name"),
        "the model's settings": sampling,
        "the evaluator": arm.evaluator.name,
        "the evaluator's model": arm.evaluator.model,
        "max_trials": min(rules.max_trials or at_trial, at_trial) if at_trial else rules.max_trials,
        "tokens_per_task": rules.tokens,
        "select": rules.select,
    }


def _has_other_code(a: Side, b: Side, part: str) -> bool:
    """Returns whether the fingerprints show that two arms' functions differ, even if they have the same name."""
    ours, theirs = (
        {
            fingerprint
            for version in side.results.manifest.code_versions
            if (version.arm, version.part) == (side.arm, part)
            for fingerprint in version.fingerprints
        }
        for side in (a, b)
    )
    arms = [side.results.manifest.arms[side.arm] for side in (a, b)]
    same_arguments = part != "agent" or arms[0].agent.arguments == arms[1].agent.arguments
    return a.results is b.results and same_arguments and bool(ours and theirs) and ours.isdisjoint(theirs)
