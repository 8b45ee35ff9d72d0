"""Strategies by name."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from reflexion_gym.core.errors import ConfigError
from reflexion_gym.registry.loading import load_plugins

# These names must mean the same in every result, so a user cannot register them. An arm with one of these names uses
# that strategy by default.
RESERVED_NAMES = (
    "retry",
    "last-attempt",
    "reflexion",
    "last-attempt+reflexion",
    "warming",
    "no-repeat",
    "silent-retry",
)

_factories: dict[str, str | Callable[[], Any]] = {
    "retry": list,
    "last-attempt": "reflexion_gym.strategies.last_attempt:LastAttempt",
    "reflexion": "reflexion_gym.strategies.reflexion:Reflexion",
}


def register_strategy(name: str, factory: str | Callable[[], Any]) -> None:
    """Gives a strategy a name, for `strategy=` and `--arm`.

    Args:
        name: The name, without spaces, `+` or `:`. The names `retry`, `last-attempt`, `reflexion`, `warming`,
            `no-repeat` and `silent-retry` are reserved.
        factory: A `Strategy` class, a function without arguments that returns a strategy or a list of them, or either
            of them as `"module:attribute"`.

    Raises:
        ConfigError: If the name is not allowed.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[^\s+:]+", name) or name in RESERVED_NAMES:
        raise ConfigError(
            f'A strategy cannot be named {name!r}. Use no space, "+" or ":", and none of {", ".join(RESERVED_NAMES)}.'
        )
    _factories[name] = factory


def may_be_named(kind: type, name: str) -> bool:
    """Returns whether a strategy of this class may have this name. A reserved name belongs to one built-in class."""
    return name not in RESERVED_NAMES or _factories.get(name) == f"{kind.__module__}:{kind.__qualname__}"


def strategy_factories() -> dict[str, str | Callable[[], Any]]:
    load_plugins()
    return _factories
