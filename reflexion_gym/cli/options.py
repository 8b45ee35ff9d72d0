"""Options that several commands share."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from reflexion_gym.core.errors import ConfigError

Env = Annotated[str, typer.Argument(metavar="ENV", help="An id, its short name (alfworld), or module:attribute.")]
Split = Annotated[str | None, typer.Option(help="Which set of tasks to use, such as sample.")]
Data = Annotated[str | None, typer.Option(metavar="PATH", help="A file or folder of tasks.")]
EnvArgs = Annotated[
    list[str] | None, typer.Option("--env-arg", metavar="K=V", help="Pass an argument to the env. Repeatable.")
]
ModelSpec = Annotated[
    str | None, typer.Option("--model", help="The model, as in openai:NAME, anthropic:NAME, ollama:NAME or hf:NAME.")
]
BaseUrl = Annotated[
    str | None, typer.Option(metavar="URL", help="A compatible server, such as http://127.0.0.1:8000/v1.")
]
ApiKeyEnv = Annotated[str | None, typer.Option(help="The environment variable that holds the key.")]
MaxTokens = Annotated[int | None, typer.Option(help="The most tokens in one reply.")]
RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
RunPaths = Annotated[list[Path], typer.Argument(metavar="RUN...", help="Run folders, or folders of runs.")]
About = Annotated[
    str | None,
    typer.Option(help="What to compare: success, or the mean score. By default what the run's finding is about."),
]
OneArm = Annotated[str | None, typer.Option(help="Use only this arm.")]
MaxCost = Annotated[float | None, typer.Option(help="Stop after so many US dollars.")]
MaxTokensTotal = Annotated[int | None, typer.Option(help="Stop after so many tokens.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]

_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}


def parse_pairs(flag: str, pairs: list[str] | None) -> dict[str, Any]:
    """Returns the NAME=VALUE pairs of a flag. A value is read as JSON where it can be, and else as text."""
    parsed = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not equals or not name.strip():
            raise ConfigError(f"{flag} takes NAME=VALUE, not {pair!r}.")
        try:
            parsed[name.strip()] = json.loads(_PYTHON_WORDS.get(value, value))
        except ValueError:
            parsed[name.strip()] = value
    return parsed


def given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def env_arguments(pairs: list[str] | None, split: str | None, data: str | None) -> dict[str, Any]:
    return parse_pairs("--env-arg", pairs) | given(split=split, data=data)
