"""The templates that the report and the notebook share, with their formats for numbers."""

from __future__ import annotations

import functools
import json
from pathlib import Path
from typing import Any

import jinja2

from reflexion_gym.analysis.summary_text import dollars, seconds_spent, tokens_spent

ASSETS = Path(__file__).with_name("assets")


@functools.cache
def template(name: str) -> jinja2.Template:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ASSETS),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "count": "{:,}".format,
        "dollars": dollars,
        "percent": _percent,
        "script_data": _script_data,
        "seconds_spent": seconds_spent,
        "tokens_spent": tokens_spent,
    }
    return templates.get_template(f"{name}.html.jinja")


def _script_data(value: Any) -> str:
    """JSON in which no text can end the element that holds it."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


def _percent(share: float) -> str:
    """Nearly all never reads as all, nor nearly none as none."""
    return f"{min(max(share, 0.001), 0.999):.1%}" if 0 < min(share, 1 - share) < 0.01 else f"{share:.0%}"
