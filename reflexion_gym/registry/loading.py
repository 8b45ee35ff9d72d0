"""Importing what a "module:attribute" string or a plugin names."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
import threading
import warnings
from typing import Any

from reflexion_gym.core.errors import ConfigError, ReflexionError, ReflexionWarning

PLUGIN_GROUP = "reflexion_gym.plugins"
_plugin_lock = threading.RLock()
_tried: set[str] = set()
_all_tried = False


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
    """Calls the function of each installed plugin, once. A broken plugin gives a warning, and the others still load."""
    global _all_tried
    with _plugin_lock:
        if _all_tried:
            return
        from importlib.metadata import entry_points

        plugins = entry_points(group=PLUGIN_GROUP)
        for plugin in plugins:
            # A plugin that is importing us has not defined its function yet. The next look-up calls it.
            if plugin.value not in _tried and not _is_being_imported(plugin.value):
                _tried.add(plugin.value)
                try:
                    plugin.load()()
                except (Exception, SystemExit) as error:  # noqa: BLE001
                    warnings.warn(
                        f"The plugin {plugin.name!r} ({plugin.value}) failed to load: {error!r}. Fix or uninstall it.",
                        ReflexionWarning,
                        stacklevel=2,
                    )
        _all_tried = _tried >= {plugin.value for plugin in plugins}


def any_plugin_is_installed() -> bool:
    """Looks through the entry point files directly, because `importlib.metadata` would slow our import by a third."""
    for folder in sys.path:
        with contextlib.suppress(OSError):
            for name in os.listdir(folder or "."):
                if name.endswith((".dist-info", ".egg-info")):
                    with (
                        contextlib.suppress(OSError),
                        open(os.path.join(folder, name, "entry_points.txt"), "rb") as file,
                    ):
                        if PLUGIN_GROUP.encode() in file.read():
                            return True
    return False


def _is_being_imported(path: str) -> bool:
    module, _, attribute = (part.strip() for part in path.partition(":"))
    if hasattr(sys.modules.get(module), attribute.partition(".")[0]):
        return False
    package = module.partition(".")[0]
    own = (loaded for name, loaded in list(sys.modules.items()) if name.partition(".")[0] == package)
    return any(getattr(getattr(loaded, "__spec__", None), "_initializing", False) for loaded in own)
