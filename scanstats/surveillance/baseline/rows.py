"""A period as the model is given it, and as it keeps it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from graphvigil.kernels import Array
from graphvigil.scanstats.arrays import taken
from graphvigil.scanstats.surveillance.baseline.common import Outlook
from graphvigil.scanstats.surveillance.baseline.cycles import Calendar
from graphvigil.scanstats.surveillance.baseline.levels import Lesson
from graphvigil.scanstats.surveillance.control import TINY, Control
from graphvigil.scanstats.surveillance.counts import Ratio


class Observed(NamedTuple):
    """A period that has just closed. Arrays go by node, with NaN for what is not given."""

    calendar: Calendar
    counts: Array
    heard: int
    """The nodes that reported, if only a zero."""
    vouched: bool
    """Whether the feed is known to have been running."""
    baselines: Array
    denominators: Array
    population: Array


class Late(NamedTuple):
    """What late events have made of some nodes in a closed period."""

    calendar: Calendar
    nodes: Array
    before: Array
    """NaN where it is not known, and `after` is then what was added."""
    after: Array
    baselines: Array
    denominators: Array


@dataclass
class Row:
    """One period. A learnt mean is the node's level, times its base, times the common level."""

    calendar: Calendar
    outlook: Outlook
    counts: Array
    denominators: Array
    """Empty if the stream has none."""
    base: Array
    """The denominator, times the node's own cycles."""
    levels: Array
    """By reference and node."""
    stated: Array
    """Means that take the place of learnt ones, NaN elsewhere; empty if there is none."""
    reported: Array
    """Where an incident accounts for the count, which then neither teaches nor alerts again."""
    unknown: Array
    """Where the count is missing. It is then 0, and so is what is expected of it."""
    lesson: Array
    """The counts as they may be learnt, NaN where they may not."""
    common: Array = field(default_factory=lambda: np.ones(2))
    """By reference."""
    factor: float = 1.0
    """On all its means: for a backlog, or a statistic that ignores a rise that is everywhere."""
    ratio: Ratio = Ratio(1.0, np.inf, 1.0)  # noqa: RUF009
    total: tuple[float, float] = (0.0, 0.0)
    """The sum that teaches the common level, and what the slow levels make of those nodes."""
    turned_out: float = 1.0
    """The common level in hindsight, which the nodes' levels are learnt against."""
    everywhere: bool = False
    """Whether the common level was more than ordinary."""
    missing: bool = False
    backlog: int = 0
    """The missing periods just before it, whose counts it may hold."""
    number: int = 0
    """How many periods had been learnt before it."""

    @property
    def period(self) -> int:
        """Its number on the calendar."""
        return self.calendar.period

    def reindex(self, sources: Array) -> None:
        self.counts, self.base = taken(self.counts, sources), taken(self.base, sources)
        self.levels, self.reported = taken(self.levels, sources), taken(self.reported, sources)
        self.lesson = taken(self.lesson, sources, np.nan)
        self.unknown = taken(self.unknown, sources, self.missing)
        if len(self.stated):
            self.stated = taken(self.stated, sources, np.nan)
        if len(self.denominators):
            self.denominators = taken(self.denominators, sources, 1)

    def means(self, reference: int, levels: Array | None = None, floor: float = 0) -> Array:
        """By node, once all its counts have come; from other `levels` than its own, if given.

        None is below `floor` times the node's mean over the cycles.
        """
        levels = self.levels[reference] if levels is None else levels
        means = self.common[reference] * self.base.astype(float) * levels
        if floor:
            least = floor * self.outlook.usual / self.outlook.seasonal * levels
            means = np.maximum(
                means, least * self.denominators if len(self.denominators) else least
            )
        if len(self.stated):
            means = np.where(np.isnan(self.stated), means, self.stated)
        return np.asarray(means * self.factor * ~self.unknown)

    def state(self, means: Array) -> None:
        """Take those of `means` that are not NaN in place of the learnt ones."""
        if not np.isnan(means).all():
            self.stated = (
                np.where(np.isnan(means), self.stated, means) if len(self.stated) else means
            )

    def is_scanned(self, control: Control) -> bool:
        """Whether its means are good enough for that."""
        return self.number >= control.settled or bool(len(self.stated))

    @property
    def taught(self) -> Array:
        """The nodes that may learn from it."""
        return np.asarray(~(self.reported | self.unknown | np.isnan(self.lesson)))

    @property
    def claimed(self) -> bool:
        """Whether an incident accounts for the common level itself."""
        return self.everywhere and bool(3 * self.counts[self.reported].sum() > self.counts.sum())

    @property
    def pace(self) -> float:
        """The share of a whole period that it is worth to a level."""
        busy = self.turned_out * self.outlook.seasonal / self.outlook.usual
        return min(1.0, 2 * busy + 1e-6) * (self.total[1] > 0)

    def for_nodes(self, arrived: Array | float) -> Lesson:
        """What it teaches the nodes' levels, if that share of its counts has come."""
        taught = self.taught
        exposures = self.base * (taught * (self.turned_out * arrived))
        return Lesson(np.where(taught, self.lesson, 0.0).astype(float), exposures, self.pace)

    def for_common(self) -> Lesson:
        """What it teaches the common level."""
        count, mass = (0.0, 0.0) if self.claimed else self.total
        return Lesson(
            np.array([count]),
            np.array([mass * self.outlook.seasonal + TINY]),
            min(1.0, 2 * self.outlook.seasonal) * (mass > 0),
        )


@dataclass
class Past:
    """What is kept of a row that is too old for any window, in case late counts come for it."""

    common: float
    missing: bool
    reported: Array
    """As a list of nodes."""
