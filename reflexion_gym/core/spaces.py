"""Text as Gymnasium and its tools need it: a space for any `str`, and a list of texts for `info`."""

from __future__ import annotations

import functools
import os
import shutil
import string
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np
from gymnasium.spaces.utils import flatdim, flatten, flatten_space, unflatten
from gymnasium.vector.utils import create_shared_memory, read_from_shared_memory, write_to_shared_memory

_SAMPLE_LENGTH = 16
_SAMPLE_CHARACTERS = string.ascii_lowercase + " "


class TextSpace(gym.spaces.Text):
    """The space of every `str`: any Unicode, any length including 0. Samples are short."""

    def __init__(self) -> None:
        # Text's character tables are only read, and building them anew would double the cost of gym.make.
        self.__dict__.update(_template().__dict__)

    def contains(self, x: Any) -> bool:
        """Returns whether the value is a `str`.

        Args:
            x: Any value.
        """
        return isinstance(x, str)

    @property
    def is_np_flattenable(self) -> bool:
        return False

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TextSpace)

    def __repr__(self) -> str:
        return "TextSpace()"


@functools.cache
def _template() -> gym.spaces.Text:
    return gym.spaces.Text(_SAMPLE_LENGTH, min_length=0, charset=_SAMPLE_CHARACTERS)


def may_be_a_sample(text: str) -> bool:
    """Returns whether `TextSpace.sample` could have drawn the text."""
    return len(text) <= _SAMPLE_LENGTH and not text.strip(_SAMPLE_CHARACTERS)


class Texts(tuple[str, ...]):
    """Texts in an `info`, such as the admissible commands. They compare equal to a list of the same texts.

    Minari takes a plain list or tuple apart, and fails when its length changes. This one it stores as lines of a text.
    """

    __slots__ = ()
    shape = (1,)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(["\n".join(self).encode(errors="replace")], dtype=dtype)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple) and list(self) == list(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


class _SharedTexts(Sequence[str]):
    """The latest observation of each worker of an `AsyncVectorEnv`. A text has no bound, so each is in a file.

    Gymnasium's own buffer for `Text` would silently turn every observation into "000…".
    """

    def __init__(self, count: int) -> None:
        self._count, self._folder = count, tempfile.mkdtemp(prefix="reflexion-gym-")
        weakref.finalize(self, _remove_in, os.getpid(), self._folder)

    def write(self, index: int, text: str) -> None:
        Path(self._folder, str(index)).write_bytes(text.encode(errors="surrogatepass"))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return tuple(self)[index]
        return Path(self._folder, str(range(self._count)[index])).read_bytes().decode(errors="surrogatepass")

    def __len__(self) -> int:
        return self._count

    def __deepcopy__(self, memo: object) -> tuple[str, ...]:
        return tuple(self)  # The vector env hands out a deep copy, which is then what a `SyncVectorEnv` gives.


def _remove_in(process: int, folder: str) -> None:
    if os.getpid() == process:
        shutil.rmtree(folder, ignore_errors=True)


@create_shared_memory.register(TextSpace)
def _create_shared(space: TextSpace, n: int = 1, ctx: object = None) -> _SharedTexts:
    return _SharedTexts(n)


@read_from_shared_memory.register(TextSpace)
def _read_shared(space: TextSpace, shared_memory: _SharedTexts, n: int = 1) -> _SharedTexts:
    return shared_memory


@write_to_shared_memory.register(TextSpace)
def _write_shared(space: TextSpace, index: int, value: str, shared_memory: _SharedTexts) -> None:
    shared_memory.write(index, value)


def _refuse_flattening(*args: Any, **kwargs: Any) -> NoReturn:
    raise ValueError("Text of any length cannot be flattened to an array. Tokenise it in a wrapper instead.")


for _operation in (flatdim, flatten, flatten_space, unflatten):
    _operation.register(TextSpace, _refuse_flattening)
