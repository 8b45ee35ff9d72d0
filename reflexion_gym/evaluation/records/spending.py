"""Reading `spending.jsonl`, which lists all that a run has paid for."""

from __future__ import annotations

from pathlib import Path

from reflexion_gym.core.budget import Payment, Spending
from reflexion_gym.evaluation.records.manifest import SPENDING
from reflexion_gym.plumbing.files.journal import read_journal


def read_payments(folder: Path) -> list[Payment]:
    return [payment for _, payment in read_journal(folder / SPENDING, Payment.from_json)]


def read_spending(folder: Path) -> Spending:
    spending = Spending()
    for _, payment in read_journal(folder / SPENDING, Payment.from_json):
        spending.add(payment)
    return spending


def spending_by_folder(folder: Path) -> dict[Path, Spending]:
    """Returns what this folder and each one within it has paid."""
    return {file.parent: read_spending(file.parent) for file in sorted(folder.rglob(SPENDING))}
