"""Prompt templates in which only `{name}` is special, so JSON and code need no escaping."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from reflexion_gym.core.errors import ConfigError, unknown_name

_FIELD = re.compile(r"\{(\{[A-Za-z_]\w*\})\}|\{([A-Za-z_]\w*)\}")


def check_template(template: str, variables: Collection[str]) -> None:
    used = [name for _, name in _FIELD.findall(template) if name]
    for name in used:
        if name not in variables:
            problem = unknown_name("prompt variable", name, variables)
            raise ConfigError(f"{problem} To show the braces themselves, write {{{{{name}}}}}.")
    if not used:
        listed = ", ".join(f"{{{name}}}" for name in variables)
        raise ConfigError(f"The prompt {template!r:.60} uses no variable. Use one or more of: {listed}.")


def fill_template(template: str, values: Mapping[str, object]) -> str:
    """Fills in one pass, so braces inside the values stay as they are."""
    return _FIELD.sub(lambda field: field[1] or str(values[field[2]]), template)
