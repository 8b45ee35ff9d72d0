"""The agents that are not tied to one domain. An agent is a callable `(observation, info) -> str`, or has `play`.

A new built-in agent gets a module here, a line in `registry/builtin.py` and one in `__init__.pyi`.
"""

import lazy_loader

# `__init__.pyi` lists the public names. Each is imported when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
