"""The version of the built-in prompts that is in force. A run keeps the one that it began with."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar

NEWEST_PROMPT_VERSION = 2

_version = ContextVar("prompt version", default=NEWEST_PROMPT_VERSION)


class VersionedPrompt:
    """A built-in prompt, with each of its wordings under the version that brought it in.

    A released wording is never edited. To improve one, raise `NEWEST_PROMPT_VERSION` and add the new wording.
    """

    def __init__(self, wordings: Mapping[int, str]) -> None:
        self._wordings = wordings

    @property
    def text(self) -> str:
        """The wording in the version that is in force."""
        return self._wordings[max(since for since in self._wordings if since <= _version.get())]


@contextlib.contextmanager
def using_prompt_version(version: int) -> Iterator[None]:
    """Puts that version in force for the block."""
    token = _version.set(version)
    try:
        yield
    finally:
        _version.reset(token)


def prompt_version() -> int:
    """Returns the version that is in force."""
    return _version.get()
