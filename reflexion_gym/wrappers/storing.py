"""The argument `store=`, which both drivers take."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Union

from reflexion_gym.core.errors import ConfigError
from reflexion_gym.loop.trial_history import Store
from reflexion_gym.strategies.strategy import Strategy

if TYPE_CHECKING:
    from reflexion_gym.memory.store import MemoryStore

StoreLike = Union[str, os.PathLike[str], "MemoryStore"]


def with_store(
    strategies: Sequence[Strategy],
    store: StoreLike | None,
    namespace: str | None,
    content_of: Callable[[str], str | None] | None = None,
    *,
    user: str | None = None,
) -> tuple[Sequence[Strategy], Store | None]:
    """Returns the loop's strategies and its store."""
    if store is None:
        if namespace is not None:
            raise ConfigError("Only a store has namespaces. Pass store=, or drop namespace=.")
        if user is not None:
            raise ConfigError("Only a store has users. Pass a MemoryStore as store=, or drop user=.")
        return strategies, None
    from reflexion_gym.memory.store_link import StoreLink  # Only a store needs the database's library.

    link = StoreLink(store, namespace, strategies, content_of, user)
    return link.strategies, link
