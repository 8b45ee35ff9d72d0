"""`SharedState`: all that the workers of a run have in common."""

from __future__ import annotations

from typing import NamedTuple

from reflexion_gym.evaluation.running.journal import RunJournal
from reflexion_gym.evaluation.running.ledger import Ledger
from reflexion_gym.evaluation.running.stopping import StopSignal


class SharedState(NamedTuple):
    """A worker keeps nothing itself, and reports to these.

    On Ray they stay in the driver. So a worker may only call their methods, with positional arguments that can be
    pickled, and may read none of their attributes.
    """

    journal: RunJournal
    ledger: Ledger
    signal: StopSignal
