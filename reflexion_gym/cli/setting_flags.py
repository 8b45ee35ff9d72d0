"""Flags that are made from the fields of a dataclass of settings, and merged with a config file."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from reflexion_gym.cli import options
from reflexion_gym.cli.output import say
from reflexion_gym.core.errors import ConfigError
from reflexion_gym.evaluation.config_files import Table
from reflexion_gym.evaluation.running.preparing import new_run_path
from reflexion_gym.evaluation.settings import Flag

OptionalEnv = Annotated[
    str | None, typer.Argument(metavar="ENV", help="An id, its short name, module:attribute, or a file of questions.")
]


def flags_of(settings: type, *, without: Collection[str] = ()) -> dict[str, Flag]:
    return {
        name: flag
        for name, hint in typing.get_type_hints(settings, include_extras=True).items()
        for flag in getattr(hint, "__metadata__", ())
        if isinstance(flag, Flag) and name not in without
    }


def add_flags(command: Callable[..., None], flags: Mapping[str, Flag]) -> None:
    """Puts the flags in the place of the command's `**flags`, since Typer reads them from the signature."""
    own = list(inspect.signature(command, eval_str=True).parameters.values())[:-1]
    command.__signature__ = inspect.Signature([*own, *map(_parameter, flags, flags.values())])  # type: ignore[attr-defined]


def given_settings(env: str | None, values: Mapping[str, Any], flags: Mapping[str, Flag]) -> Table:
    """Returns the settings that stand on the command line."""
    pairs = {name: options.parse_pairs(str(f.name), values[name]) for name, f in flags.items() if f.kind is dict}
    return options.given(env=env, **{**values, **pairs})


def require_env(settings: Table, command: str) -> None:
    if "env" not in settings:
        raise ConfigError(f"Name an env, as in `reflexion-gym {command} alfworld`. `reflexion-gym list` shows them.")


def out_folder(settings: Table) -> Path:
    """Returns the folder that the user named, or else a new one, which it announces."""
    out = Path(settings.get("out") or new_run_path(settings["env"])).expanduser()
    if "out" not in settings:
        say(f"Writing to {out}. Pass that as --out to resume.")
    return out


def _parameter(name: str, flag: Flag) -> inspect.Parameter:
    repeats = flag.kind in (list, dict)
    names, text = filter(None, [flag.name]), flag.help + " Repeatable." * repeats
    option = typer.Option(*names, help=text, metavar=flag.metavar, show_default=False)
    kind = Annotated[(list[str] if repeats else flag.kind) | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
