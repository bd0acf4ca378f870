"""Finds which column has each role, such as `source` or `time`, by the names in a header."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from unicodedata import normalize

NODES, EDGES, COUNTS = ("id",), ("source", "target"), ("node", "count")
"""The roles that a table of nodes, of edges and of counts must each have."""
ANY = ()
"""The layout that any header of several columns fits."""
ENDS = (
    *(("source", "target"), ("from", "to"), ("src", "dst"), ("source_id", "target_id")),
    *(("node1", "node2"), ("fromnodeid", "tonodeid"), ("id.orig_h", "id.resp_h")),
    *(("src_ip", "dest_ip"), ("src_ip", "dst_ip"), ("source.ip", "destination.ip")),
    ("id_orig_h", "id_resp_h"),
)
"""The usual names of an edge's two ends."""
_ONSET = ("onset", "onset_date", "date_onset", "date_of_onset")
ALIASES = {
    "source": tuple(source for source, _ in ENDS),
    "target": (*(target for _, target in ENDS), "dest", "destination"),
    "id": ("id", "node", "node_id"),
    "node": ("node", "node_id", "id"),
    "time": ("time", "date", "timestamp", "datetime", "ts", "@timestamp", *_ONSET),
    "reported": ("reported", "report_date", "date_reported", "reporting_date", "date_of_report"),
    "year": ("year", "iso_year", "epi_year", "epiyear", "mmwr_year"),
    "week": ("week", "iso_week", "epi_week", "epiweek", "mmwr_week"),
    "count": ("count", "cases", "counts"),
    "baseline": ("baseline", "expected"),
}
_PANDAS_INDEX = re.compile(r"Unnamed: \d+(\.\d+)?|__index_level_\d+__")

ChosenNames = Mapping[Any, str]
Layouts = Collection[Collection[str]]


@dataclass(frozen=True)
class Header:
    """The names of a table's columns, some perhaps empty, and the roles that they stand for."""

    names: list[str]
    own: ChosenNames
    """The column that the user named for each role, as with `--column`."""

    @cached_property
    def _places(self) -> dict[str, int]:
        return {key_of(name): at for at, name in reversed(list(enumerate(self.names)))}

    def place(self, role: str) -> int | None:
        """Return the index of the column that serves as a `role`, such as `source` or `time`, by
        the user's choice or a usual name. Return None if there is none."""
        places, usual = self._places, ALIASES.get(role, (role,))
        if role in EDGES:  # Beside `from` and `to`, a `source` is something else.
            usual = (*(p[role == "target"] for p in ENDS if {*p} <= places.keys()), *usual)
        own = [key_of(self.own[name]) for name in (role, *usual) if name in self.own]
        return next((places[name] for name in (*own, *usual) if name in places), None)

    def named(self, name: str) -> int | None:
        """Return the index of the column with this name, in upper or lower case, or None."""
        return self.names.index(name) if name in self.names else self._places.get(key_of(name))

    def names_outright(self, role: str) -> bool:
        """Whether a column is named exactly as the `role`, such as `id`, or as the user chose for
        it, and not merely by a recognised synonym."""
        return any(key_of(name) in self._places for name in (role, self.own.get(role, role)))

    def is_chosen(self, role: str) -> bool:
        """Whether the user said, as with `--column`, which column serves as a `role` such as
        `time`, and the header has that column."""
        return role in self.own and key_of(self.own[role]) in self._places

    def fits(self, layouts: Layouts) -> bool:
        """Whether the header has a column for every role in at least one of `layouts`, each a set
        of roles such as (`source`, `target`)."""
        layouts = [layout for layout in layouts if layout or len(self.names) > 1]
        return any(all(self.place(role) is not None for role in layout) for layout in layouts)


def tidy_name(name: object) -> str:
    """Normalise a column's name to one line. A name that pandas made up becomes empty."""
    text = " ".join(normalize("NFC", str(name)).split())
    return "" if _PANDAS_INDEX.fullmatch(text) else text


def key_of(name: str) -> str:
    """Return a column's name as names are compared: in lower case, with `_` for spaces."""
    return name.lower().replace(" ", "_")
