"""Agents, evaluators and reflectors by name."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from reflexion_gym.core.errors import ConfigError, unknown_name
from reflexion_gym.registry.loading import load_attribute, load_plugins

Factory = Callable[..., Any]

_factories: dict[str, dict[str, str | Factory]] = {"agent": {}, "evaluator": {}, "reflector": {}}


def register_agent(name: str, factory: str | Factory) -> None:
    """Gives an agent a name, for `agent=` and `--agent`.

    Args:
        name: The name. It replaces any agent that has it already.
        factory: A function or class that is called as `factory(model, **kwargs)` and returns the agent, or its
            `"module:attribute"`. `model` is `None` if the user gave none, and `kwargs` are the user's arguments for the
            agent.
    """
    _factories["agent"][name] = factory


def register_evaluator(name: str, factory: str | Factory) -> None:
    """Gives an evaluator a name, for `evaluator=` and `--evaluator`.

    Args:
        name: The name. It replaces any evaluator that has it already.
        factory: A function or class that is called as `factory(model, **kwargs)`, or its `"module:attribute"`. It
            returns the evaluator, which takes a `Trial` and returns a `Verdict`. `model` is `None` if the user gave
            none.
    """
    _factories["evaluator"][name] = factory


def register_reflector(name: str, factory: str | Factory) -> None:
    """Gives a reflector a name, for `reflector=` and `--reflector`.

    Args:
        name: The name. It replaces any reflector that has it already.
        factory: A function or class that is called as `factory(model, **kwargs)`, or its `"module:attribute"`. It
            returns the reflector, which takes a `Trial` and returns a note. `model` is `None` if the user gave none.
    """
    _factories["reflector"][name] = factory


def role_names(role: str) -> list[str]:
    load_plugins()
    return list(_factories[role])


def find_factory(role: str, name: str) -> Factory:
    if name not in (names := role_names(role)):
        raise unknown_name(role, name, names)
    factory = _factories[role][name]
    loaded: Factory = load_attribute(factory) if isinstance(factory, str) else factory
    return loaded


def call_factory(role: str, factory: Factory, model: object, arguments: Mapping[str, Any]) -> Any:
    signature = inspect.signature(factory)
    try:
        signature.bind(model, **arguments)
    except TypeError as error:
        options = ", ".join(list(signature.parameters)[1:]) or "none"
        raise ConfigError(
            f"The {role} cannot be built as factory(model, **arguments): {error}. Its arguments are: {options}."
        ) from None
    return factory(model, **arguments)
