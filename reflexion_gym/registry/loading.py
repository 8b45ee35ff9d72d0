"""Importing what a "module:attribute" string or a plugin names."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
import threading
import warnings
from importlib.machinery import ModuleSpec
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
            if importing := _modules_under_way(plugin.value):  # It imports us, and has not defined its function yet.
                for spec in importing:
                    spec.__class__ = _SpecThatLoadsPlugins
            elif plugin.value not in _tried:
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


class _SpecThatLoadsPlugins(ModuleSpec):
    """The spec of a plugin's module that is being imported. Python clears `_initializing` when it has finished.

    `gym.make("my_plugin:MyEnv-v0")` looks the id up straight after that import, so the plugin must be called by then.
    """

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "_initializing" and not value and self.name in sys.modules:
            load_plugins()


def _modules_under_way(path: str) -> list[ModuleSpec]:
    """Returns the modules of a plugin's package that must finish their import before its function can be called."""
    module, _, attribute = (part.strip() for part in path.partition(":"))
    if hasattr(sys.modules.get(module), attribute.partition(".")[0]):
        return []
    package = module.partition(".")[0]
    own = (loaded for name, loaded in list(sys.modules.items()) if name.partition(".")[0] == package)
    specs = (getattr(loaded, "__spec__", None) for loaded in own)
    return [spec for spec in specs if isinstance(spec, ModuleSpec) and getattr(spec, "_initializing", False)]
