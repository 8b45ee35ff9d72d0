"""A summary as text for a terminal or a log."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from reflexion_gym.evaluation.analysis.findings import score_text
from reflexion_gym.evaluation.analysis.why import why_sentences

_TOKEN_ROWS, _TRIAL_ROWS = 5, 15
_RARE_ROWS = (("errors_mended", "errors that a resume mended"), ("thrown_away", "lost attempts played anew"))
_PAIRS = {
    "success": "{ahead} were solved by {a} alone, and {behind} by {b} alone",
    "score": "Against {b}, {a} scored higher on {ahead} and lower on {behind}",
}
_REASONS = {
    "finished": "ended with a wrong result",
    "gave-up": "gave up",
    "cut-off": "was cut off at the token limit",
    "step-limit": "ran out of steps",
    "loop": "repeated itself",
    "abandoned": "was stopped midway",
    "unknown": "no reason recorded",
}
_BEST_SCORE = " A task's score is that of its best trial."
COUNTINGS = {
    "oracle": (
        '"oracle" means that a task counts as solved if any of its trials was right, and that the answer key said when '
        "to stop. Do not compare that with the result of a single attempt."
    ),
    "pass@1": '"pass@1" means that one attempt counts for each task, chosen without knowing the right answer.',
}


def summary_text(summary: Mapping[str, Any]) -> str:
    return "\n\n".join(filter(None, [finding_text(summary), figures_text(summary), cautions_text(summary["notes"])]))


def finding_text(summary: Mapping[str, Any]) -> str:
    """Returns a run's finding under its headline, unless it begins with that."""
    finding: str = summary["finding"]
    return finding if finding.startswith(summary["headline"]) else f"{summary['headline']}\n{finding}"


def cautions_text(cautions: Iterable[str]) -> str:
    return "\n".join(f"Caution: {text}" for text in cautions)


def figures_text(summary: Mapping[str, Any]) -> str:
    """Returns a run's table, and the remarks that explain it."""
    arms: Mapping[str, Mapping[str, Any]] = summary["arms"]
    header = [f"{name} ({arm['measure']})" for name, arm in arms.items()]

    def row(label: str, cell: Callable[[Mapping[str, Any]], object]) -> list[str]:
        return [label, *(_known(cell(arm)) if arm["of"] else "-" for arm in arms.values())]

    def series(curve: str, key: str, label: str, values: Iterable[int], count: str = "solved") -> list[list[str]]:
        def cell_at(value: int) -> Callable[[Mapping[str, Any]], str]:
            return lambda arm: next((_point(point, count) for point in arm[curve] if point[key] == value), "-")

        return [[label.format(value), *map(cell_at(value), arms.values())] for value in values]

    def values_of(curve: str, key: str, rows: int) -> list[int]:
        """Returns about so many of the curves' points to show, and always each arm's last."""
        values = sorted({point[key] for arm in arms.values() for point in arm[curve]})
        lasts = (arm[curve][-1][key] for arm in arms.values() if arm[curve])
        return sorted({*values[:: -max(1, len(values) // rows)], *lasts})

    reasons = dict.fromkeys(reason for arm in arms.values() for reason in arm["failures"])
    stretches = sorted({(point["from"], point["position"]) for arm in arms.values() for point in arm["by_position"]})
    budgets = values_of("by_tokens", "tokens", _TOKEN_ROWS) if has_retries(summary) else []
    numbers = values_of("by_trial", "trial", _TRIAL_ROWS)

    def curves(count: str, name: str, of_first_attempts: str) -> list[list[list[str]]]:
        return [
            series("by_trial", "trial", name + " by trial {}", numbers, count),
            series("by_tokens", "tokens", name + " within {:,} tokens", budgets, count),
            [
                [f"{of_first_attempts} at tasks {first} to {last}", *cells]
                for first, last in stretches
                for _, *cells in series("by_position", "position", "", [last], count)
            ],
        ]

    sections = [
        *(curves("score", "mean score", "first scores") if has_scores(summary) else []),
        *curves("solved", "solved", "first attempts"),
        [
            ["solved in all of {0} repeats, pass^{0}".format(points[0]["k"]), *map(rate_with_interval, points)]
            for points in zip(*(arm.get("pass_hat", ()) for arm in arms.values()), strict=True)
        ],
        series("fixes", "trial", "failures fixed in trial {}", values_of("fixes", "trial", _TRIAL_ROWS), "fixed"),
        _repeated_answers(summary["why"].values()),
        [
            row("trials", lambda arm: arm["trials"]),
            *([row("trials that count", lambda arm: arm["counted_trials"])] if summary["tokens_per_task"] else []),
            *(row(f"failed: {reason_in_words(reason)}", _failures(reason)) for reason in reasons),
            row("false passes", lambda arm: arm["false_passes"]),
            row("false fails", lambda arm: arm["false_fails"]),
            ["errors", *(str(arm["errors"]) for arm in arms.values())],
            *(
                row(label, operator.itemgetter(key))
                for key, label in _RARE_ROWS
                if any(arm[key] for arm in arms.values())
            ),
            row("tokens", tokens_spent),
            row("cost", lambda arm: dollars(arm["cost"])),
            *([row("the env's own tokens", env_tokens)] if env_spends(summary) else []),
            row("time", seconds_spent),
        ],
    ]
    repeats = f", {summary['repeats']} repeats" if summary["repeats"] > 1 else ""
    paid = summary["paid"]
    remarks = [
        f"{_PAIRS[each['about']].format_map(each)} (p = {each['p_value']:.2g}"
        + (f", or {each['p_corrected']:.2g} after correction)." if each["corrected_for"] > 1 else ").")
        for each in summary["comparisons"]
        if each["p_value"] is not None and not each["too_few_streams"]
    ]
    remarks += why_sentences(summary["why"], summary["about"])
    if paid["tokens"]:
        is_less = paid["tokens"] < sum(arm["known_tokens"] for arm in arms.values())
        why_less = " A trial that arms share is paid for only once." if is_less else ""
        remarks.append(f"The whole run took {amount_paid(paid)}.{why_less}")
    heading = f"{summary['env']}: {summary['tasks']} tasks{repeats}. Brackets hold 95% intervals."
    blocks = [
        "\n".join([heading, *countings(summary)]),
        text_table(["", *header], sections),
        "\n".join(remarks),
    ]
    return "\n\n".join(filter(None, blocks))


def reason_in_words(reason: str) -> str:
    """Returns why a trial failed, given its `end_reason` or the refusal of its prompt."""
    return _REASONS.get(reason, reason)


def _repeated_answers(arms: Iterable[Mapping[str, Any]]) -> list[list[str]]:
    cells = [f"{arm['repeated']}/{arm['retries']}" if arm["retries"] else "-" for arm in arms]
    return [["retries that repeat a failed answer", *cells]] if set(cells) != {"-"} else []


def countings(summary: Mapping[str, Any]) -> list[str]:
    """Returns what the labels oracle and pass@1 mean, as far as the run's arms bear them."""
    used = {arm["measure"] for arm in summary["arms"].values()}
    return [
        text + _BEST_SCORE * (name == "oracle" and has_scores(summary))
        for name, text in COUNTINGS.items()
        if name in used
    ]


def has_scores(summary: Mapping[str, Any]) -> bool:
    return any(arm["score"] is not None for arm in summary["arms"].values())


def has_retries(summary: Mapping[str, Any]) -> bool:
    """Returns whether the run allows retries. If not, a curve by tokens shows only how long the prompts were."""
    return bool(summary["max_trials"] > 1 or summary["tokens_per_task"])


def dollars(amount: float | None) -> str:
    return "unknown" if amount is None else f"${amount:,.{4 if 0 < amount < 1 else 2}f}"


def amount_paid(paid: Mapping[str, Any]) -> str:
    bound = "at least " if paid["is_lower_bound"] else ""
    cost = "unknown" if paid["cost"] is None else bound + dollars(paid["cost"])
    return f"{bound}{paid['tokens']:,} tokens, cost {cost}"


def seconds_spent(arm: Mapping[str, Any]) -> str:
    return "unknown" if arm["seconds"] is None else f"{arm['seconds']:,.1f} s"


def _known(value: object) -> str:
    return "unknown" if value is None else str(value)


def _failures(reason: str) -> Callable[[Mapping[str, Any]], object]:
    return lambda arm: arm["failures"].get(reason, 0)


def tokens_spent(arm: Mapping[str, Any]) -> str:
    return known_part(arm["known_tokens"]) if arm["tokens"] is None else f"{arm['tokens']:,}"


def known_part(tokens: int) -> str:
    """Returns a count of tokens that lacks some calls as text. It never reads as 0."""
    return f"at least {tokens:,}" if tokens else "unknown"


def env_spends(summary: Mapping[str, Any]) -> bool:
    return any(arm.get("env_tokens", 0) != 0 for arm in summary["arms"].values())


def env_tokens(arm: Mapping[str, Any]) -> str:
    return "unknown" if arm["env_tokens"] is None else f"{arm['env_tokens']:,}"


def rate_with_interval(point: Mapping[str, Any]) -> str:
    interval = " [{:.0%}, {:.0%}]".format(*point["interval"]) if point["interval"] else ""
    return f"{point['rate']:.1%}{interval}"


def _point(point: Mapping[str, Any], count: str) -> str:
    if count == "score":
        interval = " [{:.3f}, {:.3f}]".format(*point["score_interval"]) if point["score_interval"] else ""
        return score_text(point["score"]) + interval
    return f"{point[count]}/{point['of']} {rate_with_interval(point)}"


def text_table(header: Sequence[str], sections: Sequence[Sequence[Sequence[str]]]) -> str:
    rows = [header, *(row for section in sections for row in section)]
    widths = [max(len(row[column]) for row in rows) for column in range(len(header))]

    def line(row: Sequence[str]) -> str:
        return "   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])

    return line(header) + "\n" + "\n\n".join("\n".join(map(line, section)) for section in sections if section)
