"""A run's figures in plain words: the finding, and what a reader must know beside it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping

from reflexion_gym.analysis.results import Results
from reflexion_gym.analysis.scores import Figures
from reflexion_gym.store.manifest import Manifest
from reflexion_gym.text import misreading


def comparison_sentence(figures: Figures, max_trials: int) -> str:
    a, b, tasks = figures["a"], figures["b"], figures["tasks"]
    if not tasks:
        return f"{a} and {b} have no finished task in common yet."
    gain, low, high = (share * tasks for share in (figures["difference"], *figures["interval"]))
    if gain < 0:
        low, high = -high, -low
    whole = figures["pairs"] == tasks
    amount = f"{_number(abs(gain))} {'more' if gain > 0 else 'fewer'} of {tasks}" if gain else f"as many of {tasks}"
    interval = f"95% interval {_bound(low, whole)} to {_bound(high, whole)}"
    ratio = figures["token_ratio"]
    tokens = "" if ratio is None else f" with {ratio:.{1 if abs(ratio - 1) > 0.1 else 2}f} times the tokens"
    claim = f"{a} solved {amount}{'' if whole else ' per repeat'} {'than' if gain else 'as'} {b} ({interval}){tokens}"
    verdict = "" if figures["different"] else "there is no detectable difference: "
    return f"{_setting(figures['measure'], max_trials)}, {verdict}{claim}{_errors(figures['left_out_for_errors'])}."


def lone_arm_sentence(name: str, figures: Figures, max_trials: int) -> str:
    if not figures["of"]:
        return f"{name} has no finished task yet."
    low, high = figures["interval"]
    return (
        f"{_setting(figures['measure'], max_trials)}, {name} solved {figures['solved']} of {figures['of']} "
        f"(95% interval {low:.0%} to {high:.0%}){_errors(figures['errors'])}."
    )


def notes(results: Results, arms: Mapping[str, Figures], comparisons: int) -> Iterator[str]:
    manifest = results.manifest
    if manifest.caveat:
        yield manifest.caveat
    if len(manifest.tasks) < manifest.task_count:
        yield f"The run covers {len(manifest.tasks)} of the {manifest.task_count} tasks."
    yield from cautions(manifest, len(results.index.entries))
    for name, arm in arms.items():
        if arm["unfinished"]:
            yield (
                f"{name} has {arm['unfinished']} of {results.jobs_per_arm} unfinished. Its figures stop at the first "
                "unfinished task, since the later ones that are done are mostly the easy ones."
            )
        if arm["errors"]:
            yield (
                f"{name} has errors on {arm['errors']} of {results.jobs_per_arm}, which its figures leave out "
                f"(as failures they would give {arm['solved'] / (arm['of'] + arm['errors']):.1%}). "
                "errors.jsonl has the causes, and a resume retries them."
            )
        if arm["repeats_itself"] and arm["strategy"] in ("retry", "warming"):
            yield f"{name} looks deterministic: every retry repeated the first trial, so beating it proves little."
        if arm["empty_actions"]:
            yield f"{arm['empty_actions']} of {name}'s actions were empty. Check that its model really answers."
        yield from _misreadings(results, name, arm)
        if arm["tokens"] is None:
            yield f"Some of {name}'s usage is unknown, so its tokens are a lower bound."
    if manifest.max_trials > 1 and not any(arm["strategy"] in ("retry", "warming") for arm in arms.values()):
        yield "There is no retry arm, so this run cannot tell learning from trying again."
    if comparisons > 1:
        yield f"The {comparisons} comparisons are not corrected for their number, so chance findings are likelier."


def _misreadings(results: Results, name: str, arm: Figures) -> Iterator[str]:
    entries = [entry for chain in results.counted[name].values() for entry in chain]
    if misreading.is_worrying(arm["not_understood"], arm["actions"]):
        steps = results.index.read(max(entries, key=lambda entry: entry.not_understood)).steps
        example = next(step.action for step in steps if step.understood is False and not step.cut_off)
        yield misreading.not_understood(f"{name}'s", arm["not_understood"], arm["actions"], example)
    if misreading.is_worrying(arm["cut_off"], arm["actions"]) or "cut-off" in arm["failures"]:
        steps = results.index.read(max(entries, key=lambda entry: entry.cut_off)).steps
        example = next(step.action for step in steps if step.cut_off)
        yield misreading.cut_off(f"{name}'s", arm["cut_off"], arm["actions"], example)
    if misreading.is_worrying(others := sum(entry.other_cut_off for entry in entries), len(entries)):
        yield (
            f"{others} replies to {name}'s reflector or evaluator were cut off at the token limit, so notes or "
            "verdicts may be missing. Raise that model's max_tokens (--max-tokens) in a new run."
        )


def cautions(manifest: Manifest, trials: int) -> Iterator[str]:
    """What may make the figures of a run with so many trials mean less than they seem to."""
    later = (b for a, b in itertools.pairwise(manifest.editions) if (a.arm, a.part) == (b.arm, b.part))
    for part, since in dict.fromkeys((each.part, each.since) for each in later if each.since < trials):
        yield (
            f"The {part} changed {f'after {since} trials' if since else 'between resumes'}, in code or settings, so "
            "the run mixes two versions. Run again in a new folder or, if it still behaves the same, resume with "
            "assume_same=True (--assume-same)."
        )
    for name, count in manifest.lesson_overlap.items():
        yield f"The lessons of {name} came from {count} of these very tasks, so its figures flatter. Use other tasks."


def _errors(count: int) -> str:
    return f", leaving out {count} that ended in {'errors' if count > 1 else 'an error'}" if count else ""


def _setting(measure: str, max_trials: int) -> str:
    trials = f"{max_trials} trial{'s' * (max_trials > 1)}"
    return f"Within {trials} (oracle)" if measure == "oracle" else f"After up to {trials} ({measure})"


def _bound(value: float, whole: bool) -> str:
    """A bound that is not 0 never reads as 0."""
    return _number(round(value) if whole and round(value) else value)


def _number(value: float) -> str:
    return f"{round(value, 1 if abs(value) >= 0.05 else 3) + 0.0:g}"
