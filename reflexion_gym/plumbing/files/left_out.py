"""`LeftOutRows`: collects the unusable rows of a file, so that the other rows can still be used."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator, Sequence

from reflexion_gym.core.errors import DataError, ReflexionWarning

_MOST_NAMED = 3


class LeftOutRows:
    """Collects the error of each row that cannot be used."""

    def __init__(self) -> None:
        self.errors: list[DataError] = []

    @contextlib.contextmanager
    def trying_a_row(self) -> Iterator[None]:
        """Wraps the reading of one row. A `DataError` ends the block, and is collected instead of raised."""
        try:
            yield
        except DataError as error:
            self.errors.append(error)

    def causes(self, usable: int) -> list[str]:
        """Returns why each row was left out. If most were, the whole file is wrong, and the first error is raised.

        Args:
            usable: How many rows could be used.
        """
        if len(self.errors) > usable:
            raise self.errors[0]
        return list(map(str, self.errors))


def reported(causes: Sequence[str]) -> str:
    """Warns of the rows that were left out, and returns the env's caveat for them.

    Args:
        causes: Why each row was left out.
    """
    if not causes:
        return ""
    count = "1 row of the data is" if len(causes) == 1 else f"{len(causes):,} rows of the data are"
    caveat = f"{count} left out as unusable."
    warnings.warn(" ".join([caveat, *causes[:_MOST_NAMED]]), ReflexionWarning, stacklevel=1)
    return caveat
