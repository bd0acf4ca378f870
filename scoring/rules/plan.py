"""The compiled form of a rule: the arrays that guide the search for its matches.

A template may have paths of variable length. Each choice of their lengths is a *variant*, with a
fixed number of nodes and of single edges, called *steps*. A search starts from an *anchor*: one
required edge, forbidden edge or node of a variant.
"""

import math
from typing import NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array

MAX_WORK = 100_000
"""The steps that one event's search may take. A step is one occurrence looked at."""
MATCH_WORK = 100
"""One event may have one match for each so many steps of `max_work`."""
MATCHES, COUNT, MIN, MAX, SUM, SIZE, STDDEV, LATEST, DISTINCT = range(9)
"""A term's `function`. `SIZE` is the number of values that a sum has."""
BY_LINK, BY_VALUE, BY_RANGE = range(3)
"""How a link's edges are looked up at a hub."""
ROUNDING = 4e-7
"""A window is longer by this, which is how far off the difference of two Unix times can be."""
FIXED = 8
"""Bit FIXED + r of a node's roles says that its id, which cannot change, allows role r."""

_OTHER = ("other", "other_is_edge", "other_column")
STEP = np.dtype([(name, "i8") for name in ("source", "target", "link", "undirected", *_OTHER)])
"""If its link is looked up by value, `other` is the part whose value that must equal, or -1."""
LOOKUP = np.dtype([(n, "i8") for n in ("kind", "column", "time", "sides", "lowest", "highest")])
"""By link: the columns of the value that it is looked up by and of its time, or -1; as bits,
whether it is looked up at its source and at its target; and the range of the buckets in use."""
VARIANT = np.dtype([(name, "i8") for name in ("nodes", "edges", "steps", "start", "end")])
"""Its first `edges` steps are required and the rest forbidden. Its program is `start` to `end`."""
ANCHOR = np.dtype(
    [(name, "i8") for name in ("variant", "step", "link", "first", "second", "needs")]
)
"""`needs` has bits for the lists that must not be empty: what leaves and what enters the first
node, and the same for the second. Its next four are for those that must reach the edge's time, and
`WAY_BACK` is set if the step lies on a directed cycle."""
WAY_BACK = 1 << 8
TERM = np.dtype([(name, "i8") for name in ("function", "is_edge", "part", "column", "of_gaps")])


class Limits(NamedTuple):
    """The settings that bound a rule's matcher in time, memory and work."""

    ttl: float = math.inf
    """How long an occurrence lives."""
    disorder: float = 0.0
    """How late an event may come and still be matched as if it were in order."""
    every: float = math.inf
    """The length of a round, in which a group gives one notice at most."""
    max_work: int = MAX_WORK
    max_matches: int = 2**26
    patience: int = 1000
    """A search that is not put off may take so many times `max_work`."""
    defers: bool = False
    """Whether to put off a search from an edge that takes more than `max_work`, by noting the edge
    as late."""


class Scalars(NamedTuple):
    """A compiled rule's scalar settings, such as its time window and its limits on work, in a tuple
    that Numba functions can read."""

    windowed: bool
    within: float
    lasting: float
    """How long a streak stays open."""
    settles: bool
    """Whether more matches can make `having` false."""
    in_order: bool
    ttl: float
    lateness: float
    """An edge that is no later than this finds all its partners still in memory."""
    retention: float
    """How long after its arrival an occurrence can be in a match that still counts."""
    reach: float
    """How long after its time an edge can make a difference to what is reported."""
    every: float
    max_work: int
    max_matches: int
    patience: int
    defers: bool
    recorded: bool
    """Whether a match is kept after the step that finds it."""
    chained: bool
    """Whether it must hear of its edges' removal."""
    entries: int
    """The most that one match adds to a table of its group."""
    copies: int
    """How many like occurrences between two nodes a match can use; 0 if each one matters."""
    forbidden: int
    """As bits, the links that must be absent."""
    grouped: int
    """As bits, the nodes of `group_by`."""
    group_values: int
    """So many of the `kept` values are its other parts."""
    compares_nodes: bool
    uniform: bool
    """Whether every occurrence that is kept fits every link."""
    unselective: int
    """As bits, the roles that any node can play."""
    named: int
    """The number of template nodes, which is also the role of a node inside a path."""
    way_back: int
    """The most steps that it takes from an edge's target back to its source, on a cycle."""
    gap_anchors: int
    node_anchors: int
    """Where those begin in `anchors`. The anchors at required steps come first."""
    having_start: int
    having_end: int


class Plan(NamedTuple):
    """A compiled rule."""

    rule: Scalars
    variants: Array
    steps: Array
    """By variant."""
    anchors: Array
    above: Array
    """By anchor and node: as bits, the nodes whose hashes must be lower."""
    roles: Array
    """The program for each bit of a node's roles."""
    terms: Array
    totals: Array
    kept: Array
    """These two are terms too, with no function: what a streak adds up, and the values that are
    kept with a match as it forms."""
    lookups: Array
    code: Array
