"""`reflexion-gym download`."""

from __future__ import annotations

from dataclasses import replace

from reflexion_gym.cli import options
from reflexion_gym.evaluation.running.plan import plan_env


def download(env: options.Env, split: options.Split = None, env_arg: options.EnvArgs = None) -> None:
    """Fetch an env's data ahead of an offline job: into $REFLEXION_GYM_DATA if set, else the user cache.

    Example: reflexion-gym download alfworld
    """
    plan = plan_env(env, options.env_arguments(env_arg, split, None), measuring=True)
    if "download" in plan.parameters:  # Very large files are fetched only when asked for, as here.
        plan = replace(plan, arguments={"download": True, **plan.arguments})
    with plan.make() as made:
        tasks, chosen = getattr(made.unwrapped, "task_ids", ()), getattr(made.unwrapped, "split", "default")
    print(f"{plan.name} is ready for offline use: {len(tasks)} tasks in the split {chosen}.")
