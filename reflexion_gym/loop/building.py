"""`build_loop`: the one way in which every driver gets its `TrialLoop`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from reflexion_gym.core.errors import require_count
from reflexion_gym.core.log import LogPrefix
from reflexion_gym.core.rules import Rules
from reflexion_gym.core.trial import Trial
from reflexion_gym.loop.bound_strategy import BoundStrategy
from reflexion_gym.loop.role import build_role
from reflexion_gym.loop.trial_history import Store, TrialHistory
from reflexion_gym.loop.trial_loop import TrialLoop, TrialNamer
from reflexion_gym.strategies.resolving import wants_reflector
from reflexion_gym.strategies.strategy import Strategy


def build_loop(
    strategies: Sequence[Strategy],
    rules: Rules,
    *,
    evaluator: Any,
    reflector: Any,
    window: int,
    default_reflector: Any = None,
    model: Any = None,
    history: Iterable[Trial] = (),
    earlier: LogPrefix | None = None,
    store: Store | None = None,
    name_trial: TrialNamer | None = None,
    stream: str | None = None,
) -> TrialLoop:
    """Returns the loop. Each role is a name, a callable or a built `Role`, and named ones use `model`.

    Without a `reflector`, the `default_reflector` is built if a strategy wants one. Without a `model`, the
    reflector's own serves. `earlier` are the trials of other tasks that come before those of `history`.
    """
    window = require_count("window", window)
    if reflector is None and wants_reflector(strategies, default_reflector, model):
        reflector = default_reflector
    reflecting = None if reflector is None else build_role("reflector", reflector, model)
    if model is None and reflecting is not None:
        model = reflecting.own_model
    judging = build_role("evaluator", evaluator, model)
    bound = [BoundStrategy(strategy, reflecting, model, window) for strategy in strategies]
    known = TrialHistory(history, earlier, store, stream)
    return TrialLoop(bound, judging, rules, known, name_trial, model)
