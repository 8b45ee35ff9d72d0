"""What the records show of how a memory was used. These are descriptions, not causes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from reflexion_gym.evaluation.analysis.results import Results
from reflexion_gym.evaluation.analysis.scores import Figures

_MOST_ITEMS = 10
_ITEMS_IN_TEXT = 3
_TASKS_IN_TEXT = 5


def why(results: Results, arm: str, baseline: str | None) -> Figures:
    """Returns how often the arm repeated a failed answer, which tasks it fixed or broke, and what it recalled most.

    `retries` counts the trials after a true failure, and `repeated` those that gave an answer that had already failed.
    """
    retries = repeated = 0
    for chain in results.chains(arm).values():
        for position, entry in enumerate(chain):
            if position and entry.answer is not None and not chain[position - 1].success:
                retries += 1
                repeated += any(each.answer == entry.answer and not each.success for each in chain[:position])
    gains = _gains(results, arm, baseline) if baseline else {}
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


def why_sentences(arms: Mapping[str, Figures]) -> Iterator[str]:
    for name, arm in arms.items():
        for key, words in (("fixed", "more"), ("broke", "less")):
            if arm[key]:
                yield f"{name} solved these {words} often than {arm['baseline']}: {_some(arm[key])}."
        for item in arm["items"][:_ITEMS_IN_TEXT]:
            text = " ".join(item["text"].split())
            shown = text if len(text) <= 70 else text[:69] + "…"
            yield f"{name} recalled {shown!r} in {item['trials']} trials, of which {item['solved']} succeeded."


def _gains(results: Results, arm: str, baseline: str) -> dict[str, int]:
    """Returns, for each task, how many more of its repeats the arm solved. Unknown outcomes are left out."""
    gains: dict[str, int] = {}
    theirs = results.outcomes(baseline)
    for job, solved in results.outcomes(arm).items():
        if solved is not None and (other := theirs[job]) is not None:
            gains[job.task_id] = gains.get(job.task_id, 0) + solved - other
    return gains


def _some(task_ids: Sequence[str]) -> str:
    more = len(task_ids) - _TASKS_IN_TEXT
    return ", ".join(task_ids[:_TASKS_IN_TEXT]) + (f" and {more} more" if more > 0 else "")
