"""Outbreaks that grow, last or end, in counts, rates and late counts."""

import math
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest

from graphvigil.runtime.dates import parse_time
from graphvigil.runtime.progress import quietly
from graphvigil.stream.detectors.scan.analysis.record import record_of, scanner_of
from graphvigil.stream.detectors.scan.analysis.scanner import Scanner
from graphvigil.stream.detectors.scan.reading import Amendment, Reading
from graphvigil.stream.detectors.scan.settings import ScanSettings
from graphvigil.stream.events.times import DAY, format_time
from graphvigil.stream.state import encoding
from tests.support.inputs.cases import PATH, count, noisy
from tests.support.inputs.streams import (
    IDS,
    NAMES,
    PATCH,
    about_the_patch,
    calm,
    readings,
    steady,
    watch,
)
from tests.support.monitors import replayed, scan_monitor


def stepped(periods, **options):
    settings = ScanSettings(stream="cases", **{"recurrence": "1000d"} | options)
    scanner = Scanner.new("d", settings)
    return [a for reading in periods for a in scanner.step(settings, reading, quietly)[0]], scanner


def test_a_slowly_growing_outbreak_is_found_and_teaches_nothing():
    counts = steady(85, 1)
    counts[60:, 14] += np.round(1.25 ** np.arange(25))
    alerts, _, scanner = watch(counts, recurrence="1000d")
    assert [a.status for a in alerts if "14" in a.nodes and a.status != "updated"] == ["firing"]
    assert alerts[0].time <= format_time(71 * DAY)
    assert scanner.baseline.rows[-1].means(1)[scanner.nodes.places["14"]] < 1.5
    assert max(spread.batch for spread in scanner.baseline.spreads) < 1.2


def test_an_outbreak_that_began_during_the_warm_up_is_reported():
    counts = steady(22, 0.3)
    counts[15:, 14] += 2, 11, 6, 20, 18, 35, 25
    alert, *_ = watch(counts, recurrence="1000d")[0]
    assert "14" in alert.nodes
    assert alert.time <= format_time(19 * DAY)


def test_a_resolved_alert_gives_the_counts():
    counts = steady(60)
    counts[40:50, PATCH] += 60
    last = about_the_patch(counts, 40, recurrence="1000d")[-1]
    assert last.summary.startswith("Back at the old level.")
    assert (last.evidence["outcome"], last.evidence["window"]) == ("back", 3)
    assert last.evidence["observed"] == counts[50:53, PATCH].sum()
    assert last.evidence["total_observed"] == pytest.approx(counts[40:50, PATCH].sum(), rel=0.05)
    assert last.evidence["total_observed"] - last.evidence["total_expected"] == pytest.approx(
        1800, 0.05
    )


def test_a_new_level_is_accepted_only_once_it_has_stopped_climbing():
    counts = steady(170)
    counts[40:, PATCH] += np.round(60 * 1.03 ** np.minimum(np.arange(130), 50))[:, None]
    ended = [a for a in about_the_patch(counts, 40, recurrence="1000d") if a.status == "resolved"]
    assert [(a.evidence["outcome"], set(a.evidence["accepted"])) for a in ended] == [
        ("accepted", NAMES)
    ]
    assert ended[0].summary.startswith("Accepted as the new level.")
    assert ended[0].time > format_time(95 * DAY)


def test_a_node_without_cases_is_named_only_as_a_bridge():
    counts = steady(61, 0.02)
    counts[60] = 0
    counts[60, [13, 15]] = 5
    (alert,) = watch(counts, recurrence="1000d")[0]
    assert alert.nodes == ["13", "14", "15"]
    assert [n for n, cells in alert.evidence["by_node"].items() if cells.get("bridge")] == ["14"]
    assert "14" not in alert.summary.partition("where")[0]


def test_the_clients_of_one_switch_are_named_together():
    graph = nx.Graph((f"switch-{s}", f"pc-{s}-{i:02}") for s in range(6) for i in range(12))
    ids, edges = list(graph), np.array(nx.convert_node_labels_to_integers(graph).edges)
    busy, random = [node for node in ids if node.startswith("pc-3")], np.random.default_rng(0)

    def period(day):
        means = {n: 20 * (1.6 if day == 40 and n in busy else 1) for n in ids if "pc" in n}
        return Reading(day, {n: random.poisson(m) for n, m in means.items()}, {}, ids, edges)

    (alert,) = stepped(map(period, range(41)))[0]
    assert set(alert.nodes) <= {"switch-3", *busy}
    assert len(alert.nodes) >= 11
    assert alert.evidence["by_node"]["switch-3"]["bridge"]


def of_patients(days, patients, rate):
    draw = np.random.default_rng(1)
    return [
        count(node, day * DAY, value=draw.poisson(n * rate(day, node)), denominator=n)
        for day in days
        for node in "abcdefgh"
        if (n := patients(day, node))
    ]


def test_a_jump_in_reporting_is_no_outbreak_and_a_jump_in_the_rate_is():
    def patients(day, node):
        return 1000 * (10 if node == "c" and day >= 30 else 0.2 if node == "f" and day == 40 else 1)

    events = of_patients(range(41), patients, lambda *at: 0.2 if at == (40, "f") else 0.04)
    (alert,) = replayed(scan_monitor(recurrence="1000d"), PATH + events)
    assert (alert["nodes"], alert["time"]) == (["f"], format_time(41 * DAY))
    assert alert["evidence"]["expected"] == pytest.approx(8, rel=0.25)


def test_denominators_may_begin_in_the_middle_of_a_stream():
    later = of_patients(
        range(30, 45), lambda *_: 1000, lambda *at: 0.06 if at == (44, "f") else 0.01
    )
    (alert,) = replayed(scan_monitor(recurrence="1000d"), PATH + noisy(range(30)) + later)
    assert (alert["nodes"], alert["time"]) == (["f"], format_time(45 * DAY))


def test_late_counts_with_their_denominators_are_no_outbreak():
    events = of_patients(range(40), lambda *_: 1000, lambda *_: 0.04)
    late = count("c", 36 * DAY, value=400, denominator=10_000)
    assert not replayed(scan_monitor(recurrence="1000d"), [*PATH, *events, late])


def test_a_missing_count_is_neither_scanned_nor_learnt():
    counts = steady(80, 3)
    counts[30:70, 14] = np.nan
    alerts, scanner = stepped(readings(counts))
    assert not alerts
    assert scanner.baseline.rows[-1].means(1)[scanner.nodes.places["14"]] == pytest.approx(
        3, rel=0.3
    )


@pytest.mark.slow
@pytest.mark.parametrize(("window", "age"), [(1, 1), (7, 5), (1, 12), (7, 30), (7, 76)])
@pytest.mark.parametrize("closed", ["whole", "empty"])
def test_a_period_that_gains_counts_is_scanned_again_once(window, age, closed):
    counts, day = steady(age + 28), 25
    whole = counts[day] + 80 * np.isin(np.arange(36), PATCH)
    counts[day] *= closed == "whole"
    periods = list(readings(counts))
    gained = np.flatnonzero(whole > counts[day])
    late = [Amendment(day, IDS[v], counts[day, v], whole[v]) for v in gained]
    periods[-3] = replace(periods[-3], amendments=late)
    more = [Amendment(day, "14", whole[14], whole[14] + 1)] * (age < 64)
    periods[-2] = replace(periods[-2], amendments=more)
    (alert,) = stepped(periods, window=window)[0]
    assert (set(alert.nodes), alert.time) == (NAMES, format_time((26 + age) * DAY))
    assert alert.evidence["began"] == format_time(day * DAY)


@pytest.mark.parametrize("age", [3, 20])
def test_a_late_count_of_a_rare_disease_is_learnt(age):
    counts, levels = steady(70, 0.1), []
    for late in ([], [Amendment(60 - age, "14", math.nan, 1.0)]):
        periods = list(readings(counts))
        periods[60] = replace(periods[60], amendments=late)
        scanner = stepped(periods)[1]
        levels.append(scanner.baseline.levels.sums[0, -1, scanner.nodes.places["14"]])
    assert levels[1] - levels[0] == pytest.approx(0.9, abs=0.1)


def test_a_stored_scanner_is_the_same_with_late_counts_and_an_open_incident():
    counts = steady(40)
    counts[35:, PATCH] += 60
    scanner = watch(counts, late=steady(40, 5), period="1h")[2]
    stored = record_of(scanner)
    assert stored.courses
    assert encoding.encode(record_of(scanner_of(stored))) == encoding.encode(stored)


def test_an_outbreak_in_the_first_periods_of_given_baselines_blinds_nothing():
    def day(number, **counts):
        linked = (["a", "b"], np.array([[0, 1]])) if number else ([], np.empty((0, 2), int))
        return Reading(number, counts | {"c": 1}, dict.fromkeys("abc", 1), *linked, True)

    alerts = stepped([day(0, a=20, b=1), day(1, a=20, b=15), day(2, a=60, b=60)])[0]
    assert [(a.status, "".join(a.nodes)) for a in alerts] == [
        ("firing", "a"),
        ("updated", "ab"),
        ("updated", "ab"),
    ]


def test_an_outbreak_in_the_very_first_period_hides_none_at_other_nodes():
    def day(number):
        counts = {node: 500 if node == IDS[number] else 50 for node in IDS[:8]}
        return Reading(number, counts, dict.fromkeys(counts, 50), [], np.empty((0, 2), int))

    alerts = stepped(map(day, range(5)))[0]
    assert [alert.nodes[0] for alert in alerts if alert.status == "firing"] == IDS[:5]


@pytest.mark.parametrize("given", [False, True], ids=["learnt", "given"])
@pytest.mark.parametrize("seed", range(4))
def test_gaps_in_the_first_periods_stop_nothing(seed, given):
    random, periods = np.random.default_rng(seed), list(readings(steady(24)))
    for day, reading in enumerate(periods):
        late = [Amendment(day - 2, "14", math.nan, 1.0)] * (random.random() < 0.3)
        counts = reading.counts if day != 1 and (day in (0, 2) or random.random() < 0.6) else {}
        baselines = dict.fromkeys(counts, 20.0) if given else {}
        vouched = bool(seed % 2 and not counts)
        periods[day] = replace(
            reading, counts=counts, baselines=baselines, amendments=late, vouched=vouched
        )
    scanner = stepped(periods, period="1h")[1]
    assert scanner.baseline.rows[-1].period == 23
    assert np.isfinite(scanner.baseline.levels.sums).all()


def test_a_node_that_comes_back_into_an_open_incident_is_told_of():
    counts = steady(64)
    counts[40:, 14] += 200
    counts[40:43, 15] += 60
    counts[43:60, 15] = 10
    counts[60:, 15] += 60
    (alert,) = about_the_patch(counts, 60, recurrence="1000d")
    assert (alert.status, alert.time) == ("updated", format_time(61 * DAY))
    assert "15" in alert.nodes


def test_clear_outbreaks_do_not_hide_a_later_and_smaller_one():
    counts = steady(120)
    counts[range(30, 110, 8), range(0, 30, 3)] += 300
    counts[119, 35] = 55
    assert stepped(readings(counts))[0][-1].nodes == ["35"]


def test_a_node_without_a_denominator_is_not_held_to_the_rates_of_the_others():
    events = of_patients(range(60), lambda *_: 10_000, lambda *_: 1e-4)
    events += [count("unknown", day * DAY, value=1) for day in range(5, 60, 9)]
    events.sort(key=lambda event: event["time"])
    assert not replayed(scan_monitor(recurrence="1000d"), PATH + events)


def test_a_hub_far_below_its_level_hides_no_excess_of_its_clients():
    graph = nx.Graph((f"switch-{s}", f"pc-{s}-{i:02}") for s in range(6) for i in range(12))
    ids, edges = list(graph), np.array(nx.convert_node_labels_to_integers(graph).edges)
    random = np.random.default_rng(0)

    def period(day):
        means = {n: 20 if "pc" in n else 1000 for n in ids}
        if day == 40:
            means |= {"switch-3": 600} | {n: 40 for n in ids if n.startswith("pc-3")}
        return Reading(day, {n: random.poisson(m) for n, m in means.items()}, {}, ids, edges)

    (alert,) = stepped(map(period, range(41)))[0]
    assert len(alert.nodes) == 12
    assert alert.evidence["observed"] > 1.5 * alert.evidence["expected"]


@pytest.mark.parametrize("graph", [[], PATH], ids=["no nodes", "a map"])
def test_the_first_cases_of_a_feed_that_has_long_been_running_are_an_outbreak(graph):
    beats = [{"op": "heartbeat", "stream": "cases", "time": day * DAY} for day in range(41)]
    cases = [count("a", day * DAY + 1, value=20) for day in range(40, 43)]
    (alert, *_) = replayed(scan_monitor(), graph + beats + cases)
    assert (alert["nodes"], alert["time"]) == (["a"], format_time(41 * DAY))


@pytest.mark.parametrize(("gap", "outcomes"), [(5, []), (15, ["unknown"])])
def test_missing_counts_do_not_say_that_an_outbreak_is_over(gap, outcomes):
    counts = steady(46 + gap)
    counts[40:, 14] += 100
    counts[45:-1, 14] = np.nan
    alerts = stepped(readings(counts))[0]
    assert [a.evidence["outcome"] for a in alerts if a.status == "resolved"] == outcomes


def outcomes_at(node, counts):
    """The node's incidents, as the period and the outcome of each start and end."""
    return [
        (round(parse_time(a.time) / DAY) - 1, a.evidence.get("outcome", a.status))
        for a in stepped(readings(counts))[0]
        if node in a.nodes and a.status != "updated"
    ]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_slow_climb_is_neither_back_nor_accepted(seed):
    means = np.full((150, len(IDS)), 20.0)
    means[40:, 14] += 0.5 * np.arange(110)
    told = outcomes_at("14", np.random.default_rng(seed).poisson(means) * 1.0)
    assert told[-1][1] == "firing"
    assert not [period for period, outcome in told if outcome != "firing" and period > 90]


def wild(periods):
    random = np.random.default_rng(0)
    return random.poisson(random.gamma(5, 4, (periods, len(IDS)))).astype(float)


def test_wild_counts_are_not_back_while_they_are_near_twice_the_old_level():
    counts = wild(75)
    counts[50:, 14] = [70] * 10 + [38] * 6 + [20] * 9
    assert outcomes_at("14", counts)[1:] == [(66, "faded")]


def test_an_outbreak_is_no_precedent_for_its_own_return():
    counts = steady(66)
    counts[40:57, 14] += 100
    counts[62:, 14] += 100
    assert outcomes_at("14", counts) == [(40, "firing"), (59, "back"), (62, "firing")]


def test_a_node_that_has_left_its_accepted_level_is_not_reported_as_on_it():
    counts = steady(100, 5)
    counts[40:78, 14] = 100
    counts[60:, 15] = 30
    (ended,) = [a for a in stepped(readings(counts))[0] if a.status == "resolved"]
    assert ended.evidence["accepted"] == ["15"]


def test_an_outbreak_of_the_warm_up_hides_no_later_one_that_grows():
    counts = steady(100, 3)
    counts[:14, 14] += 100
    counts[70:, 14] += np.round(1.1 ** np.arange(30))
    assert [status for period, status in outcomes_at("14", counts) if period > 70] == ["firing"]


def test_a_sweep_of_new_nodes_does_not_move_what_is_expected_of_the_others():
    def day(number, counts):
        swept = {f"new-{i}": 1.0 for i in range(100)} if number == 40 else {}
        ids = [*IDS, *(f"new-{i}" for i in range(100 * (number >= 40)))]
        edges = np.array([(35, i) for i in range(len(IDS), len(ids))], int).reshape(-1, 2)
        return Reading(number, dict(zip(IDS, counts[:5], strict=False)) | swept, {}, ids, edges)

    for periods in (42, 65):
        alerts, scanner = stepped(day(*row) for row in enumerate(steady(periods)))
        assert [len(alert.nodes) for alert in alerts if alert.status == "firing"] == [101]
        expected = scanner.baseline.rows[-1].means(1)[scanner.nodes.places["00"]]
        assert expected == pytest.approx(20, rel=0.2)


def test_cases_on_a_baseline_of_zero_are_an_outbreak():
    events = [count(n, 0, value=10, baseline=0 if n == "c" else 10) for n in "abcdefgh"]
    assert [alert["nodes"] for alert in replayed(scan_monitor(), PATH + events)] == [["c"]]


@pytest.mark.parametrize(("rate", "named"), [(0.02, []), (0.2, [["c"]])])
@pytest.mark.parametrize("gap", [range(50), range(10, 50)], ids=["joins", "returns"])
def test_a_node_that_had_no_patients_is_judged_by_a_usual_rate(gap, rate, named):
    events = of_patients(
        range(52),
        lambda day, node: 1000 * (node != "c" or day not in gap),
        lambda day, node: rate if node == "c" and day >= 50 else 0.02,
    )
    events += [count("c", day * DAY, value=0, denominator=0) for day in gap if gap.start]
    events.sort(key=lambda event: event["time"])
    alerts = replayed(scan_monitor(recurrence="1000d"), PATH + events)
    assert [alert["nodes"] for alert in alerts if alert["status"] == "firing"] == named


@pytest.mark.parametrize("days", [5, 30])
def test_a_feed_that_is_connected_after_its_heartbeats_begin_warms_up_from_then(days):
    beats = [{"op": "heartbeat", "stream": "cases", "time": day * DAY} for day in range(days + 1)]
    counts = steady(35)
    counts[34, 14] += 100
    cases = [count(IDS[v], (days + day) * DAY, value=n) for (day, v), n in np.ndenumerate(counts)]
    alerts = replayed(scan_monitor(recurrence="1000d"), PATH + beats + cases)
    assert [alert["nodes"] for alert in alerts] == [["14"]]


def test_a_step_down_is_no_outbreak():
    counts = steady(90, 5)
    counts[:60] = steady(60, 50)
    alerts = stepped(readings(counts), period="7d", recurrence="700d")[0]
    assert not [a for a in alerts if a.status == "firing" and a.time > format_time(60 * 7 * DAY)]


@pytest.mark.parametrize(
    ("nodes", "periods", "outcome"), [(18, 25, "back"), (36, 25, "back"), (36, 40, "accepted")]
)
def test_the_end_of_a_wide_outbreak_opens_no_incident(nodes, periods, outcome):
    means = np.full((75 + periods, len(IDS)), 10.0)
    means[60 : 60 + periods, :nodes] *= 4
    counts = np.random.default_rng(0).poisson(means) * 1.0
    counts[means == 10] = counts[means == 10].clip(max=24)  # One is 30, which is an outbreak.
    alerts = stepped(readings(counts))[0]
    told = [a.evidence.get("outcome", a.status) for a in alerts if a.status != "updated"]
    assert told == ["firing", outcome]


def test_a_local_outbreak_is_found_within_a_rise_of_all_nodes():
    means = np.full((75, len(IDS)), 10.0)
    means[40:65] *= 5
    means[55:, 14] *= 3
    counts = np.random.default_rng(0).poisson(means) * 1.0
    alerts = stepped(readings(counts))[0]
    wave, local = (alert for alert in alerts if alert.status == "firing")
    assert (len(wave.nodes) > 30, local.nodes) == (True, ["14"])
    assert format_time(55 * DAY) < local.time <= format_time(58 * DAY)
    assert local.evidence["expected"] / local.evidence["window"] == pytest.approx(50, rel=0.15)
    (ended,) = (alert for alert in alerts if alert.status == "resolved")
    assert (ended.incident, ended.evidence["total_observed"]) == (
        wave.incident,
        counts[40:65].sum(),
    )


def test_a_creeping_rise_is_found_over_a_long_window_against_the_level_at_its_start():
    means = np.full((90, len(IDS)), 20.0)
    means[40:, 14] += 0.5 * np.arange(50)
    first = about_the_patch(np.random.default_rng(0).poisson(means) * 1.0, 40)[0].evidence
    assert first["window"] > 8
    assert first["by_node"]["14"]["expected"] / first["window"] == pytest.approx(21, rel=0.15)


def test_a_steep_rise_is_reported_in_the_first_week():
    counts = steady(7, 3)
    counts[6, 14] = 80
    assert [alert.nodes for alert in stepped(readings(counts), recurrence="100d")[0]] == [["14"]]


def test_each_node_has_a_season_of_its_own():
    waves = np.sin(2 * np.pi * (np.arange(190)[:, None] / 52.18 + np.arange(len(IDS)) / 6))
    means = 30 * np.exp(0.7 * waves)
    scanner = stepped(
        readings(np.random.default_rng(0).poisson(means) * 1.0), period="7d", recurrence="7000d"
    )[1]
    assert np.median(abs(np.log(scanner.baseline.rows[-1].means(1) / means[-1]))) < 0.15


def test_the_night_does_not_end_an_outbreak():
    hours = np.arange(222)[:, None]
    means = np.where((hours % 24 >= 8) & (hours % 24 < 18), 40.0, 2) * np.ones(len(IDS))
    means[200:, 14] *= 4
    alerts = stepped(readings(np.random.default_rng(0).poisson(means) * 1.0), period="1h")[0]
    assert [a.status for a in alerts if "14" in a.nodes and a.status != "updated"] == ["firing"]


def test_a_lone_case_is_no_outbreak_where_one_comes_every_ten_periods():
    alerts = stepped(readings(calm("0.1 cases a day", 200, seed=1)), recurrence="100d")[0]
    assert 1 not in [alert.evidence["observed"] for alert in alerts if alert.status == "firing"]


def test_a_lone_case_is_an_outbreak_where_next_to_none_is_expected():
    reading = Reading(0, {"a": 1}, {"a": 1e-9, "b": 1e-9}, [], np.empty((0, 2), int))
    assert [alert.nodes for alert in stepped([reading])[0]] == [["a"]]


def test_the_first_period_of_a_stream_with_denominators_does_not_fix_the_common_level():
    random, people = np.random.default_rng(0), dict.fromkeys(IDS, 20_000.0)
    counts = random.poisson(0.1 * np.where(np.arange(120) < 4, 0.3, 1)[:, None] * np.ones(len(IDS)))
    periods = [replace(r, denominators=people, vouched=True) for r in readings(counts * 1.0)]
    rows = stepped(periods, period="7d", recurrence="7000d")[1].baseline.rows
    assert np.mean([row.outlook.seasonal for row in rows]) == pytest.approx(1, abs=0.1)
    assert np.mean([row.means(1).sum() for row in rows]) == pytest.approx(3.6, rel=0.15)


def test_a_rise_of_all_nodes_is_seen_as_one_though_its_incident_holds_under_half_of_them():
    random, ids = np.random.default_rng(0), [f"{node:03}" for node in range(100)]
    means, chain = np.full((60, 100), 2.0), np.array([(node, node + 1) for node in range(11)])
    means[40:, :12] *= 6
    means[45:] *= 4
    counts = random.poisson(means * random.gamma(2, 1 / 2, means.shape)).tolist()
    alerts, scanner = stepped(
        Reading(day, dict(zip(ids, row, strict=True)), {}, ids, chain)
        for day, row in enumerate(counts)
    )
    assert any(alert.evidence.get("everywhere") for alert in alerts)
    assert scanner.baseline.rows[-1].means(1)[12:].sum() == pytest.approx(88 * 8, rel=0.3)
