"""Strategies decide what a trial is told of the ones before it. Reflectors and skills are here too.

A new built-in strategy is a module here with a subclass of `Strategy`, and a line in `registry/builtin.py`. If it has
settings, it also gets a line in `__init__.pyi`, which `python -m tests.test_public_surface` then lists as public. Test
it with `check_strategy`.
"""

import lazy_loader

# `__init__.pyi` lists the public names. Each is imported when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
