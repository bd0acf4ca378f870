"""Follows the nodes of open incidents, until their counts are back to normal or have settled at a
new level."""

import math
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from graphvigil.runtime.arrays import Array, Counts, NodeNumbers
from graphvigil.scanstats.arrays import Map
from graphvigil.scanstats.surveillance.control import TINY, Control
from graphvigil.scanstats.surveillance.detection.judge import Found, Judge
from graphvigil.scanstats.surveillance.detection.windows import Windows
from graphvigil.scanstats.surveillance.reordering import taken


def from_its_start(control: Control, windows: Windows, found: Found) -> Found:
    """Estimate when a cluster began, and return it with its time window starting there: at the
    period that gives its nodes the highest score. The search goes back `control.guard` periods, or
    twice the window's length if that is more."""
    view, ages = windows.only(found.parts), [windows.period - r.period + 1 for r in windows.rows]
    ages = [age for age in ages[::-1] if age <= max(2 * found.length, control.guard)]
    strengths = [view.strength(found.reference, age, found.nodes) for age in ages]
    return replace(found, length=ages[int(np.round(strengths, 9).argmax())])


class Pace(NamedTuple):
    """An open incident's progress: the periods since its counts last stood out, and its excess of
    cases per period."""

    since: int
    """The periods since it last stood out."""
    excess: float
    """Its counts beyond the expected ones, per period."""

    def telling(self, control: Control, windows: Windows, nodes: int = 1) -> int:
        """Return how many periods an outbreak needs, at its present rate of excess cases, to bring
        `control.telling` extra cases to each of so many `nodes`. The result is at least
        `control.quiet`. A rare disease needs many periods, but gets no more than the longest time
        window."""
        periods = math.ceil(control.telling * nodes / self.excess) if self.excess > TINY else 0
        return max(control.quiet, min(periods, windows.lengths[-1]))


def followed(
    control: Control,
    windows: Windows,
    judge: Judge,
    nodes: NodeNumbers,
    pace: Pace,
    *,
    alone: bool = True,
) -> Found | None:
    """Return the nodes of an open incident that are still high, or None if the incident is quiet.

    Showing that known nodes are still high needs far less evidence than finding a cluster anywhere.
    With `alone`, one high node is enough, but never a lone case. Nodes that have not been high of
    late drop out.
    """
    strongest, reference, length, by_node = 0.0, 0, 1, windows.of_rates
    lengths = sorted({1, min(pace.since, pace.telling(control, windows))})
    for r, n in product(range(windows.references), lengths):
        strength = windows.strength(r, n, nodes)
        if by_node and alone:
            counts, means = windows.adjusted(r, n)
            single = windows.ratios(counts[nodes], means[nodes]).max() - np.log(len(nodes))
            strength = max(strength, single)
        observed, expected = (part[nodes].sum() for part in windows.sums(r, n))
        if observed < control.surge * expected:
            beyond_poisson = 1 - windows.adjusted(r, n)[1][nodes].sum() / expected
            strength /= judge.inflation(r) * (1 + control.drift * beyond_poisson)
        if strength > strongest and not (by_node and observed == 1):
            strongest, reference, length = strength, r, n
    if strongest <= control.going_on + math.log(pace.since):  # Each period is one more look.
        return None
    if by_node:
        (counts, means), (news, levels) = (
            windows.sums(reference, pace.telling(control, windows, len(nodes))),
            windows.adjusted(reference, length),
        )
        lately = windows.ratios(counts[nodes], means[nodes])
        nodes = nodes[lately + windows.ratios(news[nodes], levels[nodes]) > 1e-9]
    p = judge.p_value_of(reference, len(nodes), windows.strength(reference, length, nodes))
    return Found(nodes, reference, length, p)


def is_high(control: Control, windows: Windows, observed: float, expected: float) -> bool:
    """Whether a count is significantly above its expected one by the Poisson law."""
    ratio = windows.ratios(np.array(max(0.0, observed)), np.array(expected))
    return bool(windows.of_rates and observed > expected and ratio > control.going_on)


def is_raised(control: Control, windows: Windows, nodes: NodeNumbers, ratio: float) -> bool:
    """Whether counts at `ratio` times the slow reference are too high for an incident to end: over
    `control.raised` times, and by well over the standard deviation of one node's count."""
    batches = float(windows.adjusted(windows.references - 1, 1)[1][nodes].mean())
    return ratio > max(control.raised, 1 + math.sqrt(control.raised / (batches + TINY)))


def is_over(control: Control, ratio: float, observed: float, expected: float) -> bool:
    """Whether a count shows that a rise to `ratio` times the expected counts has ended: it is far
    likelier at the old level than at a part of that rise, since a cluster's own counts overstate
    it. A rare disease takes many periods to show that."""
    ratio = min(ratio, 1 / TINY)
    rise = max(control.raised, math.sqrt(ratio), ratio / control.surge) - 1
    return rise * expected - observed * math.log1p(rise) > control.going_on


def beside(graph: Map, nodes: NodeNumbers) -> Array:
    """Return the distinct neighbours of some nodes."""
    return np.unique(np.concatenate([graph.beside(node) for node in nodes.tolist()]))


def joining(
    control: Control, windows: Windows, judge: Judge, found: Found, pace: Pace, taken: Array
) -> Array:
    """Return the nodes to which a cluster has spread: high, within two hops, and not yet `taken`.
    A rare disease is given as many periods to show that as it needs at its `pace`."""
    links = windows.layout(found.length).links
    near = beside(links, np.union1d(found.nodes, beside(links, found.nodes)))
    near, slow = near[~taken[near]], pace.telling(control, windows, len(found.nodes))
    length = slow if slow > control.quiet else found.length
    counts, means = windows.adjusted(found.reference, length)
    ratios = windows.ratios(counts[near], means[near])
    counts, means = windows.sums(found.reference, length)
    ratios[counts[near] < control.surge**2 * means[near]] /= judge.inflation(found.reference)
    return np.asarray(near[ratios > control.going_on + np.log(max(1, len(near)) * control.quiet)])


@dataclass
class Stays:
    """Tracks how long each node has been in an incident and at what level, to tell when a rise has
    become its new normal."""

    periods: Array = field(default_factory=lambda: np.empty(0, np.int32))
    sums: Array = field(default_factory=lambda: np.empty((2, 2, 0), np.float32))
    """Each node's counts and exposures in its incident, summed with a short memory and a long
    one."""

    @classmethod
    def of_one(cls) -> Self:
        """Build an empty tracker of time spent in an incident for a single series, such as the
        total of all nodes."""
        return cls(np.zeros(1, np.int32), np.zeros((2, 2, 1), np.float32))

    def reindex(self, sources: Array) -> None:
        self.periods, self.sums = taken(self.periods, sources), taken(self.sums, sources)

    def settled(
        self, control: Control, counts: Counts, exposures: Array, watched: Array, high: Array
    ) -> tuple[Array, Array]:
        """Add a period's counts, and find the nodes whose rise has become their new normal: long in
        an open incident (`watched`), steady, and still `high`. Returns those nodes, and their new
        rates of count to exposure."""
        self.periods = (self.periods + 1) * watched
        self.sums *= watched
        if not watched.any():
            return self.periods[:0], np.empty(0)
        self.sums *= 1 - 1 / np.array([[control.guard], [control.accepted]], np.float32)
        self.sums[0] += np.maximum(counts, 0) * watched
        self.sums[1] += exposures * watched
        nodes = np.flatnonzero(self.periods > control.accepted - control.guard)
        recent, whole = self.sums[0][:, nodes] / (self.sums[1][:, nodes] + TINY)
        few = self.sums[0][0, nodes] < control.telling  # So few recent counts show no trend.
        recent = np.where(few, whole, recent)
        trends = recent / (whole + TINY)
        if len(nodes) >= control.crowd:  # Any that were left behind would stand out once it ended.
            shared = np.median(trends)
            trends[abs(trends - shared) < 1 - control.steady[0]] = shared
        # Noise makes even a climb look level now and then, so it must for a whole guard band.
        self.periods[nodes[trends > control.steady[1]]] = control.accepted - control.guard
        done = (self.periods[nodes] >= control.accepted) & (trends >= control.steady[0])
        done &= high[nodes]
        steep = trends * control.steady[0] > 1  # The stay counts from the end of such a climb.
        anew = nodes[done | steep]
        self.periods[anew], self.sums[..., anew] = 0, 0
        return nodes[done], recent[done]
