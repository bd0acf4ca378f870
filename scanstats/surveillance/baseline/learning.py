"""Updates the baseline with a period's counts, leaving out those that incidents account for."""

import math
from functools import reduce

import numpy as np

from graphvigil.runtime.arrays import Array, Counts, Mask, Means
from graphvigil.runtime.kernels import kernel
from graphvigil.scanstats.surveillance.baseline.cycles import teach
from graphvigil.scanstats.surveillance.baseline.expecting import fit_total, silent
from graphvigil.scanstats.surveillance.baseline.model import Baseline, Design, Pass
from graphvigil.scanstats.surveillance.baseline.rows import Past, Row
from graphvigil.scanstats.surveillance.control import FAST, SLOW, Control
from graphvigil.scanstats.surveillance.counts import ceiling


def learn(design: Design, baseline: Baseline, watched: Array) -> None:
    """Update the baseline at the end of a period, and learn for good the period that now leaves the
    guard band: the latest periods, which the long-run levels leave out.

    `watched` marks the nodes in incidents. A young scan has a narrower band.
    """
    control, rows = design.control, baseline.rows
    for row in rows[-baseline.guarded :]:
        if row.pace and row.reported.any():
            fit_total(control, baseline, row)
    if not rows[-1].missing:
        _learn_newest(design, baseline, rows[-1], watched)
        baseline.periods += 1
    baseline.ages += baseline.ages < control.revised
    while baseline.guarded > min(control.guard, baseline.periods // 3):
        row, *after = rows[-baseline.guarded :][: control.quiet + 1]
        if row.pace:
            _learn_levels(control, baseline, row)
        if row.pace and (row.number >= 2 or len(row.stated)):
            _learn_errors(control, baseline, row, after)
        baseline.guarded -= 1
    permuted = control.permuted * (design.source == "permutation")
    while len(rows) > max(design.window, control.guard, permuted - 1):
        old = rows.pop(0)
        common = float(old.common[FAST])
        baseline.past[old.period] = Past(common, old.missing, np.flatnonzero(old.reported))
    oldest = rows[-1].period - control.revised
    baseline.past = {period: past for period, past in baseline.past.items() if period >= oldest}
    baseline.now = Pass()


def _learn_newest(design: Design, baseline: Baseline, row: Row, watched: Array) -> None:
    """Learn recurring peaks, forecast errors and reporting delays from the newest period. Unlike
    the long-run levels, these cannot wait until it is a few periods old."""
    control, lags, common = design.control, design.rhythm.lags, baseline.common
    means, counts, now = baseline.due(FAST, row), row.counts, baseline.now
    noise = baseline.dispersion(control, FAST, means)
    high = (counts > row.lesson * 1.001) | (row.reported & (counts > means))
    if len(row.stated) and design.source == "learnt":  # A precedent stays one.
        high |= ~np.isnan(row.stated) & (baseline.peaks.highest(row.period, lags)[1] >= 0)
    baseline.peaks.end_outbreaks(row.period, high | watched, lags)
    baseline.peaks.note(row.period, high, watched, counts, lags)
    stopped = silent(counts, means, noise, control.silent_node)
    baseline.dips.note(row.period, stopped, stopped, counts, lags)
    lesson = row.for_nodes(baseline.now.share(row))
    if row.number >= 2 and row.pace:
        baseline.levels.judge(control, now.guesses[0], lesson, means, noise)
        total = np.array([row.total[1] * row.outlook.forecast]), np.array([common.noise])
        common.levels.judge(control, now.guesses[1], row.for_common(), *total)
    baseline.lateness.learn(control, lesson.counts, now.late)


def _learn_levels(control: Control, baseline: Baseline, row: Row) -> None:
    lesson, taught, common = row.for_nodes(baseline.now.share(row)), row.taught, baseline.common
    baseline.levels.learn(lesson)
    noise = baseline.spreads[SLOW].of(control, row.means(SLOW))
    baseline.levels.restart(control, noise)
    common.learn_level(row.outlook, row.for_common())
    count, mass = np.array(row.total)[:, None]
    total, none, hours = (count, mass), (count * 0, mass * 0), len(common.cycles) > 2
    # An ordinary morning looks like a rise of all nodes until the hours have been learnt.
    usual, claimed = (none, total) if row.claimed and not hours else (total, none)
    teach(common.cycles, control, row.calendar, usual, claimed, np.array([common.noise]))
    if len(row.denominators):
        volumes = np.where(np.isnan(baseline.volumes), row.denominators, baseline.volumes)
        volumes += taught * (row.denominators - volumes) / control.memories[1]
        baseline.volumes = np.where(np.isnan(baseline.denominators), np.nan, volumes)
    if baseline.cycles:
        plain = row.turned_out * (row.denominators.astype(float) if len(row.denominators) else 1.0)
        capped = np.clip(row.counts, 0, control.surge * row.means(SLOW))
        claimed = capped * row.reported, plain * (row.reported & ~row.unknown)
        teach(
            baseline.cycles, control, row.calendar, (lesson.counts, taught * plain), claimed, noise
        )
    if row.number >= control.settled:
        common.learn_bias(control, lesson.counts.sum(), row.levels[SLOW] @ lesson.exposures)
    age = baseline.ages - baseline.guarded
    young = (age > 0) & (age <= control.quiet)
    baseline.arrivals *= 1 - 1 / control.spread_memory
    baseline.arrivals += lesson.counts[young].sum(), lesson.exposures[young].sum()


def _learn_errors(control: Control, baseline: Baseline, row: Row, after: list[Row]) -> None:
    """Update the estimate of overdispersion from one period's counts, `row`, leaving out the nodes
    whose counts are extreme just before it or in the periods `after` it.

    Those may be in an outbreak, whether or not it raised an alert, or at the end of one. A burst of
    a single period is kept, as it shows how much counts can vary. Since the period's own counts do
    not decide what is left out, the estimate is not biased.
    """
    if not row.claimed:
        total = row.total[1] * row.outlook.forecast
        baseline.common.learn_errors(control, row.outlook, row.ratio, total)

    def far(rows: list[Row]) -> Array:
        means = reduce(np.add, (later.means(SLOW, row.levels[SLOW]) for later in rows))
        noise = baseline.spreads[FAST].of(control, means / len(rows))
        counts = reduce(np.add, (later.counts for later in rows))
        return rows[0].reported | _far(counts, means, noise, control.outlier, control.surge)

    taught = ~(row.unknown | np.isnan(row.lesson) | baseline.running)
    if after:
        taught &= ~far(after)
    # At first nothing caps an incident's counts, and a rise of all nodes was no error of theirs.
    if row.number < control.settled or (after and after[-1].wide):
        taught &= ~row.reported
    baseline.running = far([row])
    counts = np.nan_to_num(row.lesson) if row.number < control.settled else row.counts
    counts = np.maximum(counts, 0.0, dtype=float)
    for reference, spread in enumerate(baseline.spreads):
        spread.learn(control, counts, baseline.due(reference, row) * taught, row.pace)


@kernel
def _far(counts: Counts, means: Means, noise: Array, deviations: float, fall: float) -> Mask:
    """Mark the counts that lie so many standard deviations from their means. One below its mean
    must also have fallen by the factor `fall`."""
    far = np.empty(len(counts), np.bool_)
    for i in range(len(counts)):
        count, mean = max(counts[i], 0.0), means[i]
        low = 2 * (math.sqrt(mean) - math.sqrt(count)) > deviations * math.sqrt(noise[i])
        far[i] = (low and fall * count < mean) or count > ceiling(mean, noise[i], deviations)
    return far
