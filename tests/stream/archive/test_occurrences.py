"""A node's edges come page by page in the order of time, whatever holds them."""

import math
import random

import numpy as np
import pytest

from graphvigil.stream.archive import archive as writing
from graphvigil.stream.archive.archive import Archive
from graphvigil.stream.archive.occurrences import Mark, edges_of
from graphvigil.stream.archive.shelf import Shelf
from graphvigil.stream.events.columns import batch_of
from graphvigil.stream.events.schema import Edge, RemoveEdge

FIRST = Mark(-math.inf, -1)


@pytest.fixture(autouse=True)
def _small_segments(monkeypatch):
    monkeypatch.setattr(writing, "SEGMENT", 10)
    monkeypatch.setattr(writing, "_BATCHES", 3)


class CountingShelf(Shelf):
    reads = 0

    def get(self, segment):
        self.reads += 1
        return super().get(segment)


def in_order():
    """An edge from `a` at each of the times 0 to 99, in segments of ten."""
    archive = Archive(CountingShelf())
    for first in range(0, 100, 10):
        edges = [Edge("a", "b", time=float(time)) for time in range(first, first + 10)]
        archive.add(batch_of(edges), 1000.0 + first)
    archive.release(archive.end)
    return archive


def page(view, after=FIRST, until=math.inf, most=1000):
    return edges_of(view, "a", after, until, most, lambda: None)


@pytest.mark.parametrize("seed", range(12))
def test_the_pages_together_are_the_sorted_edges(seed):
    draw, archive, events = random.Random(seed), Archive(), []
    while len(events) < 300:
        some = [
            draw.choice([Edge, Edge, RemoveEdge])(*draw.choices(["a", "aa", "b", "c"], k=2), time=t)
            for t in draw.choices([-math.inf, *map(float, range(40))], k=draw.choice([1, 2, 25]))
        ]
        archive.add(batch_of(some), 0.0)
        archive.release(archive.end - draw.randrange(30))
        events += some
    low, high = draw.choice([(-math.inf, math.inf), (5.0, 30.0), (7.0, 7.0)])
    found, after, most = [], Mark(low, -1), draw.choice([1, 7, 500])
    while after:
        own = page(archive.view, after, high, most)
        assert own.complete
        assert len(own.edges) == most or not own.next
        columns = own.edges["time"], own.edges["offset"], *map(own.edges.spelt, ("node", "target"))
        found, after = [*found, *zip(*columns, strict=True)], own.next
    assert found == sorted(
        (e.time, position, e.source, e.target)
        for position, e in enumerate(events)
        if isinstance(e, Edge) and "a" in (e.source, e.target) and low <= e.time <= high
    )


def test_a_page_reads_only_the_segments_that_it_needs():
    view = in_order().view
    assert page(view, Mark(42.0, -1), most=10).edges["time"].tolist() == list(range(42, 52))
    assert view.shelf.reads == 2


def test_a_page_says_whether_edges_of_its_times_have_left_also_while_it_was_read():
    archive = in_order()
    before = archive.view
    archive.prune(1125.0, 100.0, needed=math.inf, unread=100, max_size=10**9)
    for view in (before, archive.view):
        assert np.array_equal(page(view).edges["time"], range(30, 100))
        assert [page(view, Mark(time, -1)).complete for time in (-math.inf, 29.0, 30.0)] == [
            False,
            False,
            True,
        ]
