"""Importing what a "module:attribute" string or a plugin names."""

from __future__ import annotations

import functools
import importlib
import threading
import warnings
from typing import Any

from reflexion_gym.core.errors import ConfigError, ReflexionError, ReflexionWarning

PLUGIN_GROUP = "reflexion_gym.plugins"
_plugin_lock = threading.RLock()
_plugins_loaded = False


def load_attribute(path: str) -> Any:
    module, _, attribute = path.partition(":")
    try:
        return functools.reduce(getattr, attribute.split("."), importlib.import_module(module))
    except ReflexionError:
        raise
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise ConfigError(
            f"Cannot load {path!r}: {error}. Write it as module:attribute, with the module importable from here."
        ) from error


def load_plugins() -> None:
    """Calls each installed plugin's function, once. A broken plugin warns, and the rest works."""
    global _plugins_loaded
    with _plugin_lock:
        if _plugins_loaded:
            return
        _plugins_loaded = True
        from importlib.metadata import entry_points

        for plugin in entry_points(group=PLUGIN_GROUP):
            try:
                plugin.load()()
            except Exception as error:  # noqa: BLE001
                warnings.warn(
                    f"The plugin {plugin.name!r} ({plugin.value}) failed to load: {error!r}. Fix or uninstall it.",
                    ReflexionWarning,
                    stacklevel=2,
                )
