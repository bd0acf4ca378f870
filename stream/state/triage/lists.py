"""Short lists in SQL: one stored as text that a query can search, and one as a query's values."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from graphvigil.stream.state.store import Store, Transaction

_AT_A_TIME = 256


def packed(items: Iterable[str]) -> str:
    """Return texts as one, with each as a JSON string between line breaks. A packed list has an
    item exactly if `packed([item])` occurs in it."""
    return "".join(f"\n{msgspec.json.encode(item).decode()}" for item in items) + "\n"


def unpacked(text: str) -> list[str]:
    """Return the items of a `packed` list."""
    return [msgspec.json.decode(line) for line in text.split("\n") if line]


def has(column: str) -> str:
    """Return an SQL condition that is true if the list stored as text in `column` includes an item.
    Bind `packed([item])` to its one parameter."""
    return f"replace({column}, ?, '') != {column}"


def rows_among(source: Store | Transaction, query: str, values: Iterable[object]) -> Iterator[Any]:
    """Yield the rows of a query in which `IN (...)` stands for any number of values."""
    values = list(values)
    for start in range(0, len(values), _AT_A_TIME):
        some = values[start : start + _AT_A_TIME]
        text = query.replace("(...)", f"({', '.join('?' * len(some))})")
        yield from (
            source.rows(text, *some) if isinstance(source, Store) else source.execute(text, some)
        )
