"""What to refuse, or warn of, before a run spends anything."""

from __future__ import annotations

import inspect
import warnings

from reflexion_gym.core.errors import ConfigError, ReflexionWarning
from reflexion_gym.evaluation.arms import WARMING, uses_model
from reflexion_gym.evaluation.ledger import Budget
from reflexion_gym.evaluation.manifest import BuiltRoles
from reflexion_gym.evaluation.plan import Plan
from reflexion_gym.models.huggingface import BATCH_SIZE
from reflexion_gym.models.model import Model, has_no_price

_DEFAULT_WORKERS = 8


def check_sampling(plan: Plan, roles: BuiltRoles) -> None:
    for arm in plan.arms:
        agent = roles[arm.name]["agent"]
        model = arm.roles["agent"].model_of(agent)
        fixed = model.temperature if model else None
        if arm.strategy == WARMING and (fixed is not None or not uses_model(agent)):
            cause = "its model's temperature is fixed" if uses_model(agent) else "its agent uses no model"
            raise ConfigError(f"The arm {arm.name!r} cannot raise the temperature, as {cause}. Use retry instead.")
        if arm.strategy == "retry" and fixed == 0 and plan.max_trials > 1:
            _warn(
                f"At temperature 0 the arm {arm.name!r} is deterministic: it repeats its first trial, so beating "
                "it proves little. Leave the temperature unset, or set it above 0."
            )


def check_budget(plan: Plan, roles: BuiltRoles, budget: Budget) -> None:
    if budget == Budget():
        return
    for model in _models(plan, roles):
        if budget.dollars is not None and has_no_price(model):
            raise ConfigError(
                f"max_cost needs a price, and none is known for {model.spec}. "
                "Set its price= (--price for --model, else in --config), or use max_tokens_total (--max-tokens-total)."
            )
    for arm in plan.arms:
        for role, built in roles[arm.name].items():
            if uses_model(built) and arm.roles[role].model_of(built) is None:
                _warn(f"The budget counts the {role}'s tokens only if it calls a Model or returns Reply(usage=...).")


def count_workers(plan: Plan, roles: BuiltRoles, asked: int | None, cluster_cpus: int | None) -> int:
    if is_interactive(roles):
        return 1
    given = [arm.roles["agent"].instance for arm in plan.arms if arm.roles["agent"].factory is None]
    if given and cluster_cpus is None:  # On Ray each worker has its own copy.
        if asked and asked > 1 and not all(map(inspect.isfunction, given)):
            _warn("An agent instance gets one worker, since threads would mix its state. Pass agent_factory= for more.")
            return 1
        return asked or 1
    if asked or cluster_cpus:
        return asked or cluster_cpus or 1
    if any(str(model.spec).startswith("hf:") for model in _models(plan, roles)):
        return BATCH_SIZE
    # Threads only help while they wait.
    return _DEFAULT_WORKERS if any(uses_model(role) for built in roles.values() for role in built.values()) else 1


def is_interactive(roles: BuiltRoles) -> bool:
    return any(getattr(built["agent"], "interactive", False) for built in roles.values())


def _models(plan: Plan, roles: BuiltRoles) -> list[Model]:
    models = (arm.roles[role].model_of(built) for arm in plan.arms for role, built in roles[arm.name].items())
    return [model for model in models if model is not None]


def _warn(message: str) -> None:
    warnings.warn(message, ReflexionWarning, stacklevel=4)
