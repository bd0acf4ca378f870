"""The merger, on a made-up wall clock."""

from graphvigil.stream.config import Settings
from graphvigil.stream.events.columns import batch_of
from graphvigil.stream.events.schema import Edge, Heartbeat, Node
from graphvigil.stream.sources.partitions.merge import PATIENCE, SETTLE, Merger
from graphvigil.stream.sources.partitions.partition import Partition, RecordPartition
from graphvigil.stream.sources.partitions.positions import Committed, Place, Position
from graphvigil.stream.sources.partitions.watermark import Watermark

NOW = 1e9
SETTINGS = Settings(detectors=[{"name": "d", "scan": {"stream": "s"}}])


class Merging:
    def __init__(self, *partitions_times):
        self.merger = Merger()
        self.partitions = [Partition("topic", SETTINGS) for _ in partitions_times]
        for partition, times in zip(self.partitions, partitions_times, strict=True):
            for time in times:
                partition.add(batch_of([Heartbeat(time=float(time))]), NOW)

    def release(self, now, drained=None):
        for partition in self.partitions[:drained]:
            partition.drained(now)
        return self.merger.release(self.partitions, now, 10)


def times_of(release):
    return release.batch["time"].tolist()


def test_a_lagging_partition_holds_the_others_back_however_long_it_takes():
    merging = Merging([1, 5, 9], [2, 3])
    assert times_of(merging.release(NOW, drained=0)) == [1, 2, 3]
    release = merging.release(NOW + 1000, drained=1)
    assert (times_of(release), release.complete) == ([], 3)


def test_an_idle_partition_delays_events_a_moment_and_periods_a_little_longer():
    merging = Merging([1, 5], [])
    assert not times_of(merging.release(NOW))
    release = merging.release(NOW + SETTLE)
    assert times_of(release) == [1, 5]
    assert release.complete < 1
    assert merging.release(NOW + PATIENCE).complete == 5


def test_an_unreachable_partition_holds_back_periods_only():
    merging = Merging([1, 5], [2])
    merging.partitions[1].reachable = False
    assert times_of(merging.release(NOW, drained=0)) == [1, 2, 5]
    assert merging.release(NOW + 1000, drained=1).complete == 2


def test_partitions_that_lose_their_broker_together_stay_in_order():
    merging = Merging([1, 5, 9], [2], [7])
    merging.partitions[0].reachable = merging.partitions[1].reachable = False
    assert times_of(merging.release(NOW, drained=0)) == [1, 2, 7]


def test_the_wall_clock_moves_only_a_stream_near_the_present():
    for last, expected in ((NOW - 20, NOW - 20 + 100 - PATIENCE), (NOW - 86400, NOW - 86400)):
        merging = Merging([last])
        merging.release(NOW)
        release = merging.release(NOW + 100)
        assert release.complete == release.until == expected


def test_the_wall_clock_goes_on_moving_it_after_a_restart():
    merging = Merging([])
    partition = merging.partitions[0] = RecordPartition("f", "f", SETTINGS, None, None)
    partition.resume(
        Committed(Position(1, 1, ""), Place(NOW - 20, 0), Watermark(0, 0).record(), NOW)
    )
    assert merging.release(NOW + 5000).until == NOW - 20 + 5000 - PATIENCE


def test_one_event_of_a_new_partition_does_not_run_away_from_the_others():
    merging = Merging([1, 5], [])
    merging.release(NOW)
    merging.release(NOW + PATIENCE)
    edge = Edge(source="a", target="b", time=1e6)
    merging.partitions[1].add(batch_of([edge]), NOW)
    release = merging.release(NOW + 2 * PATIENCE)
    assert (times_of(release), release.until) == ([1e6], 5)


def test_neither_a_time_ahead_of_the_clock_nor_an_untimed_node_runs_the_watermark_on():
    assert Merging([NOW + 3600]).release(NOW).complete == NOW
    merging = Merging([7])
    merging.partitions[0].add(batch_of([Node("a")]), NOW)
    assert merging.release(NOW).complete == 7
