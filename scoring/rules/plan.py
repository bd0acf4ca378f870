"""A compiled rule: the arrays that the search follows.

Each combination of lengths of the template's paths is a *variant*, with a fixed number of nodes
and *steps*, which are single edges. A search starts from an *anchor*: a step, a forbidden step or a
node.
"""

import math
from typing import NamedTuple

import numpy as np

from graphvigil.runtime.kernels import Array

MAX_WORK = 100_000
"""The steps that one event's search may take. A step is one occurrence looked at."""
MATCH_WORK = 100
"""The steps that a match counts as."""
MATCHES, COUNT, SUM, MIN, MAX, DISTINCT = range(6)
"""A term's `function`."""
FIXED = 8
"""Bit FIXED + r of a node's roles says that its id, which cannot change, allows role r."""

STEP = np.dtype([(name, "i8") for name in ("source", "target", "link", "undirected")])
VARIANT = np.dtype([(name, "i8") for name in ("nodes", "edges", "steps", "start", "end")])
"""Its first `edges` steps are required and the rest forbidden. Its program is `start` to `end`."""
ANCHOR = np.dtype(
    [(name, "i8") for name in ("variant", "step", "link", "first", "second", "needs")]
)
"""`needs` has bits for the lists that must not be empty: what leaves and what enters the first
node, and the same for the second. Its next four are for those that must reach the edge's time."""
TERM = np.dtype([(name, "i8") for name in ("function", "is_edge", "part", "column")])


class Limits(NamedTuple):
    """What a rule runs under, beside what it says."""

    ttl: float = math.inf
    """How long an occurrence lives."""
    disorder: float = 0.0
    """How late an event may come and still be matched as if it were in order."""
    every: float = math.inf
    """The length of a round, in which a group gives one notice at most."""
    max_work: int = MAX_WORK
    max_matches: int = 2**26


class Scalars(NamedTuple):
    """The scalars of a plan."""

    windowed: bool
    within: float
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
    recorded: bool
    """Whether a match is kept after it is found, and so must hear of its edges' removal."""
    copies: int
    """How many like occurrences between two nodes a match can use; 0 if each one matters."""
    forbidden: int
    """As bits, the links that must be absent."""
    grouped: int
    """As bits, the nodes of `group_by`."""
    compares_nodes: bool
    uniform: bool
    """Whether every occurrence that is kept fits every link."""
    unselective: int
    """As bits, the roles that any node can play."""
    named: int
    """The number of template nodes, which is also the role of a node inside a path."""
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
    code: Array
