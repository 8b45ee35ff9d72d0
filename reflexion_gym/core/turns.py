"""Taking turns at a service: one caller at a time, with a pause between them."""

from __future__ import annotations

import threading
import time

_LONGEST_TURN_SECONDS = 90  # after which its holder is taken for dead
_lock = threading.Lock()
_free_at: dict[str, float] = {}


class Turns:
    """All instances in a process share them. A run's ledger is one, so workers on Ray use those of the driver."""

    def take_turn(self, service: str) -> bool:
        with _lock:
            if is_free := time.monotonic() >= _free_at.get(service, 0):
                _free_at[service] = time.monotonic() + _LONGEST_TURN_SECONDS
            return is_free

    def end_turn(self, service: str, pause: float) -> None:
        _free_at[service] = time.monotonic() + pause
