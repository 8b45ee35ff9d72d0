"""`reflexion-gym play`."""

from __future__ import annotations

import contextlib
from typing import Annotated

import typer

from reflexion_gym.agents.human import HumanAgent
from reflexion_gym.cli import options
from reflexion_gym.cli.story import outcome
from reflexion_gym.core.trial import Trial
from reflexion_gym.evaluation.running.plan import plan_env
from reflexion_gym.models.model import Model
from reflexion_gym.wrappers.reflexion import ReflexionWrapper


def play(
    env: options.Env,
    task: Annotated[str | None, typer.Option(metavar="ID", help="The task to play.")] = None,
    seed: Annotated[int | None, typer.Option(help="The position of the task to play, in place of --task.")] = None,
    max_trials: Annotated[int | None, typer.Option(help="The most trials that the task gets.")] = None,
    reflector: Annotated[str | None, typer.Option(help="Who writes the notes. By default, you.")] = None,
    model: options.ModelSpec = None,
    base_url: options.BaseUrl = None,
    split: options.Split = None,
    data: options.Data = None,
    env_arg: options.EnvArgs = None,
) -> None:
    """Play a task yourself, with notes between trials.

    Example: reflexion-gym play alfworld --split sample
    """
    wrapped = ReflexionWrapper(
        plan_env(env, options.env_arguments(env_arg, split, data), measuring=False).make(),
        reflector or ("llm" if model else _ask_for_note),
        model=Model(model, base_url=base_url) if model else None,
        evaluator="ground-truth",
        max_trials=max_trials,
    )
    agent = HumanAgent()
    with wrapped, contextlib.suppress(EOFError, KeyboardInterrupt):
        observation, info = wrapped.reset(seed=seed, options=options.given(task_id=task))
        print(f"Task {info['task_id']}. Type ? for instructions, ?? for the possible commands, Ctrl-D to quit.\n")
        while True:
            observation, _, terminated, truncated, info = wrapped.step(agent(observation, info))
            if terminated or truncated:
                print(f"{observation}\n{outcome(wrapped.memory.trials(info['task_id'])[-1])}\n")
                if info["task_over"]:
                    return
                observation, info = wrapped.reset()
    print()


def _ask_for_note(trial: Trial) -> str:
    return input("A note for your next trial: ").strip()
