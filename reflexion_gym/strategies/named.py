"""From what a user gives as `strategy=` to its parts. `retry`, the control, has none."""

from __future__ import annotations

import copy
import functools
import inspect
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from reflexion_gym.core.errors import ConfigError, require_signature, unknown_name
from reflexion_gym.models.model import Model
from reflexion_gym.registry.loading import load_attribute
from reflexion_gym.registry.strategies import PRESETS, strategy_factories
from reflexion_gym.strategies.last_attempt import LastAttempt
from reflexion_gym.strategies.reflexion import Reflexion
from reflexion_gym.strategies.strategy import Strategy

StrategyLike = str | Strategy | Sequence[str | Strategy]
Parts = tuple[Strategy, ...]


def parts_of(choice: object) -> Parts:
    """Copies, each with a name of its own, under which its notes are stored."""
    parts, seen = tuple(_parts(choice)), Counter[str]()
    for part in parts:
        seen[part.name] += 1
        if seen[part.name] > 1:
            vars(part)["name"] = f"{part.name}-{seen[part.name]}"
    return parts


def name_of(parts: Parts) -> str:
    return "+".join(part.name for part in parts) or "retry"


def needs(what: str, parts: Parts) -> bool:
    return any(part._needs == what for part in parts)


def wants_reflector(parts: Parts, reflector: object, model: object) -> bool:
    """A strategy that may not use the reflector at all is not refused because that lacks a model."""
    can_be_built = model is not None or reflector != "llm"
    return needs("reflector", parts) or (can_be_built and any(part.uses_model for part in parts))


def _parts(choice: Any, name: str | None = None) -> Iterator[Strategy]:
    if isinstance(choice, Strategy):
        yield _checked(choice, name)
    elif isinstance(choice, str):
        for each in choice.split("+"):
            yield from _named(each.strip())
    elif isinstance(choice, list | tuple):
        for each in choice:
            yield from _parts(each)
    elif isinstance(choice, type) and issubclass(choice, Strategy):
        yield from _parts(_built(choice), name)
    else:
        raise ConfigError(
            f"A strategy must be a name, a Strategy or a list of them, not {choice!r:.80}. "
            "For one of your own, subclass reflexion_gym.Strategy."
        )


def _named(name: str) -> Iterator[Strategy]:
    factories = strategy_factories()
    if name not in factories and ":" not in name:
        raise unknown_name("strategy", name, factories)
    found: Any = factories.get(name, name)
    found = load_attribute(found) if isinstance(found, str) else found
    is_factory = callable(found) and not isinstance(found, Strategy)
    return _parts(_built(found) if is_factory else found, name if name in factories else None)


def _built(factory: Any) -> Any:
    label = getattr(factory, "__name__", factory)
    if inspect.isabstract(factory):
        raise ConfigError(f"The strategy {label} needs a method recall(self, opening, past).")
    try:
        return factory()
    except TypeError as error:
        raise ConfigError(
            f"The strategy {label} cannot be built without arguments ({error}). Give an instance of it instead."
        ) from error


def _checked(given: Strategy, name: str | None) -> Strategy:
    part, kind = copy.copy(given), type(given)
    name = name or vars(part).get("name") or vars(kind).get("name") or kind.__name__
    if not isinstance(name, str) or (name in PRESETS and kind not in (Reflexion, LastAttempt)):
        raise ConfigError(f"The strategy {kind.__name__} cannot be named {name!r:.40}. Give it a name of its own.")
    if part.scope not in ("task", "run"):
        raise unknown_name(f"scope of the strategy {name}:", part.scope, ("task", "run"))
    require_signature(f"{name}.note", part.note, "trial", "past")
    require_signature(f"{name}.recall", part.recall, "opening", "past")
    vars(part)["name"] = name
    own: Any = getattr(part, "model", None)
    # Any other object may be no chat model at all, such as one that embeds text.
    if (isinstance(own, str) and ":" in own) or inspect.isroutine(own) or isinstance(own, functools.partial):
        vars(part)["model"] = Model(own)
    return part
