"""Many envs seed and draw from the global `random` and `numpy.random`. Here each gets a state of its own."""

from __future__ import annotations

import contextlib
import random
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")
_State = tuple[Any, Any]

_lock = threading.RLock()
_MOST_TRIES = 24
_ENOUGH_EQUAL_STATES = 5


class IsolatedRandomState:
    """Swaps one env's state into the global generators for the length of a call, and the caller's back after it."""

    def __init__(self) -> None:
        self._state = _seeded(None)
        self._draws = True

    def call_seeded(self, seed: int | None, reset: Callable[[], T]) -> T:
        """Calls `reset` with the generators seeded, so that it deals the same task whether it seeds them or not.

        `reset` returns the task's opening. Another thread may draw in between, so it is called until two deals agree.
        """
        start = self._state if seed is None else _seeded(seed)
        ends, openings = [], []
        for _ in range(_MOST_TRIES):
            self._state = start
            with self._swapped_in():
                result = reset()
            ends.append(_comparable(self._state))
            openings.append(repr(result))
            self._draws = ends[-1] != _comparable(start)
            if seed is None or not self._draws or threading.active_count() == 1 or _have_settled(ends, openings):
                break
        return result

    def during_step(self) -> contextlib.AbstractContextManager[None]:
        """Envs that drew nothing in `reset` take their steps side by side."""
        return self._swapped_in() if self._draws else contextlib.nullcontext()

    @contextlib.contextmanager
    def _swapped_in(self) -> Iterator[None]:
        with _lock:
            callers = _swap(self._state)
            try:
                yield
            finally:
                self._state = _swap(callers)


def _have_settled(ends: Sequence[object], openings: Sequence[str]) -> bool:
    """A disturbed deal can end in the right state, as a shuffle skips some draws. So the openings must agree too."""
    if _last_are_alike(ends, 2) and _last_are_alike(openings, 2):
        return True
    return _last_are_alike(ends, _ENOUGH_EQUAL_STATES)  # An opening that holds the time, say, never repeats.


def _last_are_alike(values: Sequence[object], count: int) -> bool:
    return len(values) >= count and all(value == values[-1] for value in values[-count:])


def _seeded(seed: int | None) -> _State:
    # Not the seed itself, so that an env's own random.seed(seed) shows as a change.
    generator = random.Random(None if seed is None else f"task/{seed}")
    return generator.getstate(), np.random.RandomState(generator.getrandbits(32)).get_state()


def _swap(state: _State) -> _State:
    old = random.getstate(), np.random.get_state()
    random.setstate(state[0])
    np.random.set_state(state[1])
    return old


def _comparable(state: _State) -> object:
    return state[0], state[1][1].tobytes(), state[1][2]
