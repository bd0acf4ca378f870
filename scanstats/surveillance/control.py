"""The tuning parameters of the statistical model behind a live scan."""

from dataclasses import dataclass

FAST, SLOW = range(2)
"""The indices of the two references that counts are judged against: a fast forecast, a slow
level."""
TINY = 1e-30


@dataclass(frozen=True)
class Control:
    """The tuning parameters of a live scan's model. Times are in periods.

    A batch is what is counted at a time: one case, or the bytes of a typical flow.
    """

    credit: float = 25.0
    """The number of periods that a prior is worth: the dispersion of all nodes against a node's
    own, and simulated scores against real ones. The level of all nodes is worth at least one batch
    in so many as a prior for a node's."""

    # Baseline
    warm_up: int = 21
    """The periods during which a new scan expects a wider range of counts."""
    widening: float = 0.1
    """The relative variance that is added to a level halfway through the warm-up."""
    guard: int = 8
    """The guard band: the latest periods, which the slow reference and dispersion have yet to
    learn."""
    revised: int = 64
    """The number of periods back for which a late count is still scanned and learnt."""
    memories: tuple[float, ...] = (5, 20, 250)
    """The memories of a level's moving averages. The last is the slow reference's."""
    loss_weights: tuple[float, float] = (0.5, 3.0)
    """The weights of a node's own forecast errors, and of all nodes' mean, in mixing its
    averages."""
    crowd: int = 10
    """The fewest nodes that count as a crowd: of newcomers in a period, or in a lasting
    incident."""
    cycle_turns: float = 14
    """The number of days, weeks or years that a daily, weekly or yearly cycle remembers."""
    ordinary: float = 3.5
    """The most standard deviations by which all nodes can rise together and be explained away."""
    caution: float = 2.5
    """The factor on the variance of a period's own estimate of a common rise, as an outbreak may be
    part of it."""
    surge: float = 3.0
    """The factor over the reference that is never ordinary. Levels within this factor count as
    alike."""
    outlier: float = 3.5
    """The most standard deviations from its forecast that a count is learnt with."""
    permuted: int = 28
    """The periods over which the permutation model takes its totals."""
    silent_node: float = 8.0
    silent_feed: float = 13.0
    """A node's zero, or a feed's silence, is missing data once its chance is below e to minus
    these."""
    thin: float = 0.2
    """A period with less than this share of its usual nodes and counts is as good as empty."""

    # Dispersion
    spread_memory: float = 100
    """The memory of the dispersion, and of the errors of forecasts."""
    wild: float = 0.2
    """How much longer than the negative binomial's the tail of one count is."""
    persistence: float = 0.25
    """The share of the variance beyond Poisson's that lasts through a window."""

    # Candidates
    sizes: tuple[int, ...] = (1, 4, 16)
    """The size limits of connected sets. The best set under each limit is calibrated apart."""
    seeds: int = 40
    """Sets grow from this many nodes, or from one in that many if those are more."""
    hub_degree: tuple[int, float] = (10, 4)
    """A hub has more neighbours than the first number, and than the second times the median."""
    max_clusters: int = 20
    """The most new clusters that one search of a period reports. Any others are found in the
    next."""

    # Calibration
    history: int = 600
    """The number of replicates, and of real periods, whose best scores are kept for calibration."""
    edge: float = 0.1
    """The share of the highest best scores that counts as the tail of their distribution."""
    plausible: float = 3.0
    """The further a period's surprise lies past this, from the start of the tail, the likelier it
    is an outbreak, and the less it teaches that tail."""
    bursty: bool = False
    """Whether bursts are far wilder than the usual noise. The tail of best scores is then a power
    law. No fitted tail keeps up with it, so the threshold also follows the rate of alarms."""

    # Outbreaks
    quiet: int = 3
    """An incident resolves after at least this many periods in which its nodes do not stand out."""
    telling: float = 8
    """The number of batches that are enough to tell a level, a trend or a node's delays."""
    going_on: float = 2.7
    """The log-likelihood ratio that shows an open incident to go on, or to be over. Chance passes
    it once in 100."""
    drift: float = 4
    """A rise below `surge` times may be an error of the baseline. Where counts are far from
    Poisson's, it needs up to `drift` times more."""
    raised: float = 1.5
    """Counts of up to this many times the expected ones are no news: no backlog, and no reason to
    keep an incident open that no longer stands out."""
    accepted: int = 26
    """The periods for which a node must stay high, or silent, before that can be its new level."""
    steady: tuple[float, float] = (0.85, 1.02)
    """A long rise is a new level if its recent level is within these multiples of its overall
    one."""

    @property
    def settled(self) -> int:
        """The first third of the warm-up, in which a scan cannot tell an outlier from its own
        error."""
        return self.warm_up // 3


FLOWS = Control(
    widening=0,
    memories=(5, 20, 150),
    outlier=15.0,
    credit=15.0,
    wild=0.0,
    plausible=8.0,
    bursty=True,
)
"""The parameters for counts of edge events. Their bursts teach the levels, the dispersion and the
calibration more, and hosts differ more in their dispersion and change sooner."""
