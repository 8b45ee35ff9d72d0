"""Arms: the configurations that a run compares."""

from __future__ import annotations

import hashlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from reflexion_gym.agents.sampling import RETRY_TEMPERATURE
from reflexion_gym.core.errors import ConfigError, require_count, require_signature, unknown_name
from reflexion_gym.core.naming import callable_name
from reflexion_gym.core.roles import Evaluator, LessonSource, Reflector
from reflexion_gym.models.model import Model, ModelLike, as_model, identity, private_copy
from reflexion_gym.registry.loading import load_attribute
from reflexion_gym.registry.roles import Factory, call_factory, find_factory
from reflexion_gym.strategies.lessons.lessons import Lessons, LessonsLike, as_lessons
from reflexion_gym.wrappers.strategies import STRATEGIES

ROLES = ("agent", "evaluator", "reflector")
WARMING = "warming"
_WARMING_PER_TRIAL = 0.1
_HOTTEST = 2.0  # OpenAI's limit


@dataclass(frozen=True, kw_only=True)
class Arm:
    """One configuration in a comparison. What is unset comes from `evaluate`'s arguments, then from the recipe.

    `strategy` is one of the wrapper's, or `warming`: `retry` at a temperature that keeps rising.
    `models` maps a role (`agent`, `evaluator`, `reflector`) to its model, and `model` serves the rest.
    `lessons` is a `Lessons`, its file, or any object with `recall(text)`.
    """

    strategy: str | None = None
    window: int | None = None
    agent: str | Callable[..., Any] | None = None
    agent_args: Mapping[str, Any] | None = None
    evaluator: str | Evaluator | None = None
    reflector: str | Reflector | None = None
    reflector_prompt: str | None = None
    model: ModelLike | None = None
    models: Mapping[str, ModelLike] | None = None
    lessons: LessonsLike | None = None


@dataclass(frozen=True)
class AgentFactory:
    """Marks a callable that makes agents, as opposed to one that is an agent."""

    make: Callable[..., Any]

    def __call__(self, model: Model | None, /, **arguments: Any) -> Any:
        first = next(iter(inspect.signature(self.make).parameters.values()), None)
        positional = first is not None and first.kind in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD)
        if (
            first
            and positional
            and first.name not in arguments
            and (first.name == "model" or first.default is first.empty)
        ):
            return self.make(model, **arguments)
        return self.make(**arguments)


@dataclass(frozen=True)
class RolePlan:
    """How to get a role: from a factory, once per worker, or as the one instance that the user gave."""

    role: str
    name: str
    factory: Factory | None = None
    instance: Any = None
    model: Model | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)

    def build(self) -> Any:
        return self.build_with_model()[0]

    def build_with_model(self) -> tuple[Any, Model | None]:
        """The role, and the model that no other role or worker uses, if it has one."""
        if self.factory is None:
            built = self.instance
            model = self.model_of(built) if self.role == "agent" else None  # The others serve all workers.
        else:
            model = self.model and private_copy(self.model)
            built = call_factory(self.role, self.factory, model, self.arguments)
        require_signature(self.role, built, *(("observation", "info") if self.role == "agent" else ("trial",)))
        return built, model

    def model_of(self, built: Any) -> Model | None:
        own = getattr(built, "model", None)
        return None if not uses_model(built) else own if isinstance(own, Model) else self.model

    def describe(self, built: Any) -> dict[str, Any]:
        model, prompt = self.model_of(built), getattr(built, "prompt", None)
        return {
            "name": self.name,
            "arguments": dict(self.arguments),
            "model": model and identity(model),
            "prompt_hash": text_hash(prompt) if isinstance(prompt, str) else None,
        }


@dataclass(frozen=True)
class ArmPlan:
    """An arm with nothing left unset. It holds no names to look up, so it can travel to other machines."""

    name: str
    strategy: str
    window: int
    roles: dict[str, RolePlan]  # without a reflector where the strategy has none
    lessons: LessonSource | None

    @property
    def wrapper_strategy(self) -> str:
        return "retry" if self.strategy == WARMING else self.strategy

    def temperature(self, trial: int) -> float | None:
        if trial == 1:
            return None
        rise = _WARMING_PER_TRIAL * (trial - 1) if self.strategy == WARMING else 0
        return round(min(RETRY_TEMPERATURE + rise, _HOTTEST), 2)

    def opens_like(self, other: ArmPlan) -> bool:
        """Whether the two can share their first attempt."""
        same_lessons = self.lessons is other.lessons or (
            isinstance(self.lessons, Lessons) and self.lessons == other.lessons
        )
        return self.roles["agent"] == other.roles["agent"] and same_lessons


def uses_model(role: object) -> bool:
    return bool(getattr(role, "uses_model", True))


def text_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def plan_arms(arms: str | Sequence[str] | Mapping[str, Arm | str] | None, defaults: Arm) -> list[ArmPlan]:
    if arms is None:
        arms = [str(defaults.strategy), "retry"]
    if not isinstance(arms, Mapping):
        names = [arms] if isinstance(arms, str) else list(arms)
        if not all(isinstance(name, str) for name in names):
            raise ConfigError('arms must list strategies, or map names to arms: {"name": Arm(...)}.')
        arms = {name: name for name in names}
    if not arms:
        raise ConfigError("arms is empty. Name at least one, or leave it out.")
    return [
        _plan_arm(str(name), Arm(strategy=arm) if isinstance(arm, str) else arm, defaults) for name, arm in arms.items()
    ]


def with_and_without(arms: list[ArmPlan], lessons: LessonSource | None) -> list[ArmPlan]:
    """Adds a twin with these lessons for each arm that has none."""
    taken = {arm.name for arm in arms}
    twins = (replace(arm, name=f"{arm.name}+lessons", lessons=lessons) for arm in arms if arm.lessons is None)
    return arms + [twin for twin in twins if lessons is not None and twin.name not in taken]


def _plan_arm(name: str, arm: Arm, defaults: Arm) -> ArmPlan:
    if not isinstance(arm, Arm):
        raise ConfigError(f"The arm {name!r} must be an Arm or a strategy's name, not {type(arm).__name__}.")
    strategies = [*STRATEGIES, WARMING]
    if arm.strategy is None and name in strategies:
        arm = replace(arm, strategy=name)
    for role in (*(arm.models or ()), *(defaults.models or ())):
        if role not in ROLES:
            raise unknown_name("role", role, ROLES)
    own = {each.name: getattr(arm, each.name) for each in fields(arm) if getattr(arm, each.name) is not None}
    if arm.agent is not None and arm.agent != defaults.agent:
        own.setdefault("agent_args", None)
    merged = replace(defaults, **own)
    if merged.strategy not in strategies:
        raise unknown_name("strategy", merged.strategy, strategies)

    def model_for(role: str) -> Model | None:
        choices = [(arm.models or {}).get(role), arm.model, (defaults.models or {}).get(role), defaults.model]
        choices += [getattr(given, "model", None) for given in (merged.reflector, merged.agent) if role != "agent"]
        return next((as_model(choice, role) for choice in choices if isinstance(choice, str) or callable(choice)), None)

    roles = {
        "agent": _plan_role("agent", merged.agent, model_for, merged.agent_args or {}),
        "evaluator": _plan_role("evaluator", merged.evaluator, model_for, {}),
    }
    if merged.strategy != WARMING and STRATEGIES[merged.strategy].reflects:
        arguments = {} if merged.reflector_prompt is None else {"prompt": merged.reflector_prompt}
        roles["reflector"] = _plan_role("reflector", merged.reflector, model_for, arguments)
    return ArmPlan(name, merged.strategy, require_count("window", merged.window), roles, as_lessons(merged.lessons))


def _plan_role(
    role: str, choice: Any, model_for: Callable[[str], Model | None], arguments: Mapping[str, Any]
) -> RolePlan:
    if isinstance(choice, str) and ":" not in choice:
        return RolePlan(role, choice, find_factory(role, choice), None, model_for(role), arguments)
    name = choice if isinstance(choice, str) else callable_name(getattr(choice, "make", choice))
    given = load_attribute(choice) if isinstance(choice, str) else choice
    if role == "agent" and isinstance(given, type):
        given = AgentFactory(given)
    if isinstance(given, AgentFactory):
        return RolePlan(role, name, given, None, model_for(role), arguments)
    if arguments:
        raise ConfigError(
            f"The {role} {name} is already built, so it cannot take {', '.join(arguments)}. Give its name or factory."
        )
    return RolePlan(role, name, None, given)
