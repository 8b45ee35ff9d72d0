"""The Jinja templates that draw charts."""

from __future__ import annotations

from pathlib import Path

import jinja2

_ASSETS = Path(__file__).with_name("assets")


def templates(*other_folders: Path) -> jinja2.Environment:
    """Returns the chart templates, together with those in other folders that import them."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([*other_folders, _ASSETS]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = _percent
    return environment


def _percent(share: float) -> str:
    """Formats a share so that nearly all never reads as all, nor nearly none as none."""
    return f"{min(max(share, 0.001), 0.999):.1%}" if 0 < min(share, 1 - share) < 0.01 else f"{share:.0%}"
