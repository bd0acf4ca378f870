"""Puts late counts into their periods, so that those are scanned again and learnt from."""

from collections.abc import Iterator

import numpy as np

from graphvigil.scanstats.surveillance.baseline.common import Outlook
from graphvigil.scanstats.surveillance.baseline.expecting import fit, lesson_of
from graphvigil.scanstats.surveillance.baseline.model import Baseline, Design
from graphvigil.scanstats.surveillance.baseline.rows import Late, Past, Row
from graphvigil.scanstats.surveillance.baseline.silence import is_thin
from graphvigil.scanstats.surveillance.control import FAST, SLOW


def amend(design: Design, baseline: Baseline, late: list[Late]) -> Iterator[Row]:
    """Add late counts to their closed periods, and yield each period that needs scanning again,
    oldest first.

    A period too recent to have been learnt for good is simply fitted again. An older one corrects
    the nodes' levels only after the caller has scanned it, since an incident may account for its
    counts.
    """
    kept = {row.period: row for row in baseline.rows}
    guarded = baseline.rows[-baseline.guarded].period
    for change in sorted(late, key=lambda change: change.calendar.period):
        row = kept.get(change.calendar.period) or _rebuilt(design, baseline, change)
        before, was_missing = row.for_nodes(1.0), row.missing
        gained = _put(row, change)
        if was_missing:
            means = row.common[FAST] * row.base.astype(float) * row.levels[FAST]
            noise, heard = baseline.spreads[FAST].of(design.control, means), (~row.unknown).sum()
            row.missing = is_thin(design.control, row.counts, heard, means, noise)
            row.unknown &= row.missing
            row.unknown[change.nodes[np.isnan(change.after)]] = True
            baseline.periods += not row.missing
        if row.period >= guarded and row.period in kept:
            fit(design, baseline, row)
            if not was_missing:
                more = np.maximum(row.for_nodes(1.0).counts - before.counts, 0)
                baseline.now.late[baseline.now.period - row.period] = more
            yield from [row] * gained
            continue
        row.lesson = lesson_of(design, baseline, row)
        yield from [row] * gained
        # A count that has become missing is unlearnt.
        after, taught = row.for_nodes(1.0), row.taught | row.unknown
        baseline.levels.revise(
            (after.counts - before.counts) * taught,
            (after.exposures - before.exposures) * taught,
            max(0, guarded - 1 - row.period),
        )
        if row.period in baseline.past:
            baseline.past[row.period].reported = np.flatnonzero(row.reported)


def _put(row: Row, change: Late) -> bool:
    """Write late counts into a closed period. Returns whether any count rose, or the late data gave
    an expected count."""
    nodes, added = change.nodes, np.isnan(change.before)
    after = np.where(added, row.counts[nodes] + change.after, change.after)
    gained = bool((after > row.counts[nodes]).any())
    row.counts[nodes], row.unknown[nodes] = np.nan_to_num(after), np.isnan(after)
    if not np.isnan(change.baselines).all():
        stated, gained = np.full(len(row.counts), np.nan), True
        stated[nodes] = change.baselines
        row.state(stated)
    if len(row.denominators):
        former = row.denominators[nodes]
        row.denominators[nodes] = np.where(change.denominators > 0, change.denominators, former)
        row.base[nodes] *= row.denominators[nodes] / former
    return gained


def _rebuilt(design: Design, baseline: Baseline, change: Late) -> Row:
    """Rebuild the baseline model's record of a period that it no longer keeps, so that late counts
    can be added to it. It uses the affected nodes' counts from before the `change`, and the nodes'
    present long-run levels."""
    control, newest, calendar = design.control, baseline.rows[-1], change.calendar
    usual = baseline.common.expect(control, calendar, ())[0].usual
    past = baseline.past.get(calendar.period, Past(usual, True, change.nodes[:0]))
    counts = np.full(len(newest.counts), np.nan)
    counts[change.nodes] = np.nan_to_num(change.before)
    outlook = Outlook(past.common, past.common, 1.0)
    row = baseline.row(control, calendar, outlook, counts, newest.levels[[SLOW, SLOW]])
    row.reported[past.reported], row.number = True, control.revised
    row.unknown |= past.missing & (counts == 0)
    row.state(newest.stated)
    row.lesson = lesson_of(design, baseline, row)
    return row
