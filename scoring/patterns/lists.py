"""Watch lists: the large sets of ids, values and networks that `x in list("name")` looks in."""

import hashlib
import unicodedata
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from graphvigil.runtime.arrays import Array, Mask
from graphvigil.scoring.attributes import EXACT, digest, raw_value
from graphvigil.scoring.patterns.networks import bounds, packed

_WIDTHS = 4, 16
"""The bytes of an IPv4 and of an IPv6 address."""


@dataclass(frozen=True)
class WatchList:
    """A set of ids, values and IP networks that conditions can test against. It is held as sorted,
    read-only arrays, so that a look-up is a binary search and the state stores them once. Its
    fields are stored."""

    checksum: str
    """Equal for lists with the same entries, in whatever order."""
    texts: Array = field(compare=False)
    """The 64-bit digest of each entry."""
    numbers: Array = field(compare=False)
    """The numbers that entries spell."""
    networks: Sequence[Array] = field(compare=False)
    """The bytes of the IPv4 networks' first addresses, and of their last ones; then IPv6's."""

    def __post_init__(self) -> None:
        for held in (self.texts, self.numbers, *self.networks):
            held.flags.writeable = False

    def __len__(self) -> int:
        return len(self.texts)

    @classmethod
    def of(cls, entries: Iterable[str]) -> "WatchList":
        """Build a list. Raises `ValueError` for an address with a prefix that none can have.

        >>> WatchList.of(["mule", "10.1.0.0/16"]).has_texts(["mule", "10.1.2.3", "10.2.0.0"])
        array([ True,  True, False])
        """
        texts, numbers = array("Q"), array("d")
        ends = {width: (bytearray(), bytearray()) for width in _WIDTHS}
        for entry in entries:
            texts.append(digest(unicodedata.normalize("NFC", entry)))
            try:
                first, last = bounds(entry)
            except ValueError:
                if entry.partition("/")[2].isdecimal() or entry.endswith("/"):
                    raise ValueError(f"{entry[:60]!r} is not a network like 10.1.0.0/16") from None
                continue  # a text such as 10.1.2.3/login
            if first:
                ends[len(first)][0].extend(first)
                ends[len(first)][1].extend(last)
            elif entry[:1] in "0123456789+-." and abs(number := raw_value(entry)) < EXACT:
                numbers.append(number)
        digests = np.unique(np.array(texts, np.uint64), return_counts=True)[0]
        networks = [
            np.sort(np.frombuffer(each, f"S{width}")).view(np.uint8)
            for width in _WIDTHS
            for each in ends[width]
        ]
        checksum = hashlib.blake2b(digests.astype("<u8").tobytes(), digest_size=16).hexdigest()
        return cls(checksum, digests, np.sort(np.array(numbers)), networks)

    def has_numbers(self, numbers: Array) -> Array:
        """Return, for each of `numbers`, whether it is on the watch list."""
        return _among(numbers, self.numbers)

    def has_texts(self, texts: Sequence[str]) -> Mask:
        """Return whether each text is an entry, or an address in one of the networks.

        An address is in a network if more networks begin at or before it than end before it.
        """
        found = _among(np.fromiter(map(digest, texts), np.uint64, len(texts)), self.texts)
        addresses = list(map(packed, texts)) if any(map(len, self.networks)) else []
        widths = np.fromiter(map(len, addresses), np.int8, len(addresses))
        for width, *ends in zip(_WIDTHS, self.networks[::2], self.networks[1::2], strict=True):
            places, kind = np.flatnonzero(widths == width), f"S{width}"
            wanted = np.frombuffer(b"".join(map(addresses.__getitem__, places.tolist())), kind)
            order, (firsts, lasts) = wanted.argsort(), (each.view(kind) for each in ends)
            begun = firsts.searchsorted(wanted[order], "right")
            found[places[order]] |= begun > lasts.searchsorted(wanted[order])
        return found

    def covers(self, other: "WatchList") -> bool:
        """Whether this watch list holds every entry of another."""
        return bool(_among(other.texts, self.texts).all())


def _among(wanted: Array, held: Array) -> Array:
    """Return a mask of the `wanted` values that occur in the sorted array `held`. They are looked
    up in rising order, which suits the CPU cache."""
    found, order = np.zeros(len(wanted), bool), wanted.argsort()
    if len(held):
        found[order] = held.take(held.searchsorted(wanted[order]), mode="clip") == wanted[order]
    return found
