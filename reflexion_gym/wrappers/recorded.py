"""A wrapper's arguments, as Gymnasium keeps them in `env.spec`."""

from __future__ import annotations

from typing import Any


class RecordedArguments(dict[str, Any]):
    """Gymnasium deep-copies these whenever it reads `env.spec`, and a user's client would not survive that."""

    def __deepcopy__(self, memo: dict[int, Any]) -> RecordedArguments:
        return RecordedArguments(self)
