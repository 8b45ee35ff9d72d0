"""`Purchases`: what the new check of a regrade has paid for, kept on disk until the new run is whole."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from reflexion_gym.core.errors import ReflexionError
from reflexion_gym.core.fingerprints import Fingerprints
from reflexion_gym.evaluation.records.manifest import Manifest
from reflexion_gym.evaluation.records.reply_cache import ReplyCache
from reflexion_gym.evaluation.records.spending import Payment, read_payments, read_spending
from reflexion_gym.evaluation.running.account import Account, BetweenRunsMeter, Unfinished
from reflexion_gym.evaluation.running.ledger import Budget
from reflexion_gym.plumbing.processes.visibility import keep_private


class BudgetSpentError(ReflexionError):
    """A regrade reached its budget, so there is no new run yet."""


class Purchases:
    """The folder lies beside `out`, so that the same regrade finds it again. It is made by the first payment."""

    def __init__(self, out: Path, manifest: Manifest, budget: Budget) -> None:
        self._folder = out.parent / f".{out.name}.regrade"
        keep_private(os.path.abspath(self._folder))
        cache = ReplyCache(self._folder, manifest.model_copy(update={"cache_folders": ["cache"]}))
        self.meter = BetweenRunsMeter(Account(self._folder, budget), self._folder, "regrade", cache, Fingerprints())

    def payments(self) -> list[Payment]:
        return read_payments(self._folder)

    @contextlib.contextmanager
    def kept_unless_finished(self) -> Iterator[None]:
        try:
            yield
        except Unfinished:
            tokens = read_spending(self._folder).tokens
            raise BudgetSpentError(
                f"The budget is spent, after {tokens:,} tokens, so there is no new run yet. "
                f"Raise it and regrade again. The replies so far are kept in {self._folder}, and cost nothing more."
            ) from None
        shutil.rmtree(self._folder, ignore_errors=True)
