"""From the values of an Inspect sample's scores to one reward."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from typing import Any

from reflexion_gym.core.errors import ConfigError, ServiceError, unknown_name

_WORDS = {"c": 1.0, "p": 0.5, "i": 0.0, "n": 0.0, "yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}


def reward_of(scores: Mapping[str, Any], chosen: str | None) -> float:
    """Returns the value of the `chosen` scorer, or else of the first.

    It raises for a value that is not a score from 0 to 1, where Inspect would guess 0.
    """
    if not scores:
        raise ServiceError("The Inspect task gave the sample no score. Check that it has a scorer.")
    values = dict(scores)
    for name, value in scores.items():
        if isinstance(value, Mapping):
            values |= {f"{name}.{key}": each for key, each in value.items()}
    name = chosen or next(iter(scores))
    if name not in values:
        raise unknown_name("scorer", name, values)
    if isinstance(values[name], Mapping):
        keys = ", ".join(f"{name}.{key}" for key in values[name])
        raise ConfigError(f"The scorer {name} gives several values. Choose one as the scorer: {keys}.")
    reward = _as_number(values[name])
    if reward is not None and math.isnan(reward):
        raise ServiceError(f"The scorer {name} could not score the sample, as when its grader's reply is unreadable.")
    if reward is None or not 0 <= reward <= 1:
        raise ConfigError(f"The scorer {name} gave {values[name]!r:.60}, which is no value from 0 to 1. Use another.")
    return reward


def _as_number(value: Any) -> float | None:
    if isinstance(value, str) and value.lower() in _WORDS:
        return _WORDS[value.lower()]
    with contextlib.suppress(TypeError, ValueError):
        return float(value)
    return None
