"""Arms with nothing left unset."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

from reflexion_gym.agents.sampling import RETRY_TEMPERATURE
from reflexion_gym.core.errors import ReflexionWarning, require_count, unknown_name
from reflexion_gym.core.roles import LessonSource
from reflexion_gym.experiment.spec import Arm, RunSpec
from reflexion_gym.loop.role import AgentFactory, RolePlan, declared_model, plan_role
from reflexion_gym.loop.rules import Select
from reflexion_gym.models.model import Model, as_model
from reflexion_gym.registry.envs import Recipe
from reflexion_gym.registry.strategies import PRESETS, strategy_factories
from reflexion_gym.strategies.lessons.lessons import Lessons, as_lessons
from reflexion_gym.strategies.named import name_of, parts_of, wants_reflector
from reflexion_gym.strategies.strategy import Strategy, spans_tasks

WARMING = "warming"
_WARMING_PER_TRIAL = 0.1
_HOTTEST = 2.0  # OpenAI's limit


@dataclass(frozen=True)
class ArmPlan:
    """It holds no names to look up, so it can travel to other machines."""

    name: str
    strategy: str
    parts: tuple[Strategy, ...]
    strategy_model: Model | None
    window: int
    roles: dict[str, RolePlan]  # without a reflector where the strategy has none
    lessons: LessonSource | None
    max_trials: int | None
    select: Select
    baseline: str | None

    @property
    def is_stream(self) -> bool:
        return any(map(spans_tasks, self.parts))

    def temperature(self, trial: int) -> float | None:
        rise = _WARMING_PER_TRIAL * (trial - 1) if self.strategy == WARMING else 0
        return None if trial == 1 else round(min(RETRY_TEMPERATURE + rise, _HOTTEST), 2)

    def opens_like(self, other: ArmPlan) -> bool:
        """Whether the two can share their first attempt, if their strategies tell it the same."""
        equal_lessons = isinstance(self.lessons, Lessons) and self.lessons == other.lessons
        return self.roles["agent"] == other.roles["agent"] and (self.lessons is other.lessons or equal_lessons)


def plan_arms(spec: RunSpec, recipe: Recipe) -> list[ArmPlan]:
    """With `lessons`, each arm that has none gets a twin that has them."""
    defaults = {name: getattr(recipe, name) for name in ("strategy", "window", "agent", "evaluator", "reflector")}
    defaults |= _set(spec, "window", "agent", "agent_args", "evaluator", "reflector", "model", "models")
    defaults |= {"agent": AgentFactory(spec.agent_factory)} if spec.agent_factory else {}
    given = cast("Mapping[str, Arm]", spec.arms) or {name: Arm(strategy=name) for name in (recipe.strategy, "retry")}
    arms = [_plan_arm(name, arm, Arm(**defaults)) for name, arm in given.items()]
    lessons = as_lessons(spec.lessons)
    twins = [
        replace(arm, name=f"{arm.name}+lessons", lessons=lessons, baseline=None) for arm in arms if arm.lessons is None
    ]
    arms += [twin for twin in twins if lessons is not None and twin.name not in given]
    for arm in arms:
        others = [other.name for other in arms if other is not arm]
        if arm.baseline is not None and arm.baseline not in others:
            raise unknown_name(f"baseline of the arm {arm.name!r}:", arm.baseline, others or ["(add another arm)"])
    return arms


def _plan_arm(name: str, arm: Arm, defaults: Arm) -> ArmPlan:
    own: dict[str, Any] = ({"strategy": name} if name in PRESETS else {}) | _set(arm, *vars(arm))
    if arm.agent is not None and arm.agent != defaults.agent:
        own.setdefault("agent_args", None)
    merged = replace(defaults, **own)
    if "strategy" not in own and name in strategy_factories() and name != merged.strategy:
        message = f'The arm {name!r} runs {merged.strategy}. For the strategy {name}, give it strategy = "{name}".'
        warnings.warn(message, ReflexionWarning, stacklevel=1)
    if isinstance(merged.strategy, str) and not {":", "+"} & set(merged.strategy):
        known = [*strategy_factories(), WARMING]
        if merged.strategy not in known:
            raise unknown_name("strategy", merged.strategy, known)
    parts = () if merged.strategy == WARMING else parts_of(merged.strategy)

    def model_of(kind: str) -> Model | None:
        choices = [(arm.models or {}).get(kind), arm.model, (defaults.models or {}).get(kind), defaults.model]
        choices += [declared_model(given) for given in (merged.reflector, merged.agent) if kind != "agent"]
        return next((as_model(each, kind) for each in choices if isinstance(each, str) or callable(each)), None)

    def role(kind: str, arguments: Mapping[str, Any]) -> RolePlan:
        return plan_role(kind, getattr(merged, kind), lambda: model_of(kind), arguments)

    roles = {"agent": role("agent", merged.agent_args or {}), "evaluator": role("evaluator", {})}
    strategy = WARMING if merged.strategy == WARMING else name_of(parts)
    model = model_of("reflector") if strategy not in PRESETS and any(part.uses_model for part in parts) else None
    if wants_reflector(parts, merged.reflector, model):
        prompt = merged.reflector_prompt
        roles["reflector"] = role("reflector", {} if prompt is None else {"prompt": prompt})
    window = require_count("window", merged.window)
    comparing = arm.max_trials, cast(Select, arm.select or "last"), arm.baseline
    return ArmPlan(name, strategy, parts, model, window, roles, as_lessons(merged.lessons), *comparing)


def _set(settings: object, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(settings, name)) is not None}
