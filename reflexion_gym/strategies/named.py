"""The built-in strategies by name. Each is a list of parts, and `retry`, the control, has none."""

from __future__ import annotations

from reflexion_gym.core.errors import unknown_name
from reflexion_gym.strategies.last_attempt import LastAttempt
from reflexion_gym.strategies.reflexion import Reflexion
from reflexion_gym.strategies.strategy import Strategy

STRATEGIES: dict[str, tuple[Strategy, ...]] = {
    "retry": (),
    "last-attempt": (LastAttempt(),),
    "reflexion": (Reflexion(),),
    "last-attempt+reflexion": (LastAttempt(), Reflexion()),
}


def strategy_named(name: str) -> tuple[Strategy, ...]:
    if name not in STRATEGIES:
        raise unknown_name("strategy", name, STRATEGIES)
    return STRATEGIES[name]


def needs_reflector(name: str) -> bool:
    return any(part.notes_are_reflections for part in strategy_named(name))
