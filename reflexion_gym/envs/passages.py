"""Finding the texts that share a long passage, apart from a template that most of them share."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]

# Lengths are in bytes of a text without its spaces.
_PASSAGE = 136  # Some 30 words. A shared text of 40 words is all but certain to be found.
_TEMPLATE_PIECE = 24
_KEPT_BELOW = np.uint64(1 << 61)  # Keeps one hash in eight, and the same ones in every text.
_BASE = 0x9E3779B97F4A7C15
_INVERSE_BASE = pow(_BASE, -1, 1 << 64)


def passage_holders(texts: Sequence[str], sample: Sequence[str]) -> list[tuple[int, ...]]:
    """Returns, for each shared passage, the positions of the texts that hold it. The most widely shared come first.

    What more than half of the `sample` holds is a template, and no passage.
    """
    encoded = [text.encode(errors="replace") for text in texts]
    long_ones = [position for position, text in enumerate(encoded) if len(text) >= _PASSAGE]
    if len(long_ones) < 2 or not sample:
        return []
    encoded_sample = [text.encode(errors="replace") for text in sample]
    hasher = _Hasher(max(map(len, [*encoded, *encoded_sample])))
    template = _template_of(encoded_sample, hasher)
    kept = []
    for position in long_ones:
        hashes = hasher.windows(_without(template, encoded[position], hasher), _PASSAGE)
        kept.append(hashes[hashes < _KEPT_BELOW])
    return _holders(np.concatenate(kept), np.repeat(long_ones, [len(each) for each in kept]))


class _Hasher:
    """A polynomial hash of every window of a text, modulo 2 to the 64."""

    def __init__(self, longest: int) -> None:
        self._powers = np.cumprod(np.full(longest, _BASE, np.uint64))
        self._inverse_powers = np.cumprod(np.full(longest, _INVERSE_BASE, np.uint64)) * np.uint64(_BASE**2 % 2**64)

    def windows(self, text: bytes, width: int) -> Hashes:
        sums = np.zeros(len(text) + 1, np.uint64)
        np.cumsum(np.frombuffer(text, np.uint8) * self._powers[: len(text)], out=sums[1:])
        differences = sums[width:] - sums[:-width]
        return differences * self._inverse_powers[: len(differences)]


def _template_of(sample: Sequence[bytes], hasher: _Hasher) -> Hashes:
    """Returns the sorted hashes of the short pieces that most of the texts hold."""
    of_each = [np.unique(hasher.windows(text, _TEMPLATE_PIECE)) for text in sample]
    pieces, counts = np.unique(np.concatenate(of_each), return_counts=True)
    return pieces[counts > len(sample) / 2]


def _without(template: Hashes, text: bytes, hasher: _Hasher) -> bytes:
    """Cuts the template out. Otherwise its end and a common first word would pass for a passage."""
    if not len(template):
        return text
    pieces = hasher.windows(text, _TEMPLATE_PIECE)
    begins_a_piece = template.take(template.searchsorted(pieces), mode="clip") == pieces
    is_covered = np.convolve(begins_a_piece, np.ones(_TEMPLATE_PIECE)) > 0
    return bytes(np.frombuffer(text, np.uint8)[~is_covered].data)


def _holders(hashes: Hashes, positions: NDArray[np.int_]) -> list[tuple[int, ...]]:
    order = np.argsort(hashes, kind="stable")
    hashes, positions = hashes[order], positions[order]
    edges = np.concatenate([[0], np.flatnonzero(hashes[1:] != hashes[:-1]) + 1, [len(hashes)]])
    is_repeated = np.diff(edges) > 1
    spans = zip(edges[:-1][is_repeated].tolist(), edges[1:][is_repeated].tolist(), strict=True)
    holders = {tuple(dict.fromkeys(positions[start:end].tolist())) for start, end in spans}
    return sorted((each for each in holders if len(each) > 1), key=lambda each: (-len(each), each))
