"""A separate random state for each env that uses the global generators of `random` and `numpy.random`."""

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
    """Puts one env's state into the global generators during a call, and restores the caller's state afterwards."""

    def __init__(self) -> None:
        self._state = _seeded(None)
        self._draws = True

    def call_seeded(self, seed: int | None, reset: Callable[[], T]) -> T:
        """Calls `reset` with the global generators seeded, so that one seed always gives the same task.

        Another thread may draw from those generators during the call. So if there are other threads, `reset` is called
        again until two calls agree. It must return the task's first observation, by which they are compared.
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
        """Returns the context for one step. If `reset` drew nothing, it takes no lock, so envs can step in parallel."""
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
    """Returns whether the latest calls agree, which shows that no other thread disturbed them.

    Equal final states alone do not show that, because a shuffle rejects some draws and so can hide a stolen one.
    """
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
