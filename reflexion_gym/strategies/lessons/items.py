"""A lesson, and the tasks that it came from."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple


class Origin(NamedTuple):
    """A task that a lesson came from."""

    task_id: str
    digest: str = ""
    fixed: bool = False  # whether the reflection was followed by a success


class Lesson(NamedTuple):
    """One lesson. `about` holds further words by which it is recalled, and is not shown."""

    text: str
    origins: tuple[Origin, ...] = ()
    about: str = ""


def task_digest(opening: str, context: Mapping[str, Any]) -> str:
    """Returns the env's own digest of the task's content, or else one of its opening text."""
    of_opening = hashlib.sha256(" ".join(opening.split()).encode(errors="replace")).hexdigest()[:8]
    return str(context.get("task_digest") or of_opening)
