"""Giving each sub-env its own tasks when Gymnasium itself builds the vector env.

With `vectorization_mode="sync"` or `"async"`, `gym.make_vec` makes equal envs and tells none of them its place. So all
would play the same task. The place can only be read off the calls that are making the env.
"""

from __future__ import annotations

import inspect
from types import FrameType

_PLACE = "_reflexion_gym_place"


def place_in_make_vec() -> tuple[int, int] | None:
    """Returns `(i, n)` if `gym.make` is just finishing the i-th of n sub-envs for `gym.make_vec`."""
    calls = _calls_of_gymnasium()
    if list(calls)[:2] != ["make", "create_single_env"]:
        return None
    # All sub-envs are made from one copy of the spec, which also travels to a worker that is not forked.
    shared = vars(calls["create_single_env"].f_locals["env_spec"])
    made, count = shared.get(_PLACE, (0, 1))
    if "make_vec" in calls:
        count = calls["make_vec"].f_locals["num_envs"]
    shared[_PLACE] = made + 1, count
    return calls["_async_worker"].f_locals["index"] if "_async_worker" in calls else made % count, count


def _calls_of_gymnasium() -> dict[str, FrameType]:
    """Returns the calls of Gymnasium's functions that are under way, by name, the innermost first.

    A second `gym.make` further out means that the env is made by another env, and is no sub-env itself.
    """
    calls: dict[str, FrameType] = {}
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__", "").startswith("gymnasium."):
            if frame.f_code.co_name == "make" and "make" in calls:
                return {}
            calls.setdefault(frame.f_code.co_name, frame)
    return calls
