"""One budget for work in several folders, such as a `learn`, and for the calls that it makes outside any run."""

from __future__ import annotations

import contextlib
import threading
from pathlib import Path

from reflexion_gym.core.call_context import CallContext, at_work
from reflexion_gym.core.errors import ConfigError, RunFolderError
from reflexion_gym.core.fingerprints import Fingerprints
from reflexion_gym.core.usage import Usage
from reflexion_gym.evaluation.records.manifest import SPENDING
from reflexion_gym.evaluation.records.records import Job
from reflexion_gym.evaluation.records.reply_cache import ReplyCache, StoredReply
from reflexion_gym.evaluation.records.spending import Payment, Spending, read_spending
from reflexion_gym.evaluation.running.ledger import Budget
from reflexion_gym.evaluation.running.replaying_meter import ReplayingMeter
from reflexion_gym.plumbing.files.journal import Journal


class Unfinished(BaseException):
    """Ends work that a resume can finish. No `Exception`, so that a user's own `except` lets it through."""


def spending_by_folder(folder: Path) -> dict[Path, Spending]:
    """Returns what this folder and each one within it has paid."""
    return {file.parent: read_spending(file.parent) for file in sorted(folder.rglob(SPENDING))}


class Account:
    """What a folder and those within it have spent, against one budget."""

    def __init__(self, folder: Path, budget: Budget) -> None:
        self._budget = budget
        self._spent = spending_by_folder(folder)
        self._lock = threading.Lock()
        if budget.dollars and any(spent.has_unpriced_tokens for spent in self._spent.values()):
            raise ConfigError(f"{folder} spent tokens at no known price. Use max_tokens_total in place of max_cost.")

    def left_for(self, folder: Path | None) -> Budget:
        """Returns what all other folders have left of the budget."""
        return self._budget.less([spent for path, spent in self._spent.items() if path != folder])

    def read_again(self, folder: Path) -> None:
        self._spent[folder] = read_spending(folder)

    def pay(self, folder: Path, payment: Payment) -> None:
        """Records a payment that belongs to no run."""
        with self._lock:
            try:
                folder.mkdir(parents=True, exist_ok=True)
                with contextlib.closing(Journal(folder / SPENDING, durable=False)) as journal:
                    journal.append(payment.as_json())
            except OSError as error:
                raise RunFolderError(f"Cannot write to {folder}: {error.strerror}. Mend that, then resume.") from None
            self._spent.setdefault(folder, Spending()).add(payment)

    def require_countable(self, usage: Usage | None) -> None:
        if refusal := self._budget.refusal_of(usage):
            raise refusal

    def may_go_on(self) -> None:
        if any(left is not None and left <= 0 for left in self.left_for(None)):
            raise self.spent_budget()

    def spent_budget(self) -> Unfinished:
        return Unfinished("Its budget is spent. Raise the budget and resume to go on.")


class BetweenRunsMeter(ReplayingMeter):
    """Caches and counts the calls of one piece of work outside a run, such as the last notes of a stretch."""

    def __init__(self, account: Account, folder: Path, name: str, cache: ReplyCache, models: Fingerprints) -> None:
        self._account = account
        self._folder = folder
        self._job = Job(name, -1)
        self._cache = cache
        super().__init__(cache.load(self._job), models, self._job)

    def counting(self) -> contextlib.AbstractContextManager[None]:
        return at_work(CallContext(self))

    def keep(self, reply: StoredReply) -> None:
        self.paid(reply.completion.usage, "", self._job, reply)

    def paid(self, usage: Usage | None, arm: str, job: Job, reply: StoredReply | None) -> None:
        self._account.pay(self._folder, Payment(usage))
        if reply is not None:
            self._cache.create()
            self._cache.store(job, reply)
        self._account.require_countable(usage)

    def may_spend(self) -> None:
        self._account.may_go_on()

    def charge(self, usage: Usage | None) -> None:
        self.paid(usage, "", self._job, None)

    def charge_unanswered(self, assumed: Usage | None) -> None:
        self._account.pay(self._folder, Payment(None, assumed))
