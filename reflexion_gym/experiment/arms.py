"""Arms with nothing left unset."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

from reflexion_gym.agents.sampling import RETRY_TEMPERATURE
from reflexion_gym.core.errors import require_count, unknown_name
from reflexion_gym.core.roles import LessonSource
from reflexion_gym.experiment.spec import Arm, RunSpec
from reflexion_gym.loop.role import AgentFactory, RolePlan, declared_model, plan_role
from reflexion_gym.loop.rules import Select
from reflexion_gym.models.model import Model, as_model
from reflexion_gym.registry.envs import Recipe
from reflexion_gym.strategies.lessons.lessons import Lessons, as_lessons
from reflexion_gym.strategies.named import STRATEGIES, needs_reflector
from reflexion_gym.strategies.strategy import Strategy

WARMING = "warming"
PRESETS = (*STRATEGIES, WARMING)
_WARMING_PER_TRIAL = 0.1
_HOTTEST = 2.0  # OpenAI's limit


@dataclass(frozen=True)
class ArmPlan:
    """It holds no names to look up, so it can travel to other machines."""

    name: str
    strategy: str
    parts: tuple[Strategy, ...]
    window: int
    roles: dict[str, RolePlan]  # without a reflector where the strategy has none
    lessons: LessonSource | None
    max_trials: int | None
    select: Select
    baseline: str | None

    def temperature(self, trial: int) -> float | None:
        rise = _WARMING_PER_TRIAL * (trial - 1) if self.strategy == WARMING else 0
        return None if trial == 1 else round(min(RETRY_TEMPERATURE + rise, _HOTTEST), 2)

    def opens_like(self, other: ArmPlan) -> bool:
        """Whether the two can share their first attempt."""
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
    if merged.strategy not in PRESETS:
        raise unknown_name("strategy", merged.strategy, PRESETS)

    def role(kind: str, arguments: Mapping[str, Any]) -> RolePlan:
        choices = [(arm.models or {}).get(kind), arm.model, (defaults.models or {}).get(kind), defaults.model]
        choices += [declared_model(given) for given in (merged.reflector, merged.agent) if kind != "agent"]

        def model() -> Model | None:
            return next((as_model(each, kind) for each in choices if isinstance(each, str) or callable(each)), None)

        return plan_role(kind, getattr(merged, kind), model, arguments)

    roles = {"agent": role("agent", merged.agent_args or {}), "evaluator": role("evaluator", {})}
    strategy = "retry" if merged.strategy == WARMING else merged.strategy
    if needs_reflector(strategy):
        prompt = merged.reflector_prompt
        roles["reflector"] = role("reflector", {} if prompt is None else {"prompt": prompt})
    window = require_count("window", merged.window)
    comparing = arm.max_trials, cast(Select, arm.select or "last"), arm.baseline
    return ArmPlan(name, merged.strategy, STRATEGIES[strategy], window, roles, as_lessons(merged.lessons), *comparing)


def _set(settings: object, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(settings, name)) is not None}
