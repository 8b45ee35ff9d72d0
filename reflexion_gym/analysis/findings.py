"""A run's figures in plain words: the finding, and what a reader must know beside it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence

from reflexion_gym.analysis import statistics
from reflexion_gym.analysis.results import Results
from reflexion_gym.analysis.scores import Figures
from reflexion_gym.core.errors import OTHER_OPENING
from reflexion_gym.store.index import opens_differently
from reflexion_gym.store.manifest import Manifest
from reflexion_gym.text import misreading


def comparison_sentence(figures: Figures) -> str:
    a, b, tasks = figures["a"], figures["b"], figures["tasks"]
    if not tasks:
        return f"{a} and {b} have no finished task in common yet."
    counts = f"{a} solved {figures['solved_a']} of {figures['pairs']}, and {b} solved {figures['solved_b']}"
    if figures["not_compared"]:
        return f"{counts}. They are not compared, as {figures['not_compared']}."
    setting = _setting(figures["measure"], figures["max_trials"], figures["tokens_per_task"])
    if figures["interval"] is None:
        return f"{setting}, {counts}. That is one stream, which cannot show whether they differ."
    gain, low, high = (share * tasks for share in (figures["difference"], *figures["interval"]))
    least, most = (share * tasks for share in figures["difference_range"])
    if gain < 0:
        low, high, least, most = -high, -low, -most, -least
    whole = figures["pairs"] == tasks
    amount = f"{_number(abs(gain))} {'more' if gain > 0 else 'fewer'} of {tasks}" if gain else f"as many of {tasks}"
    interval = f"95% interval {_bound(low, whole)} to {_bound(high, whole)}"
    ratio = figures["token_ratio"]
    tokens = "" if ratio is None else f" with {ratio:.{1 if abs(ratio - 1) > 0.1 else 2}f} times the tokens"
    claim = f"{a} solved {amount}{'' if whole else ' per repeat'} {'than' if gain else 'as'} {b} ({interval}){tokens}"
    verdict = "" if figures["different"] else "there is no detectable difference: "
    sentence = f"{setting}, {verdict}{claim}."
    if errors := figures["left_out_for_errors"]:
        sentence = sentence if gain else f"{setting}, errors leave it open which arm is better: {counts}."
        sentence += f" {_errors(errors)} could put the difference anywhere from {_number(least)} to {_number(most)}."
    if others := figures["also_differs"]:
        sentence += f" The two also differ in {', '.join(others)}, so this does not show what memory does."
    return sentence


def lone_arm_sentence(name: str, figures: Figures, tokens_per_task: int | None) -> str:
    if not figures["of"]:
        return f"{name} has no finished task yet."
    bounds, solved, unknown = figures["interval"], figures["solved"], figures["unknown"]
    interval = "95% interval {:.0%} to {:.0%}".format(*bounds) if bounds else "one stream, which gives no interval"
    errors = f" {_errors(unknown)} could raise that to {solved + unknown}." if unknown else ""
    return (
        f"{_setting(figures['measure'], [figures['max_trials']], tokens_per_task)}, {name} solved {solved} of "
        f"{figures['of']} ({interval}).{errors}"
    )


def notes(results: Results, arms: Mapping[str, Figures], comparisons: Sequence[Figures]) -> Iterator[str]:
    manifest = results.manifest
    if manifest.caveat:
        yield manifest.caveat
    if len(manifest.tasks) < manifest.task_count:
        drawn = ", drawn at random" * manifest.shuffle
        yield f"The run covers {len(manifest.tasks)} of the {manifest.task_count} tasks{drawn}."
    yield from cautions(manifest, len(results.index.entries))
    if (counted := len(results.jobs)) < results.jobs_per_arm:
        yield (
            f"All figures are on the {counted} of {results.jobs_per_arm} that every arm has finished. They stop at the "
            "first unfinished task, since easy tasks finish early."
        )
    if results.horizon and results.horizon != manifest.max_trials:
        yield f"All figures but the curves are at trial {results.horizon}, the last that every arm has."
    for name, arm in arms.items():
        yield from _arm_notes(results, name, arm)
    yield from _stream_notes(results, comparisons)
    retries = any(arm["strategy"] in ("retry", "warming") for arm in arms.values())
    if not retries and not manifest.imported and any(arm["max_trials"] != 1 for arm in arms.values()):
        yield "There is no retry arm, so this run cannot tell learning from trying again."
    if (tested := max((each["corrected_for"] for each in comparisons), default=0)) > 1:
        yield f"The {tested} comparisons are corrected for their number, by Holm's method."


def _stream_notes(results: Results, comparisons: Sequence[Figures]) -> Iterator[str]:
    if not (arms := results.manifest.stream_arms):
        return
    streams = len({job.repeat for job in results.jobs})
    needed = statistics.streams_needed(sum(not each["not_compared"] for each in comparisons))
    yield (
        f"The memory of {', '.join(arms)} carries across tasks, so the tasks of one repeat are not independent. Each "
        f"repeat is one stream, in its own order. This run has {streams}."
        + f" An interval takes 2, and a winner at least {needed}." * (streams < needed)
        + f" Resume with repeats={needed} (--repeats) or more." * (results.manifest.repeats < needed)
    )
    for arm in (arm for arm in arms if arm in results.arms_with_errors):
        yield f"{arm} met errors, so the tasks that came after them were played without those trials and notes."


def _arm_notes(results: Results, name: str, arm: Figures) -> Iterator[str]:
    imported = results.manifest.imported
    if arm["errors"]:
        bounds = (f"{solved / (arm['of'] or 1):.1%}" for solved in (arm["solved"], arm["solved"] + arm["unknown"]))
        yield (
            f"{name} has errors on {arm['errors']} of {results.jobs_per_arm}. They count as unsolved, so its "
            f"rate could be anywhere from {' to '.join(bounds)}, and a comparison names a winner only if that holds "
            f"either way. errors.jsonl has the causes{'' if imported else ', and a resume retries them'}."
        )
    if arm["repeats_itself"] and arm["strategy"] in ("retry", "warming"):
        yield f"{name} looks deterministic: every retry repeated the first trial, so beating it proves little."
    if (others := sum(map(opens_differently, results.chains(name).values()))) and not results.manifest.wording_varies:
        yield f"This concerns {others} of {name}'s tasks: {OTHER_OPENING}"
    if arm["empty_actions"]:
        yield f"{arm['empty_actions']} of {name}'s actions were empty. Check that its model really answers."
    rules = results.rules[name]
    if too_dear := sum(bool(chain) and not rules.counted(chain) for chain in results.chains(name).values()):
        yield f"{too_dear} of {name}'s first trials cost more than tokens_per_task, and do not count. Raise it."
    if arm["select"] in ("best", "vote"):
        chosen = "best score" if arm["select"] == "best" else "most frequent answer"
        yield f"In {name}, the attempt that counts is the one with the {chosen}."
    yield from () if imported else _misreadings(results, name, arm)
    if arm["tokens"] is None and (arm["known_tokens"] or not imported):
        yield f"Some of {name}'s usage is unknown, so its tokens are a lower bound."


def _misreadings(results: Results, name: str, arm: Figures) -> Iterator[str]:
    entries = [entry for chain in results.chains(name).values() for entry in chain]
    if misreading.is_worrying(arm["not_understood"], arm["actions"]):
        steps = results.index.read(max(entries, key=lambda entry: entry.not_understood)).steps
        example = next(step.action for step in steps if step.understood is False and not step.cut_off)
        yield misreading.not_understood(f"{name}'s", arm["not_understood"], arm["actions"], example)
    if misreading.is_worrying(arm["cut_off"], arm["actions"]) or "cut-off" in arm["failures"]:
        steps = results.index.read(max(entries, key=lambda entry: entry.cut_off)).steps
        example = next(step.action for step in steps if step.cut_off)
        yield misreading.cut_off(f"{name}'s", arm["cut_off"], arm["actions"], example)
    if misreading.is_worrying(idle := sum(not entry.steps for entry in entries), len(entries)):
        yield f"In {idle} of {name}'s {len(entries)} trials the agent took no step. Check that it calls attempt.act."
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
    return f"The {count} that ended in errors" if count > 1 else "The 1 that ended in an error"


def _setting(measure: str, max_trials: Sequence[int | None], tokens: int | None) -> str:
    counts = list(dict.fromkeys(max_trials))
    trials = f"{' and '.join(map(str, counts))} trial{'s' * (counts != [1])}" if all(counts) else ""
    limits = " and ".join(filter(None, [f"{tokens:,} tokens a task" if tokens else "", trials])) or "their own limits"
    return f"Within {limits} (oracle)" if measure == "oracle" else f"After up to {limits} ({measure})"


def _bound(value: float, whole: bool) -> str:
    """A bound that is not 0 never reads as 0."""
    return _number(round(value) if whole and round(value) else value)


def _number(value: float) -> str:
    return f"{round(value, 1 if abs(value) >= 0.05 else 3) + 0.0:g}"
