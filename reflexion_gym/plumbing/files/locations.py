"""Where data lives on the user's machine."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return platformdirs.user_cache_path("reflexion_gym", appauthor=False)


def folder_from_environment(variable: str) -> list[Path]:
    value = os.environ.get(variable)
    return [Path(value).expanduser()] if value else []


def data_folders(domain: str) -> list[Path]:
    """A domain's folders in the order of search. Downloads go to the first."""
    return [root / domain for root in (*folder_from_environment("REFLEXION_GYM_DATA"), cache_folder())]


def find_files(folder: Path, names: Iterable[str]) -> list[Path]:
    """These files, each gzipped or not. Nothing, unless the folder has them all."""
    found = [next(filter(Path.is_file, (folder / name, folder / f"{name}.gz")), None) for name in names]
    return [path for path in found if path] if all(found) else []


def is_a_url(location: str) -> bool:
    """Returns whether it begins as a URL does, also once `Path` has made one slash of the two. `C:/` is a drive."""
    return re.match(r"[A-Za-z][A-Za-z\d+.-]+:/", location) is not None
