"""Expected counts that are fitted to the cases themselves, and how to redraw those cases.

A replicate keeps all that the fit used, so the test is exact, however few the cases of a stratum.
"""

from collections.abc import Callable

import numpy as np

from graphvigil.runtime.arrays import Array, Counts, NodeNumbers, Times
from graphvigil.runtime.kernels import tight
from graphvigil.scanstats.errors import ScanError

_FEW = 5000
"""So many cases are dealt one by one in the time that NumPy's calls for a bulk of them take."""


class _Dealer:
    """Deals cases out to cells at random. A row of `chances` that gets any must sum to 1."""

    def __init__(self, chances: Array) -> None:
        self._chances, self._below = chances, np.ascontiguousarray(chances.cumsum(axis=1))
        self._below /= np.maximum(self._below[:, -1:], 1e-300)
        steps = np.arange(chances.shape[1]) / chances.shape[1]
        hints = [row.searchsorted(steps, "right") for row in self._below]
        self._hints = np.array(hints, np.uint32).reshape(chances.shape)

    def deal(self, cases: Counts, random: np.random.Generator) -> Counts:
        """Deal whole `cases`, by row of chances and group. Returns the counts by cell and group.

        A few go one by one. Many first go as Poisson counts with a slightly lower total, which
        costs as much as there are cells, and given that total is the same multinomial law.
        """
        counts = np.zeros((self._chances.shape[1], cases.shape[1]))
        if (total := cases.sum()) > _FEW:
            cases = cases.copy()
            for left, chances in zip(cases, self._chances, strict=True):
                cells = np.flatnonzero(chances)
                while left.sum() > _FEW + 4 * (len(cells) + 4) * len(left):
                    means = np.maximum(0, left - 3 * np.sqrt(left))
                    bulk = random.poisson(np.outer(chances[cells], means))
                    bulk *= bulk.sum(axis=0) <= left
                    counts[cells] += bulk
                    left -= bulk.sum(axis=0)
            total = cases.sum()
        _deal_singly(self._below, self._hints, cases, random.random(int(total)), counts)
        return counts


@tight
def _deal_singly(below: Array, hints: Array, cases: Counts, luck: Array, counts: Counts) -> None:
    """Add each of `cases`, by row and group, to the `counts` of the first cell whose cumulative
    chance in that row of `below` passes the case's random number in `luck`.

    Of n cells, `hints` has that cell for each multiple of 1 / n (Chen and Asau, 1974).
    """
    done = 0
    for row in range(len(cases)):
        for group in range(cases.shape[1]):
            for drawn in luck[done : done + int(cases[row, group])]:
                at = np.uint64(hints[row, np.uint32(drawn * below.shape[1])])
                at += np.uint64(below[row, at] <= drawn)  # a first step that needs no branch
                while below[row, at] <= drawn:
                    at += np.uint64(1)
                counts[at, group] += 1
            done += int(cases[row, group])


class Standardised:
    """Indirect standardisation: each stratum's cases are shared out by its person-time.

    `people` goes by stratum, census and node. A period's person-time is the sum of the censuses,
    each times its entry in `weights`, by period and census. Without those, each is one period.
    """

    def __init__(self, cases: Array, people: Array, weights: Array | None = None) -> None:
        exposure = people if weights is None else people * weights.sum(axis=0)[:, None]
        totals = exposure.sum(axis=(1, 2))
        counted = (cases > 0) & (totals > 0)
        self._cases, self._shape = cases[counted], people.shape[1:]
        shape = len(self._cases), people[0].size
        self._shares = exposure[counted].reshape(shape) / totals[counted, None]
        self._spans = None
        if weights is not None:
            self._spans = weights / np.maximum(weights.sum(axis=0), 1e-300)
        self._whole, self._to_censuses = np.rint(self._cases, dtype=float), _Dealer(self._shares)
        self._to_periods = None if self._spans is None else _Dealer(self._spans.T)

    @property
    def baselines(self) -> Array:
        """The expected count of each period and node."""
        by_census = (self._cases @ self._shares).reshape(self._shape)
        return np.asarray(by_census if self._spans is None else self._spans @ by_census)

    def draw(self, random: np.random.Generator) -> Array:
        """Simulate counts by period and node with no cluster, keeping each stratum's total."""
        by_census = self._to_censuses.deal(self._whole[:, None], random).reshape(self._shape)
        return self._to_periods.deal(by_census, random) if self._to_periods else by_census


def interpolation(censuses: Array, times: Times) -> Array:
    """Return the weights, by time and census, that interpolate a population linearly. Before the
    first census and after the last, the population stays as it is."""
    return np.column_stack([np.interp(times, censuses, unit) for unit in np.eye(len(censuses))])


class Permuted:
    """The space-time permutation model (Kulldorff and others, 2005), which needs no population.

    Within a stratum, a node expects its share of all cases in every period. The arguments go by
    row of counts, and `shape` is the number of periods and of nodes.
    """

    def __init__(
        self,
        strata: Array,
        periods: Array,
        nodes: NodeNumbers,
        counts: Counts,
        shape: tuple[int, int],
    ) -> None:
        if (counts % 1 != 0).any():
            raise ScanError("the permutation model shuffles cases, so counts must be whole numbers")
        self._shape, self._margins = shape, list[tuple[Array, Array]]()
        order = np.flatnonzero(counts > 0)
        order = order[np.argsort(strata[order], kind="stable")]
        for rows in (
            np.split(order, np.flatnonzero(np.diff(strata[order])) + 1) if len(order) else ()
        ):
            by_period = np.bincount(periods[rows], counts[rows], shape[0]).astype(np.int64)
            by_node = np.bincount(nodes[rows], counts[rows], shape[1]).astype(np.int64)
            self._margins.append((by_period, by_node))

    @property
    def baselines(self) -> Array:
        """The expected count of each period and node."""
        expected = np.zeros(self._shape)
        for by_period, by_node in self._margins:
            expected += np.outer(by_period / by_period.sum(), by_node)
        return expected

    def draw(self, random: np.random.Generator) -> Array:
        """Simulate counts by period and node, by shuffling the cases' periods within each
        stratum."""
        counts, cells = np.zeros(self._shape), [np.empty(0, np.int64)]
        for by_period, by_node in self._margins:
            if by_node.sum() > 4 * counts.size:  # the same law, at a cost by cell and not by case
                from scipy.stats import random_table  # slow to load

                counts += random_table.rvs(
                    by_period, by_node, method="patefield", random_state=random
                )
                continue
            periods, nodes = (np.repeat(np.arange(len(m)), m) for m in (by_period, by_node))
            cells.append(random.permutation(periods) * self._shape[1] + nodes)
        shuffled = np.bincount(np.concatenate(cells), minlength=counts.size)
        return np.asarray(counts + shuffled.reshape(self._shape))


class Labelled:
    """The Bernoulli model (Kulldorff, 1997), for cases among cases and controls.

    Within a stratum, each person is as likely as any other to be a case. The arguments go by row:
    its stratum, its flat index in an array of `shape`, its cases, and its people of both kinds.
    """

    def __init__(
        self, strata: Array, cells: Array, cases: Array, people: Array, shape: tuple[int, ...]
    ) -> None:
        if people.sum() >= 1e9:
            raise ScanError("a billion controls cannot be shuffled; give them as a `population`")
        self._shape, self._strata = shape, list[tuple[Array, Array, int]]()
        for stratum in np.unique(strata[people > 0]):
            rows = np.flatnonzero(strata == stratum)
            own, places = np.unique(cells[rows], return_inverse=True)
            sizes = np.bincount(places, people[rows]).astype(np.int64)
            self._strata.append((own, sizes, int(cases[rows].sum())))

    @property
    def trials(self) -> Array:
        """The Bernoulli model's number of trials, cases plus controls, at each node, or each period
        and node."""
        return self._summed(lambda people, _: people)

    @property
    def baselines(self) -> Array:
        """The expected cases of each cell."""
        return self._summed(lambda people, cases: people * cases / people.sum())

    def draw(self, random: np.random.Generator) -> Array:
        """Simulate case counts by period and node under the null hypothesis, by shuffling who is a
        case and who is a control within each stratum."""
        return self._summed(random.multivariate_hypergeometric)

    def _summed(self, of_stratum: Callable[[Array, int], Array]) -> Array:
        sums = np.zeros(self._shape)
        for cells, people, cases in self._strata:
            sums.ravel()[cells] += of_stratum(people, cases)
        return sums
