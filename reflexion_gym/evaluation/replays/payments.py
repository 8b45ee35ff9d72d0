"""`RegradePayments`: what the new check of a regrade has paid for, kept on disk until the new run is whole."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from reflexion_gym.core.budget import Budget, Payment
from reflexion_gym.core.errors import ReflexionError
from reflexion_gym.core.fingerprints import Fingerprints
from reflexion_gym.evaluation.records.manifest import Manifest
from reflexion_gym.evaluation.records.reply_files import ReplyFiles
from reflexion_gym.evaluation.records.spending import read_payments, read_spending
from reflexion_gym.evaluation.replays.stored_calls import without_fence_codes
from reflexion_gym.evaluation.running.ledger import FolderLedger, Unfinished
from reflexion_gym.plumbing.processes.visibility import keep_private


class BudgetSpentError(ReflexionError):
    """A regrade reached its budget, so there is no new run yet."""


class RegradePayments:
    """The `meter` of a regrade, and the folder that holds its payments and replies.

    The folder lies beside `out`, so that the same regrade finds it again. It is made by the first payment.

    Args:
        out: The folder of the new run.
        manifest: That of the run that is graded again.
        budget: The most that the regrade may spend, over all its tries.
    """

    def __init__(self, out: Path, manifest: Manifest, budget: Budget) -> None:
        self._folder = out.parent / f".{out.name}.regrade"
        keep_private(os.path.abspath(self._folder))
        files = ReplyFiles([self._folder / "cache"], (version.fingerprints for version in manifest.code_versions))
        ledger = FolderLedger(self._folder, budget)
        self.meter = ledger.meter(self._folder, "regrade", files, Fingerprints(), without_fence_codes)

    def payments(self) -> list[Payment]:
        return read_payments(self._folder)

    @contextlib.contextmanager
    def kept_unless_finished(self) -> Iterator[None]:
        """Removes the folder once the block ends without an error."""
        try:
            yield
        except Unfinished:
            tokens = read_spending(self._folder).tokens
            raise BudgetSpentError(
                f"The budget is spent, after {tokens:,} tokens, so there is no new run yet. "
                f"Raise it and regrade again. The replies so far are kept in {self._folder}, and cost nothing more."
            ) from None
        shutil.rmtree(self._folder, ignore_errors=True)
