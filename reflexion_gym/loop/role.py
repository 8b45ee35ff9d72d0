"""`Role`: the one place that inspects a user's agent, evaluator or reflector."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from reflexion_gym.core.errors import ConfigError, require_signature
from reflexion_gym.core.naming import callable_name
from reflexion_gym.core.roles import Player, TakesTheRunsModel
from reflexion_gym.loop.evaluators.ground_truth import GroundTruth
from reflexion_gym.models.model import Model
from reflexion_gym.plumbing.event_loop import wait_for
from reflexion_gym.registry.loading import load_attribute
from reflexion_gym.registry.roles import Factory, call_factory, find_factory, role_names

ROLES = ("agent", "evaluator", "reflector")


class Role:
    """A built agent, evaluator or reflector, with all that we can tell of it. Calling it waits for an async one.

    A role is any callable, so this is where its optional attributes, such as `uses_model` and `model`, are read.
    """

    def __init__(self, kind: str, function: Any, given_model: object = None) -> None:
        self.kind = kind
        self.function = function
        self.owns_loop = kind == "agent" and not callable(function) and isinstance(function, Player)
        if self.owns_loop:
            require_signature("The agent's play", function.play, "attempt")
        elif kind == "agent":
            require_signature(kind, function, "observation", "info")
        else:
            require_signature(kind, function, "trial")
        self.sees_truth = isinstance(function, GroundTruth)
        self.uses_model = bool(getattr(function, "uses_model", True))
        self.is_interactive = bool(getattr(function, "interactive", False))
        self.keeps_state = not inspect.isfunction(function) and not self.owns_loop  # A player's state is in `play`.
        prompt = getattr(function, "prompt", None)
        self.prompt = prompt if isinstance(prompt, str) else None
        self.own_model = declared_model(function)
        models = [model for model in (self.own_model, given_model) if isinstance(model, Model)]
        self.model = models[0] if models and self.uses_model else None

    def __call__(self, *arguments: Any) -> Any:
        return wait_for(self.function(*arguments))


def declared_model(function: object) -> Any:
    """Returns whatever a role holds as its `model`, which need not be a `Model`."""
    return getattr(function, "model", None)


@dataclass(frozen=True)
class AgentFactory:
    """Marks a callable that makes agents, as opposed to one that is an agent."""

    make: Callable[..., Any]

    def __call__(self, model: Model | None, /, **arguments: Any) -> Any:
        return self.make(model, **arguments) if self._takes_model(arguments) else self.make(**arguments)

    def _takes_model(self, arguments: Mapping[str, Any]) -> bool:
        """Returns whether the first parameter is still free, and is either required or named `model`."""
        first = next(iter(inspect.signature(self.make).parameters.values()), None)
        if first is None or first.kind > first.POSITIONAL_OR_KEYWORD or first.name in arguments:
            return False
        return first.name == "model" or first.default is first.empty


@dataclass(frozen=True)
class RolePlan:
    """How to get a role: from a factory, once per worker, or as the one instance that the user gave."""

    kind: str
    name: str
    factory: Factory | None = None
    instance: Any = None
    model: Any = None
    arguments: Mapping[str, Any] = field(default_factory=dict)

    @property
    def source(self) -> object:
        """The user's own object, whose fingerprint is the role's."""
        return self.factory.make if isinstance(self.factory, AgentFactory) else self.factory or self.instance

    def build(self) -> Role:
        if self.factory is None:
            return Role(self.kind, self.instance)
        return Role(self.kind, call_factory(self.kind, self.factory, self.model, self.arguments), self.model)


def plan_role(kind: str, choice: Any, model: Callable[[], Any], arguments: Mapping[str, Any]) -> RolePlan:
    """Returns how to get a role.

    `choice` is a registered name, `module:attribute`, or the role itself. Only a factory asks for `model()`.
    """
    if isinstance(choice, str) and (":" not in choice or choice in role_names(kind)):
        return RolePlan(kind, choice, find_factory(kind, choice), None, model(), arguments)
    given = load_attribute(choice) if isinstance(choice, str) else choice
    if kind == "agent" and isinstance(given, type):
        given = AgentFactory(given)
    name = choice if isinstance(choice, str) else callable_name(given.make if type(given) is AgentFactory else given)
    if isinstance(given, AgentFactory):
        return RolePlan(kind, name, given, None, model(), arguments)
    if arguments:
        raise ConfigError(
            f"The {kind} {name} is already built, so it cannot take {', '.join(arguments)}. Give its name or factory."
        )
    if isinstance(given, Player) and isinstance(given, TakesTheRunsModel):
        return RolePlan(kind, choice if isinstance(choice, str) else repr(given), given.with_model, None, model())
    return RolePlan(kind, name, None, given)


def build_role(kind: str, choice: Any, model: object) -> Role:
    """Returns the role of that choice, which may be built already."""
    return choice if isinstance(choice, Role) else plan_role(kind, choice, lambda: model, {}).build()
