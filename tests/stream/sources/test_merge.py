"""The merger, on a made-up wall clock."""

from graphvigil.stream.events.schema import Heartbeat, Node, encode
from graphvigil.stream.sources.merge import PATIENCE, SETTLE, Lane, Merger

NOW = 1e9


def merger_of(*lanes_times):
    merger = Merger(grace=10)
    for number, times in enumerate(lanes_times):
        merger.lanes.append(Lane("topic", number))
        for time in times:
            merger.lanes[-1].push(encode(Heartbeat(time=float(time))), 0, NOW, NOW)
    return merger


def times_of(release):
    return [record[1].time for record in release.records]


def drained(merger, now, lanes=None):
    for lane in lanes or merger.lanes:
        lane.drained_at = now
    return merger.release(now)


def test_a_lagging_lane_holds_the_others_back_however_long_it_takes():
    merger = merger_of([1, 5, 9], [2, 3])
    assert times_of(merger.release(NOW)) == [1, 2, 3]
    release = drained(merger, NOW + 1000, merger.lanes[:1])
    assert (release.records, release.complete) == ([], 3)


def test_an_idle_lane_delays_events_a_moment_and_periods_a_little_longer():
    merger = merger_of([1, 5], [])
    assert not drained(merger, NOW).records
    release = drained(merger, NOW + SETTLE)
    assert times_of(release) == [1, 5]
    assert release.complete < 1
    assert drained(merger, NOW + PATIENCE).complete == 5


def test_an_unreachable_lane_holds_back_periods_only():
    merger = merger_of([1, 5], [2])
    merger.lanes[1].reachable = False
    merger.release(NOW)
    assert not merger.waiting
    assert drained(merger, NOW + 1000, merger.lanes[:1]).complete == 2


def test_the_wall_clock_moves_only_a_stream_near_the_present():
    for last, expected in ((NOW - 20, NOW - 20 + 100 - PATIENCE), (NOW - 86400, NOW - 86400)):
        merger = merger_of([last])
        drained(merger, NOW)
        release = drained(merger, NOW + 100)
        assert release.complete == release.quiet_until == expected


def test_neither_a_time_ahead_of_the_clock_nor_an_untimed_node_runs_the_watermark_on():
    assert drained(merger_of([NOW + 3600]), NOW).complete == NOW
    merger = merger_of([7])
    merger.lanes[0].push(encode(Node("a")), 0, NOW, NOW)
    assert drained(merger, NOW).complete == 7
