"""A Gymnasium space for free text."""

from __future__ import annotations

import functools
import string
from typing import Any, NoReturn

import gymnasium as gym
from gymnasium.spaces.utils import flatdim, flatten, flatten_space, unflatten
from gymnasium.vector.utils import create_shared_memory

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


@create_shared_memory.register(TextSpace)
def _refuse_shared_memory(*args: Any, **kwargs: Any) -> NoReturn:
    # Gymnasium's handler for Text would silently turn every observation into "000…".
    raise TypeError("Text of any length cannot live in shared memory. Pass shared_memory=False to AsyncVectorEnv.")


def _refuse_flattening(*args: Any, **kwargs: Any) -> NoReturn:
    raise ValueError("Text of any length cannot be flattened to an array. Tokenise it in a wrapper instead.")


for _operation in (flatdim, flatten, flatten_space, unflatten):
    _operation.register(TextSpace, _refuse_flattening)
