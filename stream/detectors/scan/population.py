"""Populations by node, time and stratum, as a scan's settings hold them."""

import base64
import io
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from graphvigil.runtime.arrays import Array, Times
from graphvigil.scanstats.expected import interpolation


def stratum_key(cell: str) -> str:
    """Normalise one value that defines a stratum, such as an age band or a sex, for comparison:
    `01` becomes `1`, and `Male` becomes `male`."""
    text = " ".join(cell.split()).casefold().removesuffix(".0")
    return text.lstrip("0") or text[:1]


@dataclass(frozen=True, eq=False)
class PopulationTable:
    """A table of population sizes by stratum (such as an age group), time and node, known at some
    `times`."""

    ids: list[str]
    strata: list[str]
    """Each is its cells' keys, joined by `|`."""
    layers: list[int]
    """The positions of those cells among the cells of a count's stratum."""
    times: Times
    people: Array

    def at(self, time: float) -> Array:
        """Return the people by stratum and node, interpolated between the two nearest times."""
        return np.asarray(interpolation(self.times, np.array([time]))[0] @ self.people)

    def stratum_of(self, name: str) -> str:
        """Return this table's name for a count's stratum. The table may lack that stratum."""
        cells = name.split("|")
        return "|".join(stratum_key(cells[at]) for at in self.layers if at < len(cells))

    @cached_property
    def as_written(self) -> dict[str, Any]:
        """The population table as JSON-ready data, so that a saved state includes the populations
        that it ran with."""
        np.save(file := io.BytesIO(), self.people)
        plain = {"ids": self.ids, "strata": self.strata, "layers": self.layers}
        return plain | {
            "times": self.times.tolist(),
            "people": base64.b64encode(file.getvalue()).decode(),
        }

    @classmethod
    def read(cls, written: dict[str, Any]) -> Self:
        """Rebuild a table from its `as_written` form."""
        try:
            people = np.load(io.BytesIO(base64.b64decode(written["people"])))
            names = written["ids"], written["strata"], written["layers"]
            return cls(*names, np.array(written["times"]), people)
        except (KeyError, TypeError, EOFError):
            raise ValueError("give the path of a table of populations") from None
