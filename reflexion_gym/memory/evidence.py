"""Whether the memory helps, by an interval that holds however often it is read, and whatever feedback is missing."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

_LEVEL = 0.05
_TYPICAL_GAIN = 0.1  # The interval is narrowest around the time at which a gain of this size shows.
_FEWEST = 20  # outcomes in each group


class Group(NamedTuple):
    """So many requests or users, those of them with feedback, and those that passed."""

    size: float = 0
    judged: float = 0
    passed: float = 0

    @property
    def missing(self) -> float:
        return self.size - self.judged

    def plus(self, other: Group) -> Group:
        return Group(self.size + other.size, self.judged + other.judged, self.passed + other.passed)

    def as_one_unit(self) -> Group:
        """Returns one user's requests as shares of one, so that no user outweighs another."""
        return Group(1, self.judged / self.size, self.passed / self.size)


class Stratum(NamedTuple):
    """The group with memory and the one without, while one share was held out.

    `units` are what was drawn, which is users or requests. It `is_whole` if crashed requests were counted too.
    """

    share: float
    requests: tuple[Group, Group]
    units: tuple[Group, Group]
    has_users: bool = False
    is_whole: bool = True


class _Estimate(NamedTuple):
    gain: float
    low: float
    high: float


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


def compared(strata: Sequence[Stratum]) -> dict[str, Any]:
    """Returns both groups, their difference and the finding. Requests made without a holdout are in neither."""
    trying = [each for each in strata if each.share > 0]
    whole = [each for each in trying if each.is_whole]
    groups = _sums([each.requests for each in trying or strata])
    estimate = None
    if min(group.judged for group in _sums([each.units for each in whole])) >= _FEWEST:
        estimate = _whatever_is_missing(whole)
    return {
        "with_memory": _figures(groups[0]),
        "held_out": _figures(groups[1]),
        "difference": estimate and estimate.gain,
        "interval": estimate and [estimate.low, estimate.high],
        "helps": bool(estimate and estimate.low > 0),
        "hurts": bool(estimate and estimate.high < 0),
        "finding": _finding(estimate, whole) if estimate else _why_there_is_none(trying),
    }


def _sums(pairs: Sequence[tuple[Group, Group]]) -> list[Group]:
    return [functools.reduce(Group.plus, (pair[side] for pair in pairs), Group()) for side in (0, 1)]


def _whatever_is_missing(strata: Sequence[Stratum]) -> _Estimate | None:
    """Returns the gain among requests with feedback, and bounds that hold however all the others went."""
    seen = _difference(strata, _as_seen, _as_seen)
    worst, best = _difference(strata, _missing_fail, _missing_pass), _difference(strata, _missing_pass, _missing_fail)
    return _Estimate(seen.gain, worst.low, best.high) if seen and worst and best else None


def _as_seen(group: Group) -> Group:
    return group


def _missing_fail(group: Group) -> Group:
    return Group(group.size, group.size, group.passed)


def _missing_pass(group: Group) -> Group:
    return Group(group.size, group.size, group.passed + group.missing)


def _difference(
    strata: Sequence[Stratum], with_memory: Callable[[Group], Group], held_out: Callable[[Group], Group]
) -> _Estimate | None:
    """Returns the gain and its bounds, by the mixture test of Johari et al. (2017). The functions read the groups.

    Each share of holdout is compared by itself, since the rates may have been others while it was in force.
    """
    pairs = [(with_memory(each.units[0]), held_out(each.units[1]), each.has_users) for each in strata]
    pairs = [(a, b, has_users) for a, b, has_users in pairs if a.judged and b.judged]
    if not pairs:
        return None
    weights = [a.judged * b.judged / (a.judged + b.judged) for a, b, _ in pairs]
    gain = variance = error_of_users = 0.0
    for weight, (a, b, has_users) in zip(weights, pairs, strict=True):
        share = weight / sum(weights)
        gain += share * (a.passed / a.judged - b.passed / b.judged)
        if has_users:  # The same users may be in several strata, so their errors add up in full.
            error_of_users += share * math.sqrt(_variance(a, b))
        else:
            variance += share**2 * _variance(a, b)
    variance += error_of_users**2
    spread = variance + _TYPICAL_GAIN**2
    reach = math.sqrt(variance * spread / _TYPICAL_GAIN**2 * math.log(spread / variance / _LEVEL**2))
    return _Estimate(gain, max(-1.0, gain - reach), min(1.0, gain + reach))


def _variance(a: Group, b: Group) -> float:
    """Returns the larger of the pooled and the separate estimate. Either is too small in some small samples.

    A user's share of passes varies at most as much as one request does.
    """

    def of_one(passed: float, judged: float) -> float:
        rate = (passed + 1) / (judged + 2)
        return rate * (1 - rate)

    pooled = of_one(a.passed + b.passed, a.judged + b.judged) * (1 / a.judged + 1 / b.judged)
    return max(pooled, of_one(a.passed, a.judged) / a.judged + of_one(b.passed, b.judged) / b.judged)


def _figures(group: Group) -> dict[str, Any]:
    rate = group.passed / group.judged if group.judged else None
    return {
        "requests": group.size,
        "missing_feedback": group.missing,
        "passed": group.passed,
        "rate": rate,
    }


def _described(name: str, group: Mapping[str, Any]) -> str:
    judged = group["requests"] - group["missing_feedback"]
    rate = f" ({group['rate']:.1%})" if judged else ""
    return (
        f"{name}: {group['passed']:,} of {judged:,} passed{rate}, and {group['missing_feedback']:,} more lack feedback."
    )


def _why_there_is_none(strata: Sequence[Stratum]) -> str:
    if not strata:
        return "No request was held out, so nothing shows whether the memory helps. Set holdout, such as to 0.1."
    units = "users, or more if they leave requests without it" if any(each.has_users for each in strata) else "requests"
    finding = f"It is too early to tell. Each group needs feedback on at least {_FEWEST} {units}."
    if min(group.judged for group in _sums([each.requests for each in strata if not each.is_whole])) >= _FEWEST:
        finding += " The requests of version 0.1 are no evidence, as it did not count those that crashed."
    return finding


def _finding(estimate: _Estimate, strata: Sequence[Stratum]) -> str:
    gain, low, high = (100 * each for each in estimate)
    verdict = "The memory helps" if low > 0 else "The memory hurts" if high < 0 else "No difference has shown so far"
    finding = (
        f"{verdict}: {gain:+.1f} points where there is feedback, and from {low:+.1f} to {high:+.1f} in all. "
        "This 95% interval may be read at any time."
    )
    if any(each.has_users for each in strata):
        finding += " Each user counts once."
    a, b = _sums([each.units for each in strata])
    seen = _difference(strata, _as_seen, _as_seen)
    if low <= 0 <= high and seen and not seen.low <= 0 <= seen.high:
        finding += (
            f" Missing feedback could explain that difference: {a.missing / a.size:.0%} lack it with memory, and "
            f"{b.missing / b.size:.0%} without. Give feedback on more requests, as from a check of your own."
        )
    return finding
