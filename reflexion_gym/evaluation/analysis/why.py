"""What the records show of how a memory was used. These are descriptions, not causes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from reflexion_gym.evaluation.analysis.comparisons import Differences
from reflexion_gym.evaluation.analysis.results import Results
from reflexion_gym.evaluation.analysis.scores import Figures
from reflexion_gym.evaluation.records.manifest import Measure

_MOST_ITEMS = 10
_ITEMS_IN_TEXT = 3
_TASKS_IN_TEXT = 5
_CHANGES = {
    "success": {"fixed": "solved these more often", "broke": "solved these less often"},
    "score": {"fixed": "scored higher on these", "broke": "scored lower on these"},
}


def why(results: Results, arm: str, baseline: str | None, measure: Measure) -> Figures:
    """Returns how often the arm repeated a failed answer, which tasks it fixed or broke, and what it recalled most.

    `retries` counts the trials after a true failure, and `repeated` those that gave an answer that had already failed.
    """
    retries = repeated = 0
    for chain in results.chains(arm).values():
        for position, entry in enumerate(chain):
            if position and entry.answer is not None and not chain[position - 1].success:
                retries += 1
                repeated += any(each.answer == entry.answer and not each.success for each in chain[:position])
    gains = gains_by_task(results, arm, baseline, measure) if baseline else {}
    items = sorted(results.index.recalled[arm].values(), key=lambda item: (-item.trials, item.text, item.solved))
    return {
        "retries": retries,
        "repeated": repeated,
        "baseline": baseline,
        "fixed": [task_id for task_id, gain in gains.items() if gain > 0],
        "broke": [task_id for task_id, gain in gains.items() if gain < 0],
        "items_recalled": len(items),
        "items": [item._asdict() for item in items[:_MOST_ITEMS]],
    }


def why_sentences(arms: Mapping[str, Figures], measure: Measure) -> Iterator[str]:
    for name, arm in arms.items():
        for key, words in _CHANGES[measure].items():
            if arm[key]:
                yield f"{name} {words} than {arm['baseline']}: {_some(arm[key])}."
        for item in arm["items"][:_ITEMS_IN_TEXT]:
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


def _some(task_ids: Sequence[str]) -> str:
    more = len(task_ids) - _TASKS_IN_TEXT
    return ", ".join(task_ids[:_TASKS_IN_TEXT]) + (f" and {more} more" if more > 0 else "")
