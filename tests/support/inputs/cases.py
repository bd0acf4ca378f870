"""Counts of cases on a path of eight nodes, and a scan of them."""

from itertools import pairwise

import numpy as np

from graphvigil.stream.events.times import DAY
from tests.support.inputs.events import edges

NODES = "abcdefgh"


PATH = edges(*pairwise(NODES))


def count(node, time, **fields):
    return {"op": "count", "stream": "cases", "node": node, "time": time, **fields}


def noisy(days, outbreak=()):
    draw = np.random.default_rng(0)
    return [
        count(
            node,
            day * DAY + 60 * i,
            value=draw.poisson(10 + 40 * (day in outbreak and node in "cd")),
        )
        for day in days
        for i, node in enumerate(NODES)
    ]


OUTBREAK = [{"name": "out/break", "scan": {"stream": "cases"}}]
