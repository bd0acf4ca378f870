"""Scans of line lists, with strata and populations, and over time, from their files."""

import csv
import io
import json
import re
from datetime import date, timedelta

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import graphvigil
from graphvigil import InputError
from graphvigil.files.studies.reading import read_scan_data
from graphvigil.files.studies.settings import OneScan
from graphvigil.stream.settings.tables import TableSettings
from tests.support.running import cli

PATH = nx.path_graph("abcdef")
EDGES = nx.to_pandas_edgelist(PATH)


@pytest.fixture
def file(tmp_path):
    def write(name, text):
        (tmp_path / name).write_text(text.replace(" / ", "\n") + "\n")
        return tmp_path / name

    return write


def snapshot(counts, population=None, tables=None, **settings):
    options = {"settings": OneScan(**settings), "options": TableSettings(**tables or {})}
    return read_scan_data(EDGES, counts, population=population, **options)


def day(number):
    return str(date(2020, 1, 6) + timedelta(number))


def ageing():
    """The old are ten times as often ill, and `c` has most of them."""
    old = {node: 8000 if node == "c" else 1000 for node in PATH}
    people = [(n, age, k) for n in PATH for age, k in (("old", old[n]), ("young", 10_000 - old[n]))]
    people = pd.DataFrame(people, columns=["node", "age", "population"])
    rows = people.assign(count=people.population // np.where(people.age == "old", 100, 1000))
    cases = rows.loc[rows.index.repeat(rows["count"]), ["node", "age"]]
    return people, rows, cases.assign(date=[day(n % 50) for n in range(len(cases))])


@pytest.mark.parametrize("form", ["cases", "counts", "one table", "denominators"])
def test_a_place_that_is_only_older_is_no_cluster_with_strata(form):
    people, rows, cases = ageing()
    given = {
        "cases": {"counts": cases, "population": people},
        "counts": {"counts": rows.drop(columns="population"), "population": people},
        "one table": {"counts": rows},
        "denominators": {"counts": rows.rename(columns={"population": "denominator"})},
    }[form]
    assert graphvigil.scan(PATH, strata="age", **given)["clusters"] == []


def test_it_is_one_without():
    people, _, cases = ageing()
    best = graphvigil.scan(PATH, counts=cases, population=people, replicates=99)["clusters"][0]
    assert best["nodes"] == ["c"]
    assert best["p_value"] < 0.01


def test_strata_that_the_population_lacks_are_pointed_out(caplog):
    _, rows, _ = ageing()
    for people in ({"population": pd.DataFrame({"node": list(PATH), "population": 5})}, {}):
        counts = rows.drop(columns="population") if people else rows.assign(population=10_000)
        caplog.clear()
        assert np.ptp(snapshot(counts, tables={"strata": "age"}, **people).baselines) < 1e-9
        assert "not adjusted for 'age'" in caplog.text


def test_censuses_are_joined_by_straight_lines_through_the_middles_of_their_years(file):
    counts = file("c.csv", "node,year,count / a,2001,30 / b,2003,30")
    people = "node,year,population / a,2001,100 / a,2003,300 / b,2002,200"
    study = snapshot(counts, file("p.csv", people), over_time=True)
    assert study.labels == ["2001-01-01", "2002-01-01", "2003-01-01"]
    assert pytest.approx(np.array([[5, 10, 15], [10] * 3]), rel=0.002) == study.baselines[:, :2].T
    assert study.columns["population"][:, 0] == pytest.approx([100, 200, 300], rel=0.003)


@pytest.mark.parametrize(
    ("step", "count", "period", "shares"),
    [(1, 10, "1w", [7, 3]), (7, 12, "1mo", [4, 4, 4]), (7, 13, "1mo", [4, 4, 5])],
)
def test_a_period_expects_only_as_much_as_the_data_covers(step, count, period, shares):
    counts = pd.DataFrame({"node": "a", "date": [day(n * step) for n in range(count)], "count": 1})
    study = snapshot(counts, over_time=True, period=period)
    assert study.baselines.sum(axis=1) == pytest.approx(shares)


def test_weeks_start_where_the_data_or_the_option_says():
    days = pd.DataFrame({"node": "a", "date": map(day, range(2, 20)), "count": 1})
    assert snapshot(days, over_time=True, period="1w").labels[0] == "2020-01-06"
    assert snapshot(days, None, {"weeks": "mmwr"}, over_time=True, period="1w").labels[0] == day(-1)
    assert snapshot(days[::7], over_time=True).labels == [day(2), day(9), day(16)]


def test_a_suppressed_count_is_neither_zero_nor_expected(file):
    counts = file("c.csv", "node,year,count / a,2001,<5 / a,2002,11 / b,2001,0")
    study = snapshot(counts, over_time=True)
    assert study.baselines[0, 0] == 0
    assert study.baselines.sum() == pytest.approx(11)
    with pytest.raises(InputError, match="cannot do without"):
        snapshot(counts, over_time=True, permutation=True)


def outbreak():
    calm = [(node, day(n)) for n in range(0, 84, 7) for node in PATH]
    rows = [*calm, ("a", day(83))] + [(node, day(n)) for n in range(35, 49) for node in "de"]
    cases = pd.DataFrame(rows, columns=["district", "onset"])
    return cases.assign(case_id=[f"k{n}" for n in range(len(cases))], name="A. Patient")


@pytest.mark.slow
@pytest.mark.parametrize("model", [[], ["--permutation"], ["--exact"]])
def test_a_cluster_has_its_periods_and_its_cases_and_nothing_else_of_them(tmp_path, model):
    cases, report = outbreak(), tmp_path / "r.html"
    cases.to_csv(tmp_path / "c.csv", index=False)
    EDGES.to_csv(tmp_path / "e.csv", index=False)
    files = "--counts", tmp_path / "c.csv", "--edges", tmp_path / "e.csv"
    options = "scan", *files, "--over-time", "--period=1w", "--replicates=19", "--top=1", *model
    (best,) = json.loads(cli(*options, "--format=json", "--report", report).stdout)["clusters"]
    assert (best["nodes"], best["start"], best["end"]) == (["d", "e"], day(35), day(42))
    inside = cases[cases.district.isin(["d", "e"]) & cases.onset.between(day(35), day(48))]
    assert sorted(best["cases"]) == sorted(inside.case_id)
    assert best["observed"] == len(inside) == 32
    assert "Patient" not in report.read_text()
    rows = list(csv.DictReader(io.StringIO(cli(*options, "--format=csv").stdout)))
    assert {*rows[0]["cases"].split(";")} == {*inside[inside.district == "d"].case_id}
    assert "Cases of cluster 1: k33, k34, k73" in cli(*options).stdout


def test_prospective_clusters_reach_the_end_and_last_no_longer_than_asked():
    options = {"over_time": True, "period": "1w", "replicates": 0, "counts": outbreak()}
    best = graphvigil.scan(PATH, prospective=True, max_duration="7w", **options)["clusters"][0]
    assert (best["start"], best["end"]) == (day(35), day(77))
    short = graphvigil.scan(PATH, prospective=True, max_duration="5w", **options)["clusters"]
    assert [cluster["nodes"] for cluster in short] == [["a"]]


def test_a_case_counts_once_as_it_was_last_reported(file):
    head = "id,node,onset,reported / "
    rows = "1,b,2020-03-01,2020-03-09 / 1,a,2020-03-01,2020-03-02 / 2,c,,2020-03-03"
    study = snapshot(file("c.csv", head + rows), over_time=True, period="1d")
    assert np.argwhere(study.counts).tolist() == [[0, 1], [2, 2]]


@pytest.mark.parametrize(
    ("cases", "people", "options", "message"),
    [
        ("node,date,ill / a,2020-03-01,4 / b,2020-03-01,2", None, {}, "--column count=ill"),
        ("id,node,date / 1,a,2020-03-01 / 1,b,2020-03-01", None, {}, "'1' differs from its row"),
        ("node,count / a,1", None, {"over_time": True}, "needs counts with times"),
        ("node,count / a,1", None, {"prospective": True}, "goes with --over-time"),
        ("node,count / a,1", "node,year,population / a,2001,5 / a,2002,6", {}, "--where year="),
        ("node,count / a,1", "node,population / a,5 / a,6", {}, "second row for the same"),
        ("node,year,count / a,2001,1", "node,time,population / a,1,5 / a,9,6", {}, "years in full"),
        ("node,count / a,1", "node,population", {}, "it has no rows"),
        ("node,count / a,1", "node,population / 0a,5", {}, "nobody at any node"),
        ("node,count / a,1", "node,sex,population / a,f,5 / a,all,9", {}, "--where sex!=all"),
        ("node,sex,count / a,x,1", "node,sex,population / a,f,5", {"strata": "sex"}, "sex!=x"),
        (
            "node,year,count / a,2001,1 / a,2002,1",
            None,
            {"over_time": True, "max_duration": "1mo"},
            "shorter than one period",
        ),
        (
            " / ".join(["node,date", "a,2002-01-08", *(f"a,{day(n)}" for n in range(20))]),
            None,
            {"over_time": True},
            "line 2: 2002-01-08 lies far",
        ),
    ],
)
def test_refusals(file, cases, people, options, message):
    given = {"counts": file("c.csv", cases), "population": people and file("p.csv", people)}
    with pytest.raises(InputError, match=message):
        graphvigil.scan(PATH, **given, **options)


def test_satscans_files_are_tables(file):
    given = {
        "counts": file("x.cas", "a 6 2001/3 1 / a 3 2001/3 1 / b\t1 2001/4 2 / c 1  2001/12 2"),
        "population": file("x.pop", "a 01 10 1\rb 01 80 1\rb 01 10 2 / c 01 10 2"),
        "nodes": file("x.geo", "a 1000 2000 / b 1001 2000 / c 1002 2000"),
    }
    best = graphvigil.scan(**given, replicates=0)["clusters"][0]
    assert (best["nodes"], best["observed"], best["expected"]) == (["a"], 9, pytest.approx(1))
    best = graphvigil.scan(**given, replicates=0, over_time=True)["clusters"][0]
    assert best["start"] == best["end"] == "2001-03-01"
    with pytest.raises(InputError, match=r"x\.cas, line 2"):
        graphvigil.scan(**given | {"counts": file("x.cas", "a 6 2001 / b many 2001")})


def test_coordinates_in_metres_do_not_pass_for_kilometres():
    nodes = pd.DataFrame({"id": range(20), "x": np.arange(20) * 4000, "y": 0, "count": range(20)})
    with pytest.raises(InputError, match="read as kilometres"):
        graphvigil.scan(nodes=nodes, max_radius=10)
    best = graphvigil.scan(nodes=nodes.assign(x=nodes.x / 1000), max_radius=10, replicates=0)
    assert best["clusters"][0]["nodes"] == ["15", "16", "17", "18", "19"]
    with pytest.raises(InputError, match="needs a map"):
        graphvigil.scan(nodes=nodes[["id", "count"]])


def test_numbers_that_start_again_in_each_place_are_no_ids_of_cases():
    rows = [(n, node, day(n + 7 * at), day(60)) for at, node in enumerate("abc") for n in range(5)]
    cases = pd.DataFrame(rows, columns=["case_no", "node", "onset", "reported"])
    with pytest.raises(InputError, match=r"`case_no`.*--column key=none"):
        graphvigil.scan(PATH, counts=cases, replicates=0)
    found = graphvigil.scan(PATH, counts=cases, replicates=0, columns={"key": "none"})
    assert found["clusters"][0]["observed"] == 15


def test_a_stratum_that_the_population_has_under_another_name_is_refused():
    people, _, cases = ageing()
    people = people.rename(columns={"age": "age_group"})
    with pytest.raises(InputError, match="no `age`, but `age_group`"):
        graphvigil.scan(PATH, counts=cases, population=people, strata=["age"], replicates=0)


@pytest.mark.parametrize("role", ["population", "baseline", "denominator"])
def test_a_misspelt_column_does_not_leave_the_cases_shared_equally(role):
    counts = pd.DataFrame({"node": list("abc"), "count": [9, 1, 1], "births": [900, 100, 100]})
    with pytest.raises(InputError, match=r"no column `brths` is among .*'births'"):
        graphvigil.scan(PATH, counts=counts, columns={role: "brths"}, replicates=0)


def steady(times):
    return pd.DataFrame(
        [(n, t, 100) for t in times for n in PATH], columns=["node", "date", "count"]
    )


@pytest.mark.parametrize(
    ("times", "first", "periods"),
    [
        (pd.date_range("2020-01-31", periods=14, freq="ME"), "2020-01-01", 14),
        (pd.date_range("2020-01-01", periods=14, freq="MS") + timedelta(14), "2020-01-01", 14),
        (pd.date_range("2020-01-01", periods=9, freq="QS"), "2020-01-01", 9),
        (pd.date_range("2020-03-31", periods=9, freq="QE"), "2020-01-01", 9),
        (pd.date_range("2010-12-31", periods=9, freq="YE"), "2010-01-01", 9),
        (pd.date_range("2020-03-20", periods=20, tz="Europe/London"), "2020-03-20", 20),
    ],
)
def test_counts_are_of_whole_periods_however_those_are_dated(times, first, periods, caplog):
    caplog.set_level("INFO")
    found = graphvigil.scan(PATH, counts=steady(times), over_time=True, replicates=0)
    assert all(cluster["relative_risk"] < 1.1 for cluster in found["clusters"])  # of February
    assert re.search(f"has {periods} periods of .*, {first} to", caplog.text)


def test_weeks_that_a_busy_table_lacks_are_missing_and_not_zeros(caplog):
    counts = steady([day(7 * week) for week in range(30) if not 10 < week < 20])
    assert not graphvigil.scan(PATH, counts=counts, over_time=True, replicates=0)["clusters"]
    assert f"no row for 9 of its times, from {day(77)}" in caplog.text
    sparse = counts.assign(count=1)
    assert graphvigil.scan(PATH, counts=sparse, over_time=True, replicates=0)["clusters"]
