"""`--dry-run`, which `run` and `learn` share."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated

import typer

from reflexion_gym.cli.output import printable, say
from reflexion_gym.core.errors import ConfigError
from reflexion_gym.core.keyless import without_keys
from reflexion_gym.evaluation.analysis.scores import Figures
from reflexion_gym.evaluation.dry_runs.plan_text import plan_text

DryRun = Annotated[bool, typer.Option("--dry-run", help="Check the settings and show the plan. It calls no model.")]
Pilot = Annotated[
    Path | None, typer.Option(metavar="RUN", help="With --dry-run, project from this run. By default it is --out.")
]


def require_no_pilot(pilot: Path | None) -> None:
    if pilot is not None:
        raise ConfigError("--pilot goes with --dry-run. Add that, or leave it out for the real run.")


def print_plans(make: Callable[[], Mapping[str, Figures]], *, as_json: bool) -> None:
    """`make` returns the plans of a sweep by name, or a single one under the empty name."""
    with without_keys() as missing:
        plans = {name: {**plan, "missing_keys": sorted(missing)} for name, plan in make().items()}
    if as_json:
        print(json.dumps(plans.get("", plans), indent=1))
    else:
        print(printable("\n\n".join((name and f"=== {name} ===\n") + plan_text(plan) for name, plan in plans.items())))
    say("The settings are sound. No model was called, and no run was written.")
