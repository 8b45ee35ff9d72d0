"""The names by which users choose envs, agents, evaluators, reflectors and strategies.

Add your own with the `register_*` functions. A new built-in one gets a line in `builtin.py`, which names it as
"module:attribute", so that it is imported only when it is used.
"""

import lazy_loader

# `__init__.pyi` lists the public names. Each is imported when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
