"""How long to wait before asking a service or a model again."""

from __future__ import annotations

import contextlib
import email.utils
import math
import random
import time
from collections.abc import Mapping

_FIRST_WAIT_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 30
_jitter = random.Random()  # Our own, so that a retry does not shift the user's seeded random numbers.


def seconds_to_wait(failures: int, asked_for: float | None) -> float:
    if asked_for is not None:
        # The jitter keeps workers that were refused together from returning together.
        return asked_for * _jitter.uniform(1, 1.2)
    return float(min(_FIRST_WAIT_SECONDS * 2 ** (failures - 1), _LONGEST_WAIT_SECONDS) * _jitter.uniform(0.75, 1))


def retry_after(headers: Mapping[str, str]) -> float | None:
    for header, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with contextlib.suppress(ValueError):
            if 0 <= (amount := float(headers.get(header, ""))) < math.inf:
                return amount * unit
    date = email.utils.parsedate_tz(headers.get("retry-after", ""))
    return max(0.0, email.utils.mktime_tz(date) - time.time()) if date else None
