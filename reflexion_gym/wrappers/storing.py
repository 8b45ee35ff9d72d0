"""`store=`, which is a file or a `MemoryStore`."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Union

from reflexion_gym.core.errors import ConfigError
from reflexion_gym.loop.history import Store
from reflexion_gym.memory.trial_store import StorePath, TrialStore
from reflexion_gym.strategies.strategy import Strategy

if TYPE_CHECKING:
    from reflexion_gym.memory.store import MemoryStore

StoreLike = Union[StorePath, "MemoryStore"]


def with_store(
    strategies: Sequence[Strategy],
    store: StoreLike | None,
    namespace: str | None,
    task_key: Callable[[str], str | None] | None = None,
) -> tuple[Sequence[Strategy], Store | None]:
    """Returns the loop's strategies and its store."""
    if store is None or isinstance(store, str | os.PathLike):
        if namespace is not None:
            raise ConfigError("Only a MemoryStore has namespaces. Pass one as store=, or drop namespace=.")
        return strategies, None if store is None else TrialStore(store, task_key)
    from reflexion_gym.memory.link import StoreLink  # Only a database needs its library.
    from reflexion_gym.memory.store import MemoryStore

    if not isinstance(store, MemoryStore):
        raise ConfigError(f"store must be the path of a file or a MemoryStore, not {type(store).__name__}.")
    link = StoreLink(store, namespace)
    return link.with_own(strategies), link
