"""What confined code may read: the runtime that it needs, and nothing of the user's."""

from __future__ import annotations

import importlib.util
import os
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

_PACKAGES = ("numpy", "sortedcontainers")
_SYSTEM_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache")
_DEVICES = ("/dev/urandom", "/dev/zero")
_INSTALLED = ("site-packages", "dist-packages")


def offered_packages() -> dict[str, str]:
    specs = {name: importlib.util.find_spec(name) for name in _PACKAGES}
    return {name: spec.origin for name, spec in specs.items() if spec and spec.origin}


def library_paths() -> list[str]:
    return readable([*_SYSTEM_LIBRARIES, *_DEVICES])


def python_paths() -> list[str]:
    base = {"base": sys.base_prefix, "platbase": sys.base_exec_prefix}
    standard = [sysconfig.get_path(name, vars=base) for name in ("stdlib", "platstdlib")]
    # Interpreters such as conda's bring their own C libraries. Wheels keep theirs beside the package.
    own_libraries = [] if sys.base_prefix == "/usr" else Path(sys.base_prefix, "lib").glob("lib*.so*")
    packages = [os.path.dirname(origin) + suffix for origin in offered_packages().values() for suffix in ("", ".libs")]
    return sorted({*library_paths(), *readable([*standard, *own_libraries]), *packages})


def readable(paths: Iterable[str | Path]) -> list[str]:
    """The paths, less the installed packages beneath them: those may hold tests, as this one does."""
    hidden: list[str | Path] = [
        *site.getsitepackages(),
        *site.getsitepackages([sys.base_prefix]),
        Path(__file__).parents[1],
    ]
    existing = [Path(path).resolve() for path in hidden if os.path.exists(path)]
    return sorted({str(part) for path in paths for part in _without(Path(path).resolve(), existing)})


def _without(path: Path, hidden: list[Path]) -> Iterator[Path]:
    if path in hidden or path.name in _INSTALLED or not path.exists():
        return
    if not any(path in each.parents for each in hidden):
        yield path
        return
    for child in path.iterdir():
        if not child.is_symlink():
            yield from _without(child, hidden)
