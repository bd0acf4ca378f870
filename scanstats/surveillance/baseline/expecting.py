"""Gives a period its expected counts, and decides how much of its counts the baseline may learn."""

import math

import numpy as np

from graphvigil.runtime.arrays import Array, Counts, Mask, Means
from graphvigil.runtime.kernels import kernel
from graphvigil.scanstats.errors import ScanError
from graphvigil.scanstats.surveillance.baseline.model import NONE, Baseline, Design, Pass
from graphvigil.scanstats.surveillance.baseline.rows import Observed, Row
from graphvigil.scanstats.surveillance.baseline.silence import is_thin
from graphvigil.scanstats.surveillance.control import FAST, SLOW, TINY, Control
from graphvigil.scanstats.surveillance.counts import ceiling, common_ratio, has_fallen, size_of


def expect(design: Design, baseline: Baseline, seen: Observed) -> Row:
    """Compute the expected counts of a period that has just closed, add it to the baseline's recent
    periods, and return its record. No later period affects them.

    Raises `ScanError` if the period can have no expected counts.
    """
    control, lags, learnt = design.control, design.rhythm.lags, design.source == "learnt"
    people = np.nan_to_num(seen.population) if design.source == "population" else NONE
    if design.source == "population" and not (people.min() >= 0 and 0 < people.max() < 1e200):
        raise ScanError("`baseline: population` needs a `population` of 0 or more on the nodes")
    now = baseline.now = Pass(seen.calendar.period, baseline.lateness.arrived(control))
    _take_denominators(control, baseline, seen.denominators)
    row, given = _forecast(control, baseline, seen), ~np.isnan(seen.baselines)
    row.wide = seen.wide
    _judge_silence(design, baseline, row, seen)
    row.unknown |= (seen.denominators == 0) & (row.counts == 0)
    if not learnt:
        row.levels = np.array([_shares(design, baseline, row, people)] * 2)
    elif baseline.periods < control.settled and given.any():
        row.unknown |= ~given  # Nothing is known of such a node yet.
    now.doubt[given | (not learnt)], row.counts[row.unknown] = 0, 0
    row.state(seen.baselines)
    fit(design, baseline, row)
    if learnt and baseline.peaks.cells:
        precedent = np.minimum(baseline.peaks.highest(row.period, lags)[1], row.counts)
        if (recurs := (precedent > row.means(FAST)) & ~given).any():
            row.state(np.where(recurs, precedent, np.nan))
            fit(design, baseline, row)
    baseline.rows.append(row)
    baseline.guarded += 1
    return row


def fit(design: Design, baseline: Baseline, row: Row) -> None:
    """Adjust a period's expected counts by estimating, from its observed counts, the level that all
    nodes share. Then store in `row`, the period's data, the counts that the baseline may learn
    from."""
    if row.missing:
        return
    control, counts = design.control, np.maximum(row.counts, 0)
    base, row.factor = row.base.astype(float) * baseline.now.share(row) * ~row.unknown, 1.0
    if design.source != "learnt":
        row.common[:] = counts.sum() / (base @ row.levels[FAST] + TINY)
    elif design.adjusted and row.number:
        _fit_common(design, baseline, row, counts, base * baseline.now.proven)
    if design.relative or row.backlog:
        means = baseline.due(FAST, row)
        factor = common_ratio(counts, means, baseline.dispersion(control, FAST, means)).value
        factor = factor or counts.sum() / (means.sum() + TINY) or 1.0
        row.factor = factor if design.relative else min(max(factor, 1), row.backlog + 1)
    if not (row.backlog and row.factor * row.common[FAST] > control.raised * row.outlook.forecast):
        row.lesson = lesson_of(design, baseline, row)
        fit_total(control, baseline, row)


def lesson_of(design: Design, baseline: Baseline, row: Row) -> Array:
    """Return one period's counts by node, cleaned for training the model of expected counts.

    An outlying high count is capped (after Farrington and others, 1996), and the zero of a node
    that seems to have stopped reporting becomes NaN.
    """
    control, counts, means = design.control, np.maximum(row.counts, 0), baseline.due(FAST, row)
    noise = baseline.dispersion(control, FAST, means)
    most = ceilings(means, noise, control.outlier)
    if row.number < control.settled:  # Forecasts are poor yet, so only a lone spike is doubted.
        lone = row.number > 1 and 4 * (counts > most).sum() < np.count_nonzero(counts)
        return np.asarray(np.minimum(counts, control.surge * most) if lone else counts, np.float32)
    if (stopped := silent(row.counts, means, noise, control.silent_node)).any():
        stopped &= baseline.dips.highest(row.period, design.rhythm.lags)[0] < 0
        stopped &= row.period - baseline.dips.since < control.accepted
    return np.where(stopped, np.nan, np.minimum(counts, most)).astype(np.float32)


@kernel
def ceilings(means: Means, noise: Array, deviations: float) -> Array:
    """Return the counts that lie so many standard deviations above the `means`."""
    most = np.empty(len(means))
    for i in range(len(means)):
        most[i] = ceiling(means[i], noise[i], deviations)
    return most


@kernel
def silent(counts: Counts, means: Means, noise: Array, surprise: float) -> Mask:
    """Mark the nodes whose count of zero has a chance below e to minus `surprise`, so that they
    have probably stopped reporting."""
    stopped = np.zeros(len(counts), np.bool_)
    for i in range(len(counts)):
        if counts[i] == 0 and means[i] > surprise:
            stopped[i] = size_of(means[i], noise[i]) * math.log(max(noise[i], 1 + 1e-6)) > surprise
    return stopped


def _forecast(control: Control, baseline: Baseline, seen: Observed) -> Row:
    levels, guarded = baseline.levels, baseline.rows[len(baseline.rows) - baseline.guarded :]
    totals = (row.for_common() for row in guarded)
    outlook, common = baseline.common.expect(control, seen.calendar, totals)
    batch = baseline.spreads[FAST].batch
    prior, credit = levels.prior(control, batch, ~np.isnan(baseline.denominators))
    prior = prior if baseline.periods else np.ones(len(prior))
    lessons = [row.for_nodes(baseline.now.share(row)) for row in guarded]
    guesses = levels.guesses(lessons, prior, credit)
    baseline.now.guesses, baseline.now.proven = (guesses, common), baseline.ages >= control.revised
    if not baseline.now.proven.all():
        baseline.now.proven |= sum(lesson.counts for lesson in lessons) > 0
    baseline.now.doubt = baseline.doubt(control, credit, baseline.periods)
    both = np.array([levels.mixed(control, guesses), levels.slow(prior, credit)])
    row = baseline.row(control, seen.calendar, outlook, seen.counts, both)
    _expect_newcomers(control, baseline, row)
    return row


def _expect_newcomers(control: Control, baseline: Baseline, row: Row) -> None:
    """Raise the expected counts of the nodes first seen in this period (`row`), if many new nodes
    appear in every period.

    A node is first seen because it has a count. So each is expected to have the typical first count
    of recent new nodes, unless far more appear than usual.
    """
    recent = baseline.rows[::-1][: int(control.memories[0])]
    if not recent or not (new := baseline.ages == 0).any():
        return
    cohorts = [earlier.counts[baseline.ages == age] for age, earlier in enumerate(recent, 1)]
    if (usual := np.median(list(map(len, cohorts)))) < control.crowd:
        return
    growth = max(1.0, row.outlook.forecast / (recent[0].outlook.forecast + TINY))
    share = min(1.0, control.surge * usual * growth / new.sum())
    typical = np.median(np.concatenate(cohorts)) * share
    levels = typical / (np.outer(recent[0].common * growth, row.base[new]) + TINY)
    row.levels[:, new] = np.maximum(row.levels[:, new], levels)


def _take_denominators(control: Control, baseline: Baseline, given: Array) -> None:
    """Record a period's denominators. A node that gives none keeps its last.

    A node's first denominator turns the level that it has learnt into a rate.

    If it has never counted, where the others' rate makes a zero unlikely, it was not reporting.
    """
    if not (given > 0).any():
        return
    given, rates = np.where(given > 0, given, np.nan), ~np.isnan(baseline.denominators)
    if (first := ~rates & ~np.isnan(given)).any():
        counts, exposures = baseline.levels.sums[:, -1]
        joined = first & (counts + sum(row.counts for row in baseline.rows) == 0)
        joined &= given * counts[rates].sum() > control.silent_node * exposures[rates].sum()
        baseline.levels.sums[1][:, first] *= (given * ~joined)[first]
        for cycle in baseline.cycles:
            cycle.level[1, first] *= (given * ~joined)[first]
        for row in baseline.rows:
            row.unknown |= joined
            row.base[first] *= given[first]
            row.levels[:, first] /= given[first]
            if not len(row.denominators):
                row.denominators = np.ones(len(given), np.float32)
            row.denominators[first] = given[first]
    baseline.denominators = np.where(np.isnan(given), baseline.denominators, given)


def _judge_silence(design: Design, baseline: Baseline, row: Row, seen: Observed) -> None:
    control, lags = design.control, design.rhythm.lags
    if baseline.rows and baseline.rows[-1].missing:
        row.backlog = baseline.rows[-1].backlog + 1
    if seen.vouched or not baseline.periods or seen.heard > control.thin * len(row.counts):
        return
    means = baseline.due(FAST, row)
    noise = baseline.dispersion(control, FAST, means)
    if is_thin(control, row.counts, seen.heard, means, noise):
        # Counts that come in batches, such as bytes, are absent as often as the batches are.
        batches = float(min((means / noise).sum(), 3 * means.sum() / baseline.common.noise))
        row.missing = baseline.silence.is_missing(control, row.period, batches, lags)
        row.unknown |= row.missing & (row.counts == 0)


def _shares(design: Design, baseline: Baseline, row: Row, people: Array) -> Array:
    """Return each node's expected rate of counts, by dividing the total that the baseline has
    learnt among the nodes in proportion to their populations, `people`, or to their recent counts.

    The latter is the space-time permutation model (Kulldorff and others, 2005).
    """
    learnt, shares = row.levels[SLOW] @ row.base.astype(float), people
    row.base[:] = 1
    if design.source == "permutation":
        rows = [*(r for r in baseline.rows if not r.missing), row][-design.control.permuted :]
        counts = sum(np.where(r.reported, r.means(FAST), np.maximum(r.counts, 0)) for r in rows)
        bases = [r.denominators if len(r.denominators) else np.ones(1) for r in rows]
        row.base[:], shares = bases[-1], np.asarray(counts / sum(bases))
    return np.asarray(shares * learnt / (shares @ row.base + TINY))


def _fit_common(design: Design, baseline: Baseline, row: Row, counts: Counts, base: Array) -> None:
    """Estimate the factor that scales all nodes' expected counts in one period (`row`), by moving
    its forecast toward the observed counts, but no further than it ordinarily varies.

    Once an incident has reported a rise of all nodes, the factor is whatever the counts show.
    """
    control, common, outlook = design.control, baseline.common, row.outlook
    for reference in (SLOW, FAST):
        means = row.levels[reference] * base * outlook.forecast
        noise = baseline.dispersion(control, reference, means)
        row.ratio = common_ratio(counts, means, noise)
        row.common[reference] = common.corrected(control, outlook, row.ratio)
        if row.wide and (rise := row.ratio.value):  # The first pass had the noise of a lower level.
            noise = baseline.dispersion(control, reference, means * rise)
            rise *= common_ratio(counts, means * rise, noise).value or 1.0
            row.common[reference] = outlook.forecast * rise
    common.note(row.calendar, float(row.common[SLOW]))
    if row.number >= design.first_scanned and not row.wide:
        limits = common.limits(control, row.calendar, outlook, row.ratio)
        row.everywhere = bool(row.common[SLOW] > limits[SLOW])
        row.common[:] = np.minimum(row.common, limits)


def fit_total(control: Control, baseline: Baseline, row: Row) -> None:
    """Compute a period's weighted totals of counts and of expected counts, from which the level
    that all nodes share is learnt, and store them in `row`.

    That level is the majority's, so nodes in an incident or far from the others have no say in it,
    and large nodes little more than the average one that counts.
    """
    forecast, counts = row.outlook.forecast, np.maximum(row.counts, 0)
    taught = row.taught & (baseline.now.proven | (row.number < control.settled))
    own = row.base.astype(float) * baseline.now.share(row) * ~row.unknown * row.levels[SLOW]
    if row.number < control.settled:  # It is not yet known what is far.
        counts = np.nan_to_num(row.lesson).astype(float)
    else:
        means = own * row.common[SLOW]
        noise = baseline.spreads[FAST].of(control, means)
        means *= common_ratio(counts, means * taught, noise).value
        taught &= _ordinary(counts, means, noise, control.outlier)
    batch = baseline.spreads[FAST].batch
    total, mass = _totals(counts, own, taught, batch)
    total *= baseline.common.bias if row.number >= control.settled else 1.0
    if not row.number:  # No node has a level yet, and this period's defines the common one as 1.
        total = mass = (total + batch) * (mass > 0)
    batches = max(total, mass * forecast) / batch
    gain = batches / (batches + control.telling / 2)
    row.total = total, mass
    row.turned_out = forecast + gain * (total / (mass + TINY) - forecast)


@kernel
def _ordinary(counts: Counts, means: Means, noise: Array, deviations: float) -> Mask:
    ordinary = np.empty(len(counts), np.bool_)
    for i in range(len(counts)):
        high = counts[i] > ceiling(means[i], noise[i], deviations)
        ordinary[i] = not (high or has_fallen(counts[i], means[i], noise[i]))
    return ordinary


@kernel
def _totals(counts: Counts, means: Means, taught: Mask, batch: float) -> tuple[float, float]:
    """Sum the counts and the means of the `taught` nodes, with a weight that halves at the mean of
    the average node that counts."""
    counting, whole, total, mass = 0.0, TINY, 0.0, 0.0
    for mean in means:
        counting, whole = counting - math.expm1(-mean / batch), whole + mean
    for i in range(len(counts)):
        weight = taught[i] / (1 + means[i] * counting / whole)
        total, mass = total + weight * counts[i], mass + weight * means[i]
    return total, mass
