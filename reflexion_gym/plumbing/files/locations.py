"""Where data lives on the user's machine."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """Returns our folder in the user's cache."""
    return platformdirs.user_cache_path("reflexion_gym", appauthor=False)


def folder_from_environment(variable: str) -> list[Path]:
    """Returns a list of the one folder that a variable names, or an empty list if it is not set.

    Args:
        variable: The environment variable's name.
    """
    value = os.environ.get(variable)
    return [Path(value).expanduser()] if value else []


def data_folders(domain: str) -> list[Path]:
    """Returns the folders in which to look for a domain's data, in order. Downloads go to the first.

    Args:
        domain: The domain's name, such as `alfworld`.
    """
    return [root / domain for root in (*folder_from_environment("REFLEXION_GYM_DATA"), cache_folder())]


def find_files(folder: Path, names: Iterable[str]) -> list[Path]:
    """Returns the paths of all these files, or an empty list if one is missing.

    Args:
        folder: Where to look.
        names: The files' names. Each may also be there with `.gz` added.
    """
    found = [next(filter(Path.is_file, (folder / name, folder / f"{name}.gz")), None) for name in names]
    return [path for path in found if path] if all(found) else []


def is_a_url(location: str) -> bool:
    """Returns whether the text begins as a URL does. `C:/` is a drive, and no URL.

    Args:
        location: A path or a URL. `Path` may have turned its two slashes into one.
    """
    return re.match(r"[A-Za-z][A-Za-z\d+.-]+:/", location) is not None
