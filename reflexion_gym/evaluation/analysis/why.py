"""What the records show of how a memory was used. These are descriptions, not causes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from reflexion_gym.evaluation.analysis.comparisons import Differences
from reflexion_gym.evaluation.analysis.results import Results
from reflexion_gym.evaluation.analysis.scores import Figures
from reflexion_gym.evaluation.records.index import Chain, RecalledItem
from reflexion_gym.evaluation.records.manifest import Measure
from reflexion_gym.evaluation.records.trials import Job

_MOST_ITEMS = 10
_ITEMS_IN_TEXT = 3
_TASKS_IN_TEXT = 5
_CHANGES = {
    "success": {"fixed": "did better on these tasks", "broke": "did worse on these tasks"},
    "score": {"fixed": "scored higher on these", "broke": "scored lower on these"},
}


def why(results: Results, arm: str, baseline: str | None, measure: Measure) -> Figures:
    """Returns how often the arm repeated a failed answer, which tasks it fixed or broke, and what it recalled most.

    `retries` counts the trials after a true failure, and `repeated` those that gave an answer that had already failed.
    """
    retries = repeated = 0
    counted = list(map(results.rules[arm].counted, results.chains(arm).values()))
    for chain in counted:
        for position, entry in enumerate(chain):
            if position and entry.answer is not None and not chain[position - 1].success:
                retries += 1
                repeated += any(each.answer == entry.answer and not each.success for each in chain[:position])
    gains = gains_by_task(results, arm, baseline, measure) if baseline else {}
    items = sorted(_recalled(results, arm, counted), key=lambda item: (-item.trials, item.text, item.solved))
    return {
        "trials": sum(map(len, counted)),
        "retries": retries,
        "repeated": repeated,
        "baseline": baseline,
        "fixed": [task_id for task_id, gain in gains.items() if gain > 0],
        "broke": [task_id for task_id, gain in gains.items() if gain < 0],
        "items_recalled": len(items),
        "items": [item._asdict() for item in items[:_MOST_ITEMS]],
    }


def _recalled(results: Results, arm: str, counted: Sequence[Chain]) -> list[RecalledItem]:
    """Returns the items that the counted trials were shown. The index has counted all trials, so the rest go again."""
    items = dict(results.index.recalled[arm])
    offsets = {entry.offset for chain in counted for entry in chain}
    others = (entry for chain in results.index.chains[arm].values() for entry in chain if entry.offset not in offsets)
    for entry in others if items else ():
        recalls = results.index.read_without_notes(entry).recalls
        for key in {hash(item.text) for recall in recalls for item in recall.items}:
            text, trials, solved = items[key]
            items[key] = RecalledItem(text, trials - 1, solved - entry.success)
    return [item for item in items.values() if item.trials]


def items_differ(arm: Figures) -> bool:
    """Returns whether the counts of the recalled items say anything. Those of a fixed text are all the same."""
    counts = [(item["trials"], item["solved"]) for item in arm["items"]]
    return counts[0][0] < arm["trials"] if len(counts) == 1 else len(set(counts)) > 1


def why_sentences(arms: Mapping[str, Figures], measure: Measure) -> Iterator[str]:
    for name, arm in arms.items():
        for key, words in _CHANGES[measure].items():
            if arm[key]:
                yield f"{name} {words} than {arm['baseline']}: {_some(arm[key])}."
        for item in arm["items"][:_ITEMS_IN_TEXT] if items_differ(arm) else ():
            text = " ".join(item["text"].split())
            shown = text if len(text) <= 70 else text[:69] + "…"
            yield f"{name} recalled {shown!r} in {item['trials']} trials, of which {item['solved']} succeeded."


def gains_by_task(results: Results, arm: str, baseline: str, measure: Measure) -> dict[str, float]:
    """Returns, for each task, the arm's lead summed over its repeats. Unknown outcomes are left out."""
    gains: dict[str, float] = {}
    differences = Differences.between(results.bounds(arm, measure), results.bounds(baseline, measure))
    for job, gain in differences.known.items():
        gains[job.task_id] = round(gains.get(job.task_id, 0) + gain, 9)
    return gains


def changed_jobs(results: Results, arm: str, baseline: str, measure: Measure) -> tuple[list[Job], list[Job]]:
    """Returns the tasks that got better and those that got worse, each in the repeat that shows this most."""
    known = Differences.between(results.bounds(arm, measure), results.bounds(baseline, measure)).known
    gains = gains_by_task(results, arm, baseline, measure)
    clearest: dict[str, Job] = {}
    for job, gain in known.items():
        best = clearest.setdefault(job.task_id, job)
        if (gain - known[best]) * gains[job.task_id] > 0:
            clearest[job.task_id] = job
    better = [job for task_id, job in clearest.items() if gains[task_id] > 0]
    return better, [job for task_id, job in clearest.items() if gains[task_id] < 0]


def _some(task_ids: Sequence[str]) -> str:
    more = len(task_ids) - _TASKS_IN_TEXT
    return ", ".join(task_ids[:_TASKS_IN_TEXT]) + (f" and {more} more" if more > 0 else "")
