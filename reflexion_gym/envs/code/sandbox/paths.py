"""What confined code may read: the runtime that it needs, and nothing of the user's."""

from __future__ import annotations

import importlib.util
import os
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from importlib import resources
from pathlib import Path

from reflexion_gym.core.errors import ConfigError

MORE_PACKAGES = "REFLEXION_GYM_CODE_PACKAGES"
_PACKAGES = (
    *("numpy", "scipy", "sortedcontainers", "PIL"),
    *("pandas", "dateutil", "pytz", "six", "tzdata"),
    *("pytest", "_pytest", "exceptiongroup", "iniconfig", "packaging", "pluggy", "py", "pygments", "tomli"),
    "typing_extensions",
)
_SYSTEM_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache")
_DEVICES = ("/dev/urandom", "/dev/zero")
_TABLES = ("/usr/share/zoneinfo", "/etc/mime.types")  # The standard library reads them.
_INSTALLED = ("site-packages", "dist-packages")


def offered_packages() -> dict[str, str]:
    more = os.environ.get(MORE_PACKAGES, "").replace(",", " ").split()
    specs = {name: importlib.util.find_spec(name) if name.isidentifier() else None for name in (*_PACKAGES, *more)}
    found = {name: spec.origin for name, spec in specs.items() if spec and spec.has_location and spec.origin}
    for name in more:
        if name not in found or name == "reflexion_gym":
            raise ConfigError(f"{MORE_PACKAGES} names {name!r}, which cannot be offered. Install it, or take it out.")
    return found


def _files_of(origin: str) -> list[str]:
    """Returns a package's paths, including the folder beside it in which a wheel keeps its C libraries."""
    if os.path.basename(origin) != "__init__.py":
        return [origin]
    folder = os.path.dirname(origin)
    return [folder, f"{folder.replace('/PIL', '/pillow')}.libs"]


def library_paths() -> list[str]:
    return readable([*_SYSTEM_LIBRARIES, *_DEVICES])


def python_paths() -> list[str]:
    base = {"base": sys.base_prefix, "platbase": sys.base_exec_prefix}
    standard = [sysconfig.get_path(name, vars=base) for name in ("stdlib", "platstdlib")]
    # Interpreters such as conda's bring their own C libraries.
    own_libraries = [] if sys.base_prefix == "/usr" else Path(sys.base_prefix, "lib").glob("lib*.so*")
    packages = [path for origin in offered_packages().values() for path in _files_of(origin)]
    return sorted({*library_paths(), *readable([*standard, *own_libraries, *_TABLES]), *packages})


def readable(paths: Iterable[str | Path]) -> list[str]:
    """Returns the paths without any installed packages beneath them, because a package may hold tests, as ours does."""
    hidden: list[str | Path] = [
        *site.getsitepackages(),
        *site.getsitepackages([sys.base_prefix]),
        str(resources.files("reflexion_gym")),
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
