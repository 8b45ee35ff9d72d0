"""The envs: `TaskEnv` and the other classes to build one from, and a folder for each built-in domain.

A new built-in env is a `TaskEnv` in a folder of its own here, with a line in `registry/builtin.py` and one in
`__init__.pyi`. Test it with `check_task_env`, and run `python -m tests.test_public_surface` to list its arguments as
public. A new ready check for `FunctionEnv` goes in `checks/ready.py`.
"""

import lazy_loader

# `__init__.pyi` lists the public names. Each is imported when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
