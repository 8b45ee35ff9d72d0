"""`reflexion-gym replay` and `reflexion-gym regrade`."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from reflexion_gym.cli import options
from reflexion_gym.cli.output import TASK_ERRORS, UNFINISHED, print_summary, say
from reflexion_gym.cli.report import add_report
from reflexion_gym.core.keyless import without_keys
from reflexion_gym.evaluation.analysis.run import Run, load_run
from reflexion_gym.evaluation.replays import whole_run as again
from reflexion_gym.evaluation.replays.payments import BudgetSpentError
from reflexion_gym.evaluation.replays.stored_env import EnvChoice

_Env = Annotated[str | None, typer.Option("--env", metavar="ENV", help="Use this env: an id, or module:attribute.")]
_AllowCode = Annotated[bool, typer.Option("--allow-code", help="Run the code that the run names. Trust it first.")]


def replay(
    folder: options.RunPath,
    data: options.Data = None,
    env: _Env = None,
    env_args: options.EnvArgs = None,
    allow_code: _AllowCode = False,
    out: Annotated[Path | None, typer.Option(metavar="RUN", help="Keep the replay in this new folder.")] = None,
    as_json: options.Json = False,
) -> None:
    """Play a run again from its stored replies, with no key and no spending.

    Exits with 0 if the figures are the same, 1 if they differ, and 2 for bad input.

    Example: reflexion-gym replay runs/first
    """
    run = load_run(folder)
    choice = EnvChoice(env, options.env_arguments(env_args, None, data), allow_code=allow_code)
    with tempfile.TemporaryDirectory() as scratch, without_keys():
        replayed = again.replay(run, out or Path(scratch) / "replay", choice)
        print_summary(replayed, as_json=as_json)
        differences = _differences(run, replayed)
    say("\n".join(["The replay differs from the run:", *differences]) if differences else "The figures are the same.")
    raise typer.Exit(TASK_ERRORS if differences else 0)


def regrade(
    folder: options.RunPath,
    out: Annotated[Path, typer.Option(metavar="RUN", help="The new run folder.")],
    env: _Env = None,
    data: options.Data = None,
    env_args: options.EnvArgs = None,
    allow_code: _AllowCode = False,
    max_cost: options.MaxCost = None,
    max_tokens_total: options.MaxTokensTotal = None,
    as_json: options.Json = False,
) -> None:
    """Grade a run's stored actions with another check, into a new run. The agent is not called.

    Exits with 1 if some outcomes are unknown, 2 for bad input, and 3 if a budget stopped it.

    Example: reflexion-gym regrade runs/first --env my_tasks:make_env --out runs/mended
    """
    arguments = options.env_arguments(env_args, None, data)
    try:
        regraded = again.regrade(
            folder,
            out=out,
            env=env,
            env_args=arguments,
            allow_code=allow_code,
            max_cost=max_cost,
            max_tokens_total=max_tokens_total,
        )
    except BudgetSpentError as error:
        say(str(error))
        raise typer.Exit(UNFINISHED) from None
    status = print_summary(regraded, as_json=as_json)
    add_report([regraded], out)
    raise typer.Exit(status)


def _differences(run: Run, replayed: Run) -> list[str]:
    before, after = run.summary()["arms"], replayed.summary()["arms"]
    lines = [
        f"  {name}: {key} was {value}, and is {after[name][key]}"
        if isinstance(value, int | float)
        else f"  {name}: {key} differs"
        for name, arm in before.items()
        for key, value in arm.items()
        if value != after[name][key]
    ]
    new_errors = [error for error in replayed.errors if error not in run.errors]
    return [*lines, *(f"  {error['task_id']} in {error['arm']}: {error['message']}" for error in new_errors[:3])]
