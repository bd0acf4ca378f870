"""Stable 64-bit digests of many texts at once. They are stored, so they can never change."""

from collections.abc import Sequence

import numpy as np

from graphvigil.runtime.arrays import Array, Digests
from graphvigil.runtime.kernels import kernel
from graphvigil.scoring.arrays import mix


def digests(texts: Sequence[str]) -> Digests:
    """A digest of each text, as a signed integer that is never 0.

    >>> digests(["a", "b", "a"]).tolist() == [*digests(["a", "b"]), *digests(["a"])]
    True
    """
    characters = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), "<u4")
    return _digests(characters, np.fromiter(map(len, texts), np.int64, len(texts)))


@kernel
def _digests(characters: Array, lengths: Array) -> Array:
    """Return a non-zero 64-bit hash of each text, given the texts' joined code points and their
    lengths. Three characters, of 21 bits each, are mixed in at a time."""
    results, start = np.empty(len(lengths), np.int64), 0
    for i, length in enumerate(lengths):
        state, end = mix(length), start + length
        for at in range(start, end, 3):
            word = np.uint64(0)
            for character in range(at, min(at + 3, end)):
                word = word << np.uint64(21) | np.uint64(characters[character])
            state = mix(state ^ word)
        results[i], start = np.int64(state) if state else 1, end
    return results
