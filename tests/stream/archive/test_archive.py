"""The archive gives back what it was given, however that was cut into batches and segments."""

import math
import random

import numpy as np
import pytest

from graphvigil.stream.archive import archive as writing
from graphvigil.stream.archive import view as reading
from graphvigil.stream.archive.archive import Archive
from graphvigil.stream.archive.segments import packed, unpacked
from graphvigil.stream.archive.view import Stretch
from graphvigil.stream.events.batch import ABSENT, EDGE, NODE, NUMBER_COLUMNS, Batch
from graphvigil.stream.events.columns import batch_of
from graphvigil.stream.events.schema import Count, Edge, Node, RemoveEdge
from graphvigil.stream.state.shelves import ScratchShelf, StoredShelf
from graphvigil.stream.state.store import StateError, open_store


@pytest.fixture(autouse=True)
def _small_segments(monkeypatch):
    monkeypatch.setattr(writing, "SEGMENT", 40)
    monkeypatch.setattr(writing, "_BATCHES", 8)
    monkeypatch.setattr(writing, "_IN_MEMORY", 25)


def events(seed, count):
    draw, made = random.Random(seed), []
    for _ in range(count):
        time, (a, b) = draw.uniform(-50, 1000), draw.sample(["a", "b", "é", "x" * 200, "1"], 2)
        attrs = draw.choice([{}, {"amount": draw.random(), "memo": a}])
        made.append(
            draw.choice(
                [
                    Edge(a, b, type="PAYS", attrs=attrs, time=time),
                    Node(a, "host", attrs, time=time),
                    Count(a, "cases", value=draw.randrange(9), time=time),
                    RemoveEdge(a, b, time=time),
                ]
            )
        )
    batch = batch_of(made)
    batch["place"][:] = np.maximum.accumulate(batch["time"])
    batch["time"][:2] = batch["place"][:2] = -math.inf
    return batch


def plain(batch):
    texts = map(batch.spelt, ("node", "target", "stream", "type", "key", "label"))
    numbers = (map(repr, batch[name].tolist()) for name in (*NUMBER_COLUMNS, "place", "op"))
    attrs = [[] for _ in range(len(batch))]
    for number, row, name, text in batch.attrs.tolist():
        attrs[row].append((repr(number), batch.texts[name], text != ABSENT and batch.texts[text]))
    return list(zip(*texts, *numbers, attrs, strict=True))


def commit(store, shelf, archive):
    archive.save()
    with store.transaction() as db:
        shelf.write(db)
    shelf.committed()


def test_a_segment_holds_every_field():
    batch = events(0, 300)
    segment, data = packed(batch, 7, 12.0)
    assert plain(unpacked(data)) == plain(batch)
    assert segment[:4] == (7, 307, -math.inf, batch["time"].max())


@pytest.mark.parametrize("seed", range(8))
def test_it_reads_the_same_after_any_batches_commits_and_restarts(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "_SLICE", 8)
    monkeypatch.setattr(reading, "_SAMPLED", 2)
    draw, whole, store = random.Random(seed), events(seed, 400), open_store(tmp_path, owner=True)
    archive, rows = Archive(shelf := StoredShelf(store)), plain(whole)
    checkpoint = archive.record()
    while archive.end < len(whole):
        offered = whole[archive.end : archive.end + draw.choice([1, 5, 30, 100])]
        archive.offer(offered)
        archive.accept(archive.end + draw.randint(0, len(offered)))
        archive.settle(0.0)
        archive.release(draw.randint(0, archive.end))
        if draw.random() < 0.5:
            commit(store, shelf, archive)
            checkpoint = archive.record() if draw.random() < 0.3 else checkpoint
        if draw.random() < 0.1:
            archive = Archive(shelf := StoredShelf(store), checkpoint)
        start, stop = sorted(draw.randint(0, archive.end) for _ in range(2))
        assert plain(archive.view.read(start, stop)) == rows[start:stop]
    stretch, view = Stretch(100.0, 800.0, 1 << EDGE | 1 << NODE), archive.view
    slices = view.sliced([stretch], 350)
    found = Batch.join([piece for one in slices for piece in view.pieces(one, 350)])
    wanted = np.flatnonzero(stretch.holds(whole["time"], whole["op"])[:350]).tolist()
    assert len(slices) > 5
    assert sorted(zip(found["offset"].tolist(), plain(found), strict=True)) == [
        (position, rows[position]) for position in wanted
    ]
    store.close()


def filled():
    archive, whole = Archive(ScratchShelf()), events(1, 400)
    whole["time"][:] = whole["place"][:] = np.arange(400)
    for at in range(0, 400, 50):
        archive.add(whole[at : at + 50], 1000.0 + at)
    return archive


def test_events_go_a_horizon_after_they_arrived_unless_a_window_or_a_reader_needs_them():
    archive = filled()
    archive.prune(1500.0, 300.0, needed=-math.inf, unread=400, max_size=10**9)
    assert (archive.start, archive.view.lost_until) == (0, -math.inf)
    archive.prune(1500.0, 300.0, needed=math.inf, unread=70, max_size=10**9)
    assert archive.start == 50
    archive.prune(1500.0, 300.0, needed=120.0, unread=400, max_size=10**9)
    assert archive.start == 100
    archive.prune(1500.0, 300.0, needed=math.inf, unread=400, max_size=10**9)
    assert (archive.start, archive.view.lost_until) == (200, 199.0)
    assert archive.view.read(0, 400)["time"].tolist() == list(range(200, 400))


def test_past_its_size_the_oldest_go_unless_they_are_unread():
    archive = filled()
    half = archive.size // 2
    archive.prune(1400.0, 1e6, needed=-math.inf, unread=60, max_size=half)
    assert archive.start == 50
    archive.prune(1400.0, 1e6, needed=-math.inf, unread=400, max_size=half)
    assert half / 2 < archive.size <= half


def test_only_what_is_within_the_horizon_or_unread_is_wanted():
    archive = filled()
    sizes = [segment.size for segment in archive.view.segments]
    assert archive.wanted_size(1000.0, 400) == archive.size == sum(sizes)
    assert archive.wanted_size(1201.0, 400) == sum(sizes[5:])
    assert archive.wanted_size(1201.0, 149) == sum(sizes[2:])
    assert archive.wanted_size(2000.0, 400) == 0


def test_what_was_dropped_for_lack_of_room_is_wanted_until_its_horizon():
    archive = filled()
    limit = archive.size - 1
    archive.prune(1400.0, 1e6, needed=-math.inf, unread=400, max_size=limit)
    assert archive.wanted_size(1000.0, 400) == limit > archive.size
    assert archive.wanted_size(1001.0, 400) == archive.size
    assert Archive(None, archive.record()).wanted_size(1000.0, 400) == limit


def test_a_trickle_is_stored_in_as_few_segments_as_a_flood(tmp_path):
    store, whole = open_store(tmp_path, owner=True), events(0, 120)
    archive = Archive(shelf := StoredShelf(store))
    for at in range(120):
        archive.add(whole[at : at + 1], 0.0)
        commit(store, shelf, archive)
        assert len(shelf.segments()) <= at // 40 + 8
        assert archive.size == sum(segment.size for segment in shelf.segments())
    assert [segment[:2] for segment in shelf.segments()] == [(0, 40), (40, 80), (80, 120)]
    assert plain(Archive(shelf).view.read(0, 120)) == plain(whole)
    store.close()


def test_a_damaged_segment_is_a_clear_error(tmp_path):
    store = open_store(tmp_path, owner=True)
    archive = Archive(shelf := StoredShelf(store))
    archive.add(events(0, 50), 0.0)
    commit(store, shelf, archive)
    with store.transaction() as db:
        db.execute("UPDATE archive SET checksum = checksum + 1")
    with pytest.raises(StateError, match="a checksum is wrong"):
        Archive(StoredShelf(store)).view.read(0, 50)
    store.close()
