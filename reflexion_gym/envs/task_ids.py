"""A list of task ids in which finding one takes no longer when the list is long."""

from __future__ import annotations

import functools
from typing import Any


class TaskIds(tuple[str, ...]):
    @functools.cached_property
    def _positions(self) -> dict[str, int]:
        return {task_id: position for position, task_id in reversed(list(enumerate(self)))}

    def __contains__(self, task_id: object) -> bool:
        return isinstance(task_id, str) and task_id in self._positions

    def index(self, task_id: Any, /, *bounds: Any) -> int:
        return self._positions[task_id] if task_id in self and not bounds else super().index(task_id, *bounds)
