"""Finds a table's header below any title, and what its columns stand for."""

import csv
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

ALIASES = {
    "source": ("source", "from", "src", "source_id", "node1"),
    "target": ("target", "to", "dst", "target_id", "node2", "dest", "destination"),
    "id": ("id", "node", "node_id"),
    "node": ("node", "node_id", "id"),
    "time": ("time", "date", "timestamp", "datetime"),
    "count": ("count", "cases", "counts"),
    "baseline": ("baseline", "expected"),
}
_PANDAS_INDEX = re.compile(r"Unnamed: \d+(\.\d+)?|__index_level_\d+__")

Columns = Mapping[Any, str]
Layouts = Collection[Collection[str]]


@dataclass(frozen=True)
class Header:
    names: list[str]
    delimiter: str
    line: int
    """The last of its lines."""
    own: Columns
    """The user's names, by role."""

    def column(self, role: str) -> int | None:
        keys = list(map(_key, self.names))
        usual = ALIASES.get(role, (_key(role),))
        if role in ("source", "target"):  # Beside `from` and `to`, a `source` is something else.
            pairs = zip(ALIASES["source"], ALIASES["target"], strict=False)
            usual = (*(pair[role == "target"] for pair in pairs if {*pair} <= {*keys}), *usual)
        own = [_key(self.own[name]) for name in (role, *usual) if name in self.own]
        return next((keys.index(name) for name in (*own, *usual) if name in keys), None)

    def names_outright(self, role: str) -> bool:
        """Under the role's own name or the user's, and not one that is only usual."""
        return _key(self.own.get(role, role)) in map(_key, self.names)


def find_header(
    lines: Sequence[str], delimiters: str, layouts: Layouts, own: Columns
) -> Header | None:
    """The fullest line with the columns of a layout, as one such as `ID,R-17` may come first."""
    fitting = [
        header
        for header in _candidates(lines, delimiters, own)
        if any(all(header.column(role) is not None for role in layout) for layout in layouts)
    ]
    return max(fitting, key=_fullness, default=None)


def _candidates(lines: Sequence[str], delimiters: str, own: Columns) -> Iterator[Header]:
    for start, line in enumerate(lines):
        for delimiter in [d for d in delimiters if d in line] or delimiters[0]:
            text = [line.removeprefix("# "), *lines[start + 1 :]]
            reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
            with suppress(csv.Error):
                names = [" ".join(name.split()) for name in next(reader, [])]
                names = ["" if _PANDAS_INDEX.fullmatch(name) else name for name in names]
                yield Header(names, delimiter, start + reader.line_num, own)


def _fullness(header: Header) -> tuple[int, int]:
    return sum(map(bool, header.names)), len({*map(header.column, ALIASES)} - {None})


def _key(name: str) -> str:
    return name.lower().replace(" ", "_")
