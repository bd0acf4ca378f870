"""Narrows a long list of a node's edges to those that the rule's conditions leave possible.

A node with many edges also lists them by link and by *bucket*: a value that must equal another, or
a narrow range of a number that is compared. Interval arithmetic on the conditions says which
buckets, and which times, can still match. So a flood of small payments hides no large one.
"""

import numpy as np

from graphvigil.runtime.kernels import inlined, tight
from graphvigil.scoring.patterns.intervals import possible
from graphvigil.scoring.rules.occurrences import EdgeIndex, bucket_start, during, lookup_key
from graphvigil.scoring.rules.plan import BY_RANGE, BY_VALUE, Plan
from graphvigil.scoring.rules.recording import Scratch
from graphvigil.scoring.rules.tables import hashed_value, slot_of

_TIMES = 4096
"""A window is narrowed to this fraction of itself."""


@tight
def narrowed_times(
    plan: Plan, store: EdgeIndex, scratch: Scratch, variant: int, step: int, low: float, high: float
) -> tuple[float, float]:
    """Narrow a span of time to the part in which the rule's conditions allow an edge for a step of
    the template."""
    column = store.lookups[plan.steps[variant, step].link].time
    if column < 0 or not 0 < high - low < np.inf:
        return low, high
    width = (high - low) / _TIMES
    first, last = _narrowed(plan, store, scratch, variant, step, column, 0, _TIMES, low, width)
    return low + first * width, min(high, low + (last + 1) * width)


@tight
def look_up(
    plan: Plan,
    store: EdgeIndex,
    scratch: Scratch,
    variant: int,
    step: int,
    around: int,
    times: tuple[float, float],
    spans: int,
) -> int:
    """Find the edges of a high-degree node that could stand for one edge of the template, by the
    node's index on an attribute's value. Their ranges in `store.pool` are appended to
    `scratch.spans`, which has `spans` entries so far. Returns the new number of entries, or -1 if
    no index applies."""
    link = plan.steps[variant, step].link
    lookup, first, last = store.lookups[link], 0, 0
    if not (store.around[around].key and lookup.sides >> (around & 1) & 1):
        return -1
    if lookup.kind == BY_VALUE:
        equal = plan.steps[variant, step]
        rows = scratch.edges if equal.other_is_edge else scratch.nodes
        if equal.other < 0 or rows[equal.other] < 0:
            return -1
        values = store.edge_values if equal.other_is_edge else store.node_values
        first = last = hashed_value(values[rows[equal.other], equal.other_column]) >> 8
    elif lookup.kind == BY_RANGE:
        bounds = min(lookup.lowest, lookup.highest + 1), lookup.highest + 0
        first, last = _narrowed(
            plan, store, scratch, variant, step, lookup.column, *bounds, 0.0, 0.0
        )
    for at in range(first - (lookup.kind == BY_RANGE), last + 1):
        bucket = at if at >= first else 0  # of the edges that lack the number
        listed = store.between[slot_of(store.between, lookup_key(store, around, link, bucket))]
        span = scratch.spans[spans]
        span.start, span.end = during(store.pool, listed, *times)
        spans += span.end > span.start
    return spans


@inlined
def _narrowed(
    plan: Plan,
    store: EdgeIndex,
    scratch: Scratch,
    variant: int,
    step: int,
    column: int,
    first: int,
    last: int,
    origin: float,
    width: float,
) -> tuple[int, int]:
    """Skip edges that cannot meet a rule's conditions. Edges are binned by a numeric value, and
    this shrinks the range of bins `first` to `last`, by bisection from each end, to those that
    could still match. Bins are `width` wide from `origin`, or logarithmic (see `bucket_of`) if
    `width` is 0."""
    span = plan.code, plan.variants[variant].start, plan.variants[variant].end
    state = store.node_values, scratch.nodes, store.edge_values, scratch.edges, scratch.stack
    for side in range(2):
        low, high = first, last + 1
        while low < high:
            middle = (low + high) >> 1
            a, b = (middle, last + 1) if side else (first, middle + 1)
            least = origin + a * width if width else bucket_start(a)
            most = origin + b * width if width else bucket_start(b)
            if possible(*span, *state, (step + 0, column + 0, least, most)) == (side == 0):
                high = middle
            else:
                low = middle + 1
        first, last = (first, low - 1) if side else (low, last)
    return first, last
