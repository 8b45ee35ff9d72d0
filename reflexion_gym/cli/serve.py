"""`reflexion-gym serve`."""

from __future__ import annotations

from typing import Annotated

import gymnasium as gym
import typer

from reflexion_gym.cli import options
from reflexion_gym.cli.output import say
from reflexion_gym.core.errors import ConfigError
from reflexion_gym.evaluation.running.plan import plan_env
from reflexion_gym.wrappers.self_reflection import SelfReflectionWrapper


def serve(
    env: options.Env,
    reflect: Annotated[bool, typer.Option("--reflect", help="Ask the client for a note after a failure.")] = False,
    max_trials: Annotated[int | None, typer.Option(help="With --reflect, the most trials in one episode.")] = None,
    host: Annotated[str, typer.Option(help="The address to listen on. There is no password.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="The port to listen on. 0 picks a free one.")] = 8000,
    max_sessions: Annotated[int, typer.Option(help="The most clients at one time.")] = 64,
    max_action_length: Annotated[int, typer.Option(help="The most characters in one action.")] = 100_000,
    trust_clients: Annotated[
        bool, typer.Option("--trust-clients", help="Serve a suite whose scorer may run an answer as code.")
    ] = False,
    split: options.Split = None,
    data: options.Data = None,
    env_arg: options.EnvArgs = None,
) -> None:
    """Serve an env to OpenEnv's clients.

    Example: reflexion-gym serve alfworld --split sample --reflect
    """
    if max_trials is not None and not reflect:
        raise ConfigError("--max-trials needs --reflect, since without it an episode is one trial.")
    plan = plan_env(env, options.env_arguments(env_arg, split, data), measuring=True)

    def make_env() -> gym.Env[str, str]:
        return SelfReflectionWrapper(plan.make(), max_trials=max_trials) if reflect else plan.make()

    from reflexion_gym.integrations import openenv

    openenv.serve(
        make_env,
        host=host,
        port=port,
        max_sessions=max_sessions,
        max_action_length=max_action_length,
        trust_clients=trust_clients,
        on_start=lambda url: say(f"Serving {plan.name} at {url}"),
    )
