"""The arrays that hold a rule's groups of matches, and the records from which their alerts are
made."""

from typing import NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array

EXAMPLE, MEMBER, TOLD, SEEN, ENDED, ANSWERED = range(6)
"""The kinds of notice: a match to show; one that is among the first, or brings a new node; the end
of a round in which the streak began or grew; its state, where that is no news; its end; and its
end because all that its matches had waited for in vain has come after all."""

LASTING = (
    ("key", "i8"),
    ("last", "f8"),  # the clock at its last match
    ("met", "f8"),  # and when it last met the rule
    ("stale", "f8"),  # the windows that end from here on have yet to be checked
    ("born", "f8"),  # the time of its first match since its window was empty
    ("leaving", "f8"),  # the time of the match that is the next to leave, if that needs a test
    ("streak", "i8"),  # a key, or 0 if none is open
    ("count", "i8"),  # of the streak's matches, its nodes, and the matches at its last notice
    ("members", "i8"),
    ("told", "i8"),
    ("answered", "i8"),
    ("news", "?"),  # it is to be told of when the round ends
)
GROUP = np.dtype(
    [
        *LASTING,
        ("unchecked", "?"),
        ("waiting", "?"),  # it is on the stack of those with news
        ("broken", "?"),  # its window must be summed again
        # Rows of matches, or -1. `unshown` starts the chain of those that no notice has shown.
        *((name, "i4") for name in ("newest", "head", "tail", "uncounted", "previous", "unshown")),
        *((name, "i4") for name in ("held", "size", "older")),
    ],
    align=True,
)
PLACE = np.dtype([("key", "i8"), ("group", "i8")])
COUNTER = np.dtype([("key", "i8"), ("count", "i8")])
MEMBERSHIP = np.dtype([("key", "i8"), ("streak", "i8"), ("until", "f8")])
"""A node or an edge that a streak has counted, and until when another match can have it."""
MOMENTS = np.dtype(
    [(name, "f8") for name in ("size", "shift", "sum", "sum_error", "squares", "squares_error")]
)
NOTICE = np.dtype([("time", "f8"), ("key", "i8"), ("count", "i8"), ("kind", "i4"), ("match", "i4")])
STATE = np.dtype(
    [("now", "f8"), *((n, "i8") for n in ("groups", "unchecked", "news", "notices", "heaped"))]
)


class Groups(NamedTuple):
    """The arrays that hold a rule's groups of matches, a row for each group, and the unread records
    from which their alerts are made."""

    state: Array
    groups: Array
    places: Array
    """A table of each group's row, counted from 1."""
    newer: Array
    """By group and term: the running aggregate, or the number of distinct values."""
    moments: Array
    """By group and term."""
    results: Array
    """By group: the terms when it last met the rule; the streak's totals; and those as they were
    last told. The last row is scratch."""
    older: Array
    """By match and term."""
    counters: Array
    members: Array
    waiting: Array
    """Two columns, each a stack: the groups that are `unchecked`, and those that have `news`."""
    timers: Array
    """A heap of the groups by when a match next leaves their window."""
    notices: Array
    noticed: Array
    """By notice: the group's `results`."""
    stack: Array
    rows: Array
    aged: Array
    """These three are the working space of the test of `having`."""
