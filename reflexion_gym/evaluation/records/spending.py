"""`spending.jsonl`: all that a run has paid for."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from reflexion_gym.core.trial_json import JsonObject, as_object, usage_in
from reflexion_gym.core.usage import Usage
from reflexion_gym.evaluation.records.manifest import SPENDING
from reflexion_gym.plumbing.files.journal import read_journal


class Payment(NamedTuple):
    """One call. If its reply never came, its `usage` is unknown, and a budget reckons with what is `assumed`."""

    usage: Usage | None
    assumed: Usage | None = None

    def as_json(self) -> JsonObject:
        row = {"usage": as_object(self.usage)}
        return {**row, "assumed": as_object(self.assumed)} if self.assumed else row


class Spending:
    """The sums of a run's payments."""

    def __init__(self) -> None:
        self.tokens = 0
        self.dollars = 0.0
        self.calls_without_usage = 0
        self.has_unpriced_tokens = False
        self.assumed_tokens = 0
        self.assumed_dollars = 0.0

    @property
    def tokens_for_budget(self) -> int:
        return self.tokens + self.assumed_tokens

    @property
    def dollars_for_budget(self) -> float:
        return self.dollars + self.assumed_dollars

    def add(self, payment: Payment) -> None:
        usage, assumed = payment
        if usage is None:
            self.calls_without_usage += 1
        else:
            self.tokens += usage.total_tokens
            self.dollars += usage.cost or 0
            self.has_unpriced_tokens |= usage.cost is None
        if assumed is not None:
            self.assumed_tokens += assumed.total_tokens
            self.assumed_dollars += assumed.cost or 0


def read_payments(folder: Path) -> list[Payment]:
    return [payment for _, payment in read_journal(folder / SPENDING, _payment)]


def read_spending(folder: Path) -> Spending:
    spending = Spending()
    for _, payment in read_journal(folder / SPENDING, _payment):
        spending.add(payment)
    return spending


def _payment(row: JsonObject) -> Payment:
    return Payment(usage_in(row), Usage(**row["assumed"]) if row.get("assumed") else None)
