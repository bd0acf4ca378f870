"""The keys under which the memory stores database rows, and the counts of rows that share a node.

A key ends with a digest, which tells it from every other. Before that it has the start of the row's
primary key, so that rows with nearby primary keys are stored together. A snapshot, or the inserts
into a table with serial keys, then write a few pages of the state, and not a page for each row.
"""

from collections.abc import Iterable
from hashlib import blake2b
from itertools import repeat

import msgspec

from graphvigil.stream.sources.decoding.mappings import Row

DIGEST_SIZE = 16
_LEAD = 20
"""The most bytes of a primary key by which rows are ordered."""
_encode = msgspec.json.Encoder(order="sorted").encode


def digest(*parts: object) -> bytes:
    """Return a hash of some JSON values."""
    return blake2b(_encode(parts), digest_size=DIGEST_SIZE).digest()


def row_keys(topic: str, keys: Iterable[Row | None], *, ordered: bool) -> list[bytes]:
    """Return the storage key of each row of a topic, given its key columns. Unless `ordered`, that
    is only the digest."""
    texts = list(map(_encode, zip(repeat(topic), keys)))
    tag, most = (digest(topic)[:4], _LEAD) if ordered else (b"", 0)
    return [
        tag + text.partition(b'":')[2][:most] + blake2b(text, digest_size=DIGEST_SIZE).digest()
        for text in texts
    ]


def subject_key(subject: tuple[str, ...], *, ordered: bool) -> bytes:
    """Return the storage key of the count of rows that map to one node, total or edge."""
    return (subject[-1].encode()[:_LEAD] if ordered else b"") + digest(*subject)


def name_of(key: bytes) -> str:
    """Return the name of the row with a storage key. The keys of the row's edges start with it."""
    return key[-DIGEST_SIZE:].hex()
