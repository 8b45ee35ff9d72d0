"""Reflexion for any text agent, as Gymnasium envs and a wrapper. Importing this package registers the envs."""

import lazy_loader

from reflexion_gym.registry import loading as _loading
from reflexion_gym.registry.builtin import register_builtins as _register_builtins

__version__ = "0.2.0"

# `__init__.pyi` lists the public names. Each is imported when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

_register_builtins()
if _loading.any_plugin_is_installed():
    _loading.load_plugins()  # so that a bare gym.make knows their envs
