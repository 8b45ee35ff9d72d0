"""`reflexion-gym run`."""

from __future__ import annotations

import inspect
import json
import typing
from pathlib import Path
from typing import Annotated, Any

import typer

from reflexion_gym.analysis.run import joint_summaries, load_runs
from reflexion_gym.analysis.table import table_text
from reflexion_gym.cli import options
from reflexion_gym.cli.output import UNFINISHED, exit_status, print_summary, printable, resumable, say
from reflexion_gym.cli.report import add_report
from reflexion_gym.core.errors import ConfigError
from reflexion_gym.experiment.config import CommandSpec, Table, evaluate_arguments, overridden, read_config
from reflexion_gym.experiment.evaluate import evaluate, new_run_path
from reflexion_gym.experiment.spec import Flag
from reflexion_gym.experiment.sweep import combinations, run_sweep

_FLAGS = {
    name: flag
    for name, hint in (typing.get_type_hints(CommandSpec, include_extras=True)).items()
    for flag in getattr(hint, "__metadata__", ())
    if isinstance(flag, Flag)
}


def run(
    env: Annotated[
        str | None, typer.Argument(metavar="ENV", help="An id, its short name, or module:attribute.")
    ] = None,
    config: Annotated[
        Path | None, typer.Option(help="A TOML file of settings, arms and a sweep. Flags override it.")
    ] = None,
    as_json: options.Json = False,
    **flags: Any,
) -> None:
    """Compare arms on an env's tasks. By default they are reflection and plain retries.

    Exits with 1 if some tasks ended in errors, 2 for bad input or a fatal error, and 3 if a budget stopped it.

    Example: reflexion-gym run alfworld --model "$MODEL" --limit 20 --out runs/first
    """
    pairs = {name: options.parse_pairs(str(f.name), flags[name]) for name, f in _FLAGS.items() if f.kind is dict}
    file, given = read_config(config) if config else {}, options.given(env=env, **flags | pairs)
    runs = combinations(file, given) if "sweep" in file else {"": overridden(file, given)}
    settings = next(iter(runs.values()))
    if "env" not in settings:
        raise ConfigError("Name an env, as in `reflexion-gym run alfworld`. `reflexion-gym list` shows them.")
    arguments = evaluate_arguments(settings)
    out = Path(settings.get("out") or new_run_path(settings["env"])).expanduser()
    if "out" not in settings:
        say(f"Writing to {out}. Pass that as --out to resume.")
    with resumable(out):
        raise typer.Exit(_sweep(runs, out, as_json) if "sweep" in file else _single(arguments, out, as_json))


def _single(arguments: Table, out: Path, as_json: bool) -> int:
    arguments["out"] = out
    results = evaluate(**arguments)
    status = print_summary(results, as_json=as_json)
    add_report([results], out)
    return status


def _sweep(settings: dict[str, Table], out: Path, as_json: bool) -> int:
    run_sweep(settings, out, say)
    runs = load_runs([out])  # Those that a flag has left out this time were looked at too, so they are corrected for.
    of_all = dict(joint_summaries(runs))
    summaries = {name: of_all[name] for name in settings}
    print(json.dumps(summaries, indent=1) if as_json else printable(table_text(summaries.items(), "markdown")))
    add_report(runs, out)
    statuses = list(map(exit_status, summaries.values()))
    if left := statuses.count(UNFINISHED):
        say(f"warning: The budget is spent, with {left} of {len(settings)} runs unfinished. Raise it and resume.")
    return max(statuses)


def _parameter(name: str, flag: Flag) -> inspect.Parameter:
    repeats = flag.kind in (list, dict)
    names, text = filter(None, [flag.name]), flag.help + " Repeatable." * repeats
    option = typer.Option(*names, help=text, metavar=flag.metavar, show_default=False)
    kind = Annotated[(list[str] if repeats else flag.kind) | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)


# Typer reads the flags from the signature.
run.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
    [*list(inspect.signature(run, eval_str=True).parameters.values())[:-1], *map(_parameter, _FLAGS, _FLAGS.values())]
)
