"""`reflexion-gym distill`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from reflexion_gym.cli import options
from reflexion_gym.cli.output import printable, say
from reflexion_gym.core.errors import ConfigError
from reflexion_gym.evaluation.analysis import distill as distilling
from reflexion_gym.evaluation.records.folder import require_no_run_file
from reflexion_gym.models.model import Model


def distill(
    folder: options.RunPath,
    model: Annotated[str, typer.Option(help="The model, as in openai:NAME, anthropic:NAME, ollama:NAME or hf:NAME.")],
    out: Annotated[Path | None, typer.Option(help="The file. By default lessons.md in the run folder.")] = None,
    arm: options.OneArm = None,
    max_lessons: Annotated[int, typer.Option(help="Keep so many lessons.")] = 20,
    max_reflections: Annotated[int, typer.Option(help="Read so many reflections, at one call each.")] = 50,
    base_url: options.BaseUrl = None,
    api_key_env: options.ApiKeyEnv = None,
    max_tokens: options.MaxTokens = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file, and any edits in it.")] = False,
) -> None:
    """Turn a run's reflections into a short file of lessons for other tasks.

    Example: reflexion-gym distill runs/first --model "$MODEL" --out lessons.md
    """
    out = out or folder / "lessons.md"
    require_no_run_file(out)
    if out.exists() and not force:
        raise ConfigError(f"{out} exists, and may hold your edits. Choose another --out, or pass --force.")
    built = Model(model, base_url=base_url, api_key_env=api_key_env, max_tokens=max_tokens)
    lessons = distilling.distill(folder, built, arm=arm, max_lessons=max_lessons, max_reflections=max_reflections)
    print(printable(str(lessons)))
    lessons.save(out)
    say(f"Wrote {out}. Read and edit it, then try it on other tasks with `run --lessons {out}`.")
