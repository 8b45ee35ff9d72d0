"""Whether the memory helps, by an interval that holds however often it is looked at."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

_LEVEL = 0.05
_TYPICAL_GAIN = 0.1  # The interval is narrowest around the time at which a gain of this size shows.
_FEWEST = 20  # outcomes in each group


class Group(NamedTuple):
    """So many requests, those of them with feedback, and those that passed."""

    trials: int = 0
    judged: int = 0
    passed: int = 0


# For each share that was held out: the group with memory, and the one without.
Strata = Mapping[float, tuple[Group, Group]]


class MemorySummary(dict[str, Any]):
    """Plain data, ready for JSON. `str()` gives it in words."""

    def __str__(self) -> str:
        notes = self["notes"]
        lines = [_described("With memory", self["with_memory"]), _described("Held out", self["held_out"])]
        lines.append(
            f"Notes: {notes['ready']:,} written for {notes['tokens']:,} tokens, {notes['due']:,} due, "
            f"{notes['pending']:,} waiting for review, {notes['set aside']:,} set aside."
        )
        return "\n".join([*lines, "", self["finding"]])


def compared(strata: Strata) -> dict[str, Any]:
    """Returns both groups, their difference and the finding. Requests made without a holdout are in neither."""
    trying = [pair for share, pair in strata.items() if share > 0]
    groups = [
        Group(*map(sum, zip(Group(), *(pair[side] for pair in trying or strata.values()), strict=True)))
        for side in (0, 1)
    ]
    estimate = difference(trying) if min(group.judged for group in groups) >= _FEWEST else None
    return {
        "with_memory": _figures(groups[0]),
        "held_out": _figures(groups[1]),
        "difference": estimate and estimate[0],
        "interval": estimate and list(estimate[1:]),
        "helps": bool(estimate and estimate[1] > 0),
        "hurts": bool(estimate and estimate[2] < 0),
        "finding": _finding(estimate, groups, bool(trying)),
    }


def difference(strata: list[tuple[Group, Group]]) -> tuple[float, float, float] | None:
    """Returns the gain and its bounds, by the mixture test of Johari et al. (2017).

    Each share of holdout is compared by itself, since the rates may have been others while it was in force.
    """
    pairs = [(a, b) for a, b in strata if a.judged and b.judged]
    weights = [a.judged * b.judged / (a.judged + b.judged) for a, b in pairs]
    if not pairs:
        return None
    shares = [weight / sum(weights) for weight in weights]
    gain = sum(share * (a.passed / a.judged - b.passed / b.judged) for share, (a, b) in zip(shares, pairs, strict=True))
    variance = sum(share**2 * _variance(a, b) for share, (a, b) in zip(shares, pairs, strict=True))
    spread = variance + _TYPICAL_GAIN**2
    reach = math.sqrt(variance * spread / _TYPICAL_GAIN**2 * math.log(spread / variance / _LEVEL**2))
    return gain, max(-1.0, gain - reach), min(1.0, gain + reach)


def _variance(a: Group, b: Group) -> float:
    """Returns the larger of the pooled and the separate estimate. Either is too small in some small samples."""

    def of_one(passed: int, judged: int) -> float:
        rate = (passed + 1) / (judged + 2)
        return rate * (1 - rate)

    pooled = of_one(a.passed + b.passed, a.judged + b.judged) * (1 / a.judged + 1 / b.judged)
    return max(pooled, of_one(a.passed, a.judged) / a.judged + of_one(b.passed, b.judged) / b.judged)


def _figures(group: Group) -> dict[str, Any]:
    rate = group.passed / group.judged if group.judged else None
    return {
        "requests": group.trials,
        "missing_feedback": group.trials - group.judged,
        "passed": group.passed,
        "rate": rate,
    }


def _described(name: str, group: Mapping[str, Any]) -> str:
    judged = group["requests"] - group["missing_feedback"]
    rate = f" ({group['rate']:.1%})" if judged else ""
    return (
        f"{name}: {group['passed']:,} of {judged:,} passed{rate}, and {group['missing_feedback']:,} more lack feedback."
    )


def _finding(estimate: tuple[float, float, float] | None, groups: list[Group], has_holdout: bool) -> str:
    if not has_holdout:
        return "No request was held out, so nothing shows whether the memory helps. Set holdout, such as to 0.1."
    if estimate is None:
        return f"It is too early to tell. Each group needs feedback on at least {_FEWEST} requests."
    gain, low, high = (100 * each for each in estimate)
    verdict = "The memory helps" if low > 0 else "The memory hurts" if high < 0 else "No difference has shown so far"
    finding = (
        f"{verdict}: {gain:+.1f} points, from {low:+.1f} to {high:+.1f}. This 95% interval may be read at any time."
    )
    rated = difference([(Group(0, groups[0].trials, groups[0].judged), Group(0, groups[1].trials, groups[1].judged))])
    if rated and not rated[1] <= 0 <= rated[2]:
        finding += " But the groups get feedback at different rates, so it may show who answers, and not what works."
    return finding
