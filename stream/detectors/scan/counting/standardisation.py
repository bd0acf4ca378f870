"""Indirect standardisation of a stream: each stratum's people weigh as much as its rate."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.stream.detectors.scan.counting.entries import COUNT, DENOMINATOR, ENTRY, joined
from graphvigil.stream.detectors.scan.counting.periods import Closed
from graphvigil.stream.detectors.scan.reading import Reading
from graphvigil.stream.detectors.scan.settings import ScanSettings
from graphvigil.stream.graph.live import LiveGraph
from graphvigil.stream.records import Record

_MEMORY = 0.99
"""What is left of a period's say in the rates, a period later."""
_PRIOR = 0.5
"""The cases that a stratum is taken to have had at the common rate."""


class StandardisationRecord(Record):
    """The saved state of indirect standardisation: for each stratum, its observed cases and those
    expected at the overall rate; and each node's latest standardised population."""

    strata: dict[str, tuple[float, float]]
    people: dict[str, float]


class Standardisation:
    """Indirect standardisation: combines populations by stratum, such as age group, from the stream
    or a census, into one risk-weighted denominator for each node.

    A stratum's weight is its cases over what it would have had at each period's common rate, so
    neither the season nor an outbreak in all strata alike moves it.
    """

    def __init__(self, settings: ScanSettings, graph: LiveGraph) -> None:
        assert not isinstance(settings.population, Path), "the table has not been read"
        self._settings, self._graph, self._population = settings, graph, settings.population
        self._strata: dict[str, tuple[float, float]] = {}
        self._people: dict[str, float] = {}

    def forget_departed(self) -> None:
        """Drop the populations of the nodes that have left the graph."""
        known = self._graph.numbers
        self._people = {node: n for node, n in self._people.items() if node in known}

    def weighed(self, closed: Closed, parts: list[str]) -> Closed:
        """Return a closed period with each stratum's denominators multiplied by that stratum's
        relative rate, which is also learnt from the period. `parts` has the names of the strata
        numbered from 1 on."""
        entries, census, names = closed.entries, self._population, ["", *parts]
        if census:
            places = {name: at for at, name in enumerate(census.strata)}
            own = np.array([places.get(census.stratum_of(name), len(places)) for name in names])
            entries, names = entries[entries["field"] != DENOMINATOR], [*census.strata, "|other"]
            entries["part"] = own[entries["part"]]
            entries = joined([entries, self._counted(closed.period)])
        elif self._settings.count or not parts:
            return closed
        weights = self._learn(entries, names)

        def weighed(entries: Array) -> Array:
            entries, people = entries.copy(), entries["field"] == DENOMINATOR
            entries["amount"][people] *= weights[entries["part"][people]]
            return entries

        def late(entries: Array) -> Array:
            return entries[entries["field"] != DENOMINATOR] if census else weighed(entries)

        amended = [
            replace(
                one, before=None if one.before is None else late(one.before), after=late(one.after)
            )
            for one in closed.amended
        ]
        return replace(closed, entries=weighed(entries), amended=amended)

    def with_people(self, parts: dict[str, Reading]) -> dict[str, Reading]:
        """Add each node's population to `parts`, one period's counts by stream or stratum, and
        return the result. It comes from the table of populations, or else from the counts' own
        denominators. It goes in a `population` column under `baseline: population`, and otherwise
        in the denominators."""
        census, result = self._population, {}
        for name, part in parts.items():
            people = part.denominators
            if census:
                start, stratum = self._settings.periods.start, census.stratum_of(name)
                table = census.at((start(part.period) + start(part.period + 1)) / 2)
                known = stratum in census.strata
                own = table[census.strata.index(stratum)] if known else table.sum(axis=0)
                people = {node: n for node, n in zip(census.ids, own.tolist(), strict=True) if n}
            late = [one._replace(denominator=np.nan) for one in part.amendments]
            if self._settings.baseline == "population":
                columns = {"population": people} if people else {}
                result[name] = replace(part, columns=columns, denominators={}, amendments=late)
            else:
                late = late if census else part.amendments
                result[name] = replace(part, denominators=people, amendments=late)
        return result

    def as_population(self, reading: Reading) -> Reading:
        """Under `baseline: population`, return a period's data with its standardised denominators
        moved to the `population` column, where a node without one keeps its last. Otherwise, or
        with no strata or table of populations, return the data unchanged."""
        if self._settings.baseline != "population" or not (self._population or self._strata):
            return reading
        self._people = {**self._people, **reading.denominators}
        columns = {**reading.columns, "population": self._people}
        amendments = [late._replace(denominator=np.nan) for late in reading.amendments]
        return replace(reading, columns=columns, denominators={}, amendments=amendments)

    def record(self) -> StandardisationRecord:
        """Return the learnt weights in their stored form."""
        return StandardisationRecord(dict(self._strata), self._people)

    def restore(self, record: StandardisationRecord) -> None:
        """Load from a checkpoint what indirect standardisation has learnt of the strata's relative
        rates and their populations."""
        self._strata, self._people = record.strata, record.people

    def _counted(self, period: int) -> Array:
        """Return the table's populations at the middle of a period as denominator rows (`ENTRY`),
        one for each stratum of each node in the graph."""
        assert self._population
        start, known = self._settings.periods.start, self._graph.numbers
        people = self._population.at((start(period) + start(period + 1)) / 2)
        numbers = np.array([known.get(node, -1) for node in self._population.ids])
        parts, places = np.nonzero((people > 0) & (numbers >= 0))
        entries = np.zeros(len(parts), ENTRY)
        entries["node"], entries["part"], entries["field"] = numbers[places], parts, DENOMINATOR
        entries["amount"] = people[parts, places]
        return entries

    def _learn(self, entries: Array, names: list[str]) -> Array:
        """Update each stratum's rate relative to the overall rate from one period's counts and
        denominators, `entries`, and return those relative rates in the order of `names`. Only a
        count that is known and has a denominator is used."""
        cells, amounts = (
            entries["node"].astype(np.int64) * len(names) + entries["part"],
            entries["amount"],
        )
        counted, exposed = entries["field"] == COUNT, entries["field"] == DENOMINATOR
        usable = ~np.isin(cells, cells[np.isnan(amounts)]) & np.isin(cells, cells[exposed])
        cases, people = (
            np.bincount(entries["part"][own], np.maximum(amounts[own], 0), len(names))
            for own in (counted & usable, exposed & usable)
        )
        learnt = np.array([self._strata.get(name, (0.0, 0.0)) for name in names])
        if people[0 if self._population else 1 :].any():  # The part 0 is of no stratum.
            learnt = _MEMORY * learnt + np.c_[cases, people * (cases.sum() / people.sum())]
            self._strata = {
                n: (c, e) for n, (c, e) in zip(names, learnt.tolist(), strict=True) if e
            }
        return np.asarray((learnt[:, 0] + _PRIOR) / (learnt[:, 1] + _PRIOR))
