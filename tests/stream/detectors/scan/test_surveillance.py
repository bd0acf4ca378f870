import numpy as np
import pytest

from graphvigil.runtime.dates import parse_time
from graphvigil.stream.detectors.scan.analysis.scanner import WARM_UP
from graphvigil.stream.events.times import DAY, format_time
from tests.support.inputs.streams import (
    IDS,
    NAMES,
    PATCH,
    WEEKDAYS,
    about_the_patch,
    calm,
    steady,
    watch,
)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Poisson", "weekly, yearly and size 8", "mostly zeros"])
def test_incidents_open_about_as_often_as_asked(kind):
    alerts, problems, _ = watch(calm(kind, 400 + WARM_UP), recurrence="40d")
    assert 10 / 4 <= sum(alert.status == "firing" for alert in alerts) <= 10 * 2
    assert not problems


def test_the_textbook_test_cries_wolf_on_overdispersed_counts():
    counts = calm("negative binomial, size 3", 35)
    textbook = watch(counts, calibration="monte-carlo", replicates=99, window=1)[0]
    assert len(textbook) > 3 + len(watch(counts)[0])


def test_a_week_is_learnt_and_nothing_looks_ahead():
    counts = calm("weekly", 91)
    rows = watch(counts)[2].baseline.rows[-7:]
    totals = np.array([row.means(0).sum() for row in rows])
    assert totals / totals.mean() == pytest.approx(WEEKDAYS / WEEKDAYS.mean(), rel=0.1)
    counts[-1] = 0, *counts[-1, 1:]
    assert watch(counts)[2].baseline.rows[-2].means(0).tolist() == rows[-2].means(0).tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{}, {"statistic": "kulldorff"}, {"statistic": "berk-jones"}, {"statistic": "elevated-mean"}],
    ids=str,
)
def test_an_outbreak_of_ten_periods_is_one_incident(options):
    counts = calm("Poisson", 70)
    counts[50:60, PATCH] += 3 * counts[:50, PATCH].mean(axis=0).round() + 5
    alerts = about_the_patch(counts, 50, **options)
    assert len({alert.incident for alert in alerts}) == 1
    assert alerts[0].evidence["began"] == format_time(50 * DAY)
    assert alerts[-1].status == "resolved"
    assert format_time(60 * DAY) < alerts[-1].time <= format_time(65 * DAY)


def test_a_slow_rise_is_found_over_a_window_with_its_start():
    counts = np.full((60, len(IDS)), 50.0) + np.random.default_rng(0).normal(0, 7, (60, 36)).round()
    counts[50:, PATCH] += 13
    first = about_the_patch(counts, 50)[0]
    evidence = first.evidence
    assert evidence["window"] > 1
    assert format_time(49 * DAY) <= evidence["began"] <= format_time(51 * DAY)
    assert evidence["recurrence_periods"] >= 100
    observed, expected = evidence["observed"], evidence["expected"]
    cells = [
        node["observed_by_period"][-evidence["window"] :] for node in evidence["by_node"].values()
    ]
    assert np.sum(cells) == observed
    assert first.score == pytest.approx(
        observed * np.log(observed / expected) + expected - observed
    )


def test_a_lasting_change_of_level_is_accepted_in_the_end():
    counts = calm("Poisson", 130)
    counts[40:, PATCH] += 60
    alerts = about_the_patch(counts, 40)
    assert len({alert.incident for alert in alerts}) == 1
    assert alerts[-1].status == "resolved"
    assert format_time(60 * DAY) < alerts[-1].time < format_time(90 * DAY)


def test_an_outbreak_beyond_the_size_limit_is_one_incident():
    counts = calm("Poisson", 41)
    counts[40, :12] += 80
    (alert,) = watch(counts, max_size=4, recurrence="1000d")[0]
    assert set(alert.nodes) >= set(IDS[:12])


def test_a_rare_disease_is_no_outage_and_five_cases_are_found():
    counts = calm("0.1 cases a day", 157)
    for day, node in zip((150, 151, 153, 155, 156), (14, 15, 20, 15, 14), strict=True):
        counts[day, node] += 1
    alerts, problems, _ = watch(counts)
    assert not problems
    assert any(NAMES & set(a.nodes) and a.time > format_time(150 * DAY) for a in alerts)


def test_a_backlog_after_an_outage_is_no_outbreak():
    counts = calm("Poisson", 50)
    counts[43], counts[40:43] = counts[40:44].sum(axis=0), 0
    alerts, problems, _ = watch(counts, recurrence="1000d")
    assert (alerts, problems) == ([], ["no_counts"] * 3)


def test_a_feed_that_rests_at_weekends_is_learnt():
    counts = calm("Poisson", 70) * (np.arange(70) % 7 < 5)[:, None]
    assert watch(counts, recurrence="1000d")[:2] == ([], [])


def test_the_permutation_model_ignores_a_rise_that_is_everywhere():
    counts = calm("Poisson", 45)
    counts[40] *= 3
    counts[44, PATCH] += 70
    (alert,) = watch(counts, baseline="permutation", recurrence="1000d")[0]
    assert (set(alert.nodes) >= NAMES, alert.time) == (True, format_time(45 * DAY))


def opened(counts, **options):
    """The periods in which incidents opened."""
    alerts = watch(counts, **options)[0]
    length = 3600 if options.get("period") == "1h" else DAY
    return [round(parse_time(a.time) / length) - 1 for a in alerts if a.status == "firing"]


def test_a_nightly_job_soon_stops_alerting_but_one_at_another_hour_does_not():
    counts = steady(24 * 8)
    counts[2::24, 3] = counts[-10, 3] = 400
    assert [t for t in opened(counts, period="1h", recurrence="100d") if t > 24 * 4] == [
        24 * 8 - 10
    ]


@pytest.mark.slow
@pytest.mark.parametrize("floor", [0, 1])
def test_office_hours_are_learnt(floor):
    hours = np.arange(24 * 14)
    working = ((hours % 24 >= 9) & (hours % 24 < 17) & (hours // 24 % 7 < 5))[:, None]
    counts = np.where(working, steady(len(hours)), steady(len(hours), floor))
    counts[24 * 10 + 11, PATCH] += 60
    later = [t for t in opened(counts, period="1h", recurrence="50d") if t > 24 * 9]
    assert 24 * 10 + 11 in later
    assert len(later) <= 2  # a second weekend is still new


def test_a_spike_in_the_first_periods_blinds_nothing():
    counts = steady(41)
    counts[3, 3] = 10_000
    counts[40, PATCH] += 60
    assert opened(counts, recurrence="1000d") == [40]


def test_counts_that_are_always_late_are_no_outbreak_and_hide_none():
    counts, late = np.minimum(steady(70, 12), 26), steady(70, 8)[::-1]
    late[:, PATCH], counts[:, PATCH] = late[:, PATCH] + counts[:, PATCH], 0
    late[60, PATCH] += 80
    assert opened(counts, late=late, recurrence="1000d") == [62]


@pytest.mark.parametrize(("silent", "problems"), [(35, 10), (14, 0)])
def test_nodes_that_fall_silent_come_back_without_an_alarm(silent, problems):
    counts = steady(65)
    counts[40:50, :silent] = 0
    alerts, troubles, _ = watch(counts, recurrence="1000d")
    assert (alerts, troubles) == ([], ["no_counts"] * problems)


def test_an_empty_hour_of_a_few_large_flows_is_no_outage():
    random = np.random.default_rng(0)
    flows = random.random((150, len(IDS))) < 3 / len(IDS)
    assert not watch((flows * random.lognormal(8, 1.5, flows.shape)).round(), period="1h")[1]


def test_an_outbreak_does_not_haunt_the_permutation_model():
    counts = steady(75)
    counts[40:50, PATCH] += 60
    assert opened(counts, baseline="permutation", recurrence="1000d") == [40]
