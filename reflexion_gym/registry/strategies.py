"""Strategies by name."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from reflexion_gym.core.errors import ConfigError
from reflexion_gym.registry.loading import load_plugins

# An arm of one of these names has that strategy unless it names another. Results rely on what they mean.
RESERVED_NAMES = ("retry", "last-attempt", "reflexion", "last-attempt+reflexion", "warming")

_factories: dict[str, str | Callable[[], Any]] = {
    "retry": list,
    "last-attempt": "reflexion_gym.strategies.last_attempt:LastAttempt",
    "reflexion": "reflexion_gym.strategies.reflexion:Reflexion",
}


def register_strategy(name: str, factory: str | Callable[[], Any]) -> None:
    """`factory()` returns the strategy, or a list of them. A `Strategy` class will do."""
    if not isinstance(name, str) or not re.fullmatch(r"[^\s+:]+", name) or name in RESERVED_NAMES:
        raise ConfigError(
            f'A strategy cannot be named {name!r}. Use no space, "+" or ":", and none of {", ".join(RESERVED_NAMES)}.'
        )
    _factories[name] = factory


def may_be_named(kind: type, name: str) -> bool:
    """Returns whether a strategy of this class may have that name. A reserved one means the same in every result."""
    return name not in RESERVED_NAMES or _factories.get(name) == f"{kind.__module__}:{kind.__qualname__}"


def strategy_factories() -> dict[str, str | Callable[[], Any]]:
    load_plugins()
    return _factories
