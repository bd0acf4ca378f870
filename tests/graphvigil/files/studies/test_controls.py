"""Cases and controls, cases at coordinates, and what a study says of its columns and its end."""

import csv
import io
import json
import math

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
from scipy.stats import hypergeom

import graphvigil
from graphvigil.files.config import load_settings
from graphvigil.files.inputs import Inputs
from tests.support.outside import data
from tests.support.programs.broker import ROOT
from tests.support.running import cli, write_config

PATH = pd.DataFrame({"source": ["a", "b"], "target": ["b", "c"]})
BOTH = pd.DataFrame({"node": [*"abc"], "cases": [40, 9, 10], "controls": [400, 10, 100]})


def bernoulli(inside, people, cases, everyone):
    def fit(ill, of):
        return sum(n * math.log(n / of) for n in (ill, of - ill) if n)

    return fit(inside, people) + fit(cases - inside, everyone - people) - fit(cases, everyone)


def best(**given):
    return graphvigil.scan(**{"replicates": 0, "top": 1} | given)["clusters"][0]


def people(column):
    return BOTH.loc[BOTH.index.repeat(BOTH[column]), ["node"]].assign(onset="2024-01-01")


@pytest.mark.parametrize(
    "given",
    [
        {"counts": BOTH},
        {"counts": BOTH.rename(columns={"controls": "well"}), "columns": {"controls": "well"}},
        {"counts": BOTH[["node", "cases"]], "controls": BOTH[["node", "controls"]]},
        {"counts": {"a": 40, "b": 9, "c": 10}, "controls": {"a": 400, "b": 10, "c": 100}},
        {"counts": people("cases"), "controls": people("controls")},
        {"counts": pd.concat([people(kind).assign(status=kind) for kind in ("cases", "controls")])},
    ],
)
def test_controls_however_they_are_given(given):
    cluster = best(edges=PATH, **given)
    assert (cluster["nodes"], cluster["observed"]) == (["b"], 9)
    assert cluster["expected"] == pytest.approx(19 * 59 / 569)
    assert cluster["score"] == pytest.approx(bernoulli(9, 19, 59, 569))


def test_the_column_can_be_left_unread():
    assert best(edges=PATH, counts=BOTH, columns={"controls": "none"})["nodes"] == ["a"]


def test_replicates_shuffle_the_labels():
    """Two nodes of 10 people with 8 cases: as high a score needs 6 or more cases at either."""
    counts = pd.DataFrame({"node": [*"ab"], "cases": [6, 2], "controls": [4, 8]})
    found = [best(edges=PATH[:1], counts=counts, replicates=999, seed=s) for s in range(8)]
    exact = 2 * hypergeom.sf(5, 20, 10, 8)
    assert np.mean([cluster["p_value"] for cluster in found]) == pytest.approx(exact, abs=0.025)


def test_an_older_place_is_no_cluster_within_strata():
    rows = [("a", "old", 40, 40), ("a", "young", 1, 9), ("b", "old", 5, 5), ("b", "young", 8, 72)]
    counts = pd.DataFrame(rows, columns=["node", "age", "cases", "controls"])
    assert graphvigil.scan(edges=PATH, counts=counts, strata="age")["clusters"] == []
    crude = counts.groupby("node", as_index=False)[["cases", "controls"]].sum()
    assert best(edges=PATH, counts=crude)["score"] > 10


@pytest.mark.slow
def test_controls_over_time_may_outlast_the_cases():
    cases = pd.DataFrame({"node": [*"abcb"], "year": [2020] * 3 + [2021], "cases": [2, 2, 2, 9]})
    rows = [(node, year, 10) for node in "abc" for year in range(2019, 2023)]
    controls = pd.DataFrame(rows, columns=["node", "year", "controls"])
    cluster = best(edges=PATH, counts=cases, controls=controls, over_time=True, replicates=19)
    assert (cluster["nodes"], cluster["start"], cluster["end"]) == (["b"], *["2021-01-01"] * 2)
    assert cluster["score"] == pytest.approx(bernoulli(9, 19, 15, 135))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"counts": BOTH, "baseline": 2}, "its controls say what is expected"),
        ({"counts": BOTH, "controls": BOTH}, "controls of its own"),
        ({"counts": BOTH.assign(controls=0)}, "it has no controls"),
        ({"counts": BOTH.assign(controls=2.5)}, "whole people"),
        ({"counts": BOTH.assign(controls=-1)}, "must be from 0"),
        ({"counts": people("cases")[:3].assign(s=["?", "case", "control"])}, "neither `case`"),
    ],
)
def test_doubtful_controls_are_refused(given, cause):
    with pytest.raises(graphvigil.InputError, match=cause):
        best(edges=PATH, **given)


def test_humberside_has_the_cluster_of_satscan():
    kinds = {"counts": "cas", "controls": "ctl", "nodes": "geo"}
    files = [f"--{key}={data('humberside')}/NHumberside.{kind}" for key, kind in kinds.items()]
    printed = cli("scan", ROOT / "configs/circles.apdl", *files, "--top=1", "--format=json")
    (cluster,) = json.loads(printed.stdout)["clusters"]
    assert (cluster["nodes"], cluster["observed"]) == (["169", "170", "172", "173"], 4)
    assert cluster["score"] == pytest.approx(4.836516, abs=1e-6)
    assert cluster["expected"] == pytest.approx(1.22, abs=0.005)
    assert cluster["p_value"] == pytest.approx(0.674, abs=0.15)


def replayed(folder, frame, **settings):
    frame.to_csv(folder / "counts.csv", index=False)
    config = write_config(folder, detectors=[{"name": "s", "scan": {"stream": "s"}}], **settings)
    return list(Inputs([folder / "counts.csv"], load_settings(config)).events(2e9))


def test_a_standing_scan_takes_controls_and_report_dates(tmp_path):
    counts = BOTH.assign(date="2024-01-01", reported=["2024-01-09", "2024-01-02", "2024-01-03"])
    events = [event for *_, event in replayed(tmp_path, counts)]
    assert [(e.node, e.value, e.denominator) for e in events] == [
        *[("b", 9, 19), ("c", 10, 110), ("a", 40, 440)]
    ]


def squares(folder, crs="EPSG:4326"):
    shapes = [shapely.box(10 + i, 50, 11 + i, 51) for i in range(3)]
    areas = geopandas.GeoDataFrame({"id": [*"abc"]}, geometry=shapes, crs="EPSG:4326")
    areas.to_crs(crs).to_file(folder / "areas.gpkg")
    return folder / "areas.gpkg"


def at_points(longitudes, key="case_id"):
    ids = [f"k{n}" for n in range(len(longitudes))]
    return pd.DataFrame({key: ids, "onset": "2024-01-01", "lat": 50.5, "lon": longitudes})


@pytest.mark.parametrize(("crs", "key"), [("EPSG:4326", "case_id"), ("EPSG:25832", "id")])
def test_a_case_is_in_the_area_that_holds_it(tmp_path, caplog, crs, key):
    cases, areas = at_points([10.5, 11.2, 11.4, 11.6, 11.8, 14], key), squares(tmp_path, crs)
    cluster = best(counts=cases, boundaries=areas)
    assert (cluster["nodes"], cluster["cases"]) == (["b"], ["k1", "k2", "k3", "k4"])
    assert best(counts=cases, boundaries=areas, max_radius=500) == cluster
    assert "1 of its 6 rows lie in no area" in caplog.text
    events = replayed(tmp_path, cases, graph={"boundaries": areas})
    assert [event.node for *_, event in events] == [*"abbbb", "50.5 14"]


def test_init_takes_cases_at_coordinates_only_with_areas(tmp_path):
    days = pd.date_range("2024-01-01", periods=40)
    at_points([10.5, 11.5] * 20).assign(onset=days).to_csv(tmp_path / "c.csv", index=False)
    arguments = "init", tmp_path / "c.csv", "-o", tmp_path / "g.yaml"
    assert "--boundaries" in cli(*arguments, code=2).stderr
    assert " replay " in cli(*arguments, squares(tmp_path)).stdout


def test_without_areas_each_case_is_at_its_own_point():
    cases = at_points([1.0, 1.0, 1.01, 21.5]).drop(columns="onset")
    cluster = best(counts=cases, controls=at_points(np.arange(2.0, 22.0)))
    assert (cluster["nodes"], cluster["cases"]) == (["50.5 1", "50.5 1.01"], ["k0", "k1", "k2"])
    assert cluster["score"] == pytest.approx(bernoulli(3, 3, 4, 24))


def test_points_that_miss_the_map_or_are_absent_are_refused(tmp_path):
    swapped = at_points([10.5]).rename(columns={"lat": "lon", "lon": "lat"})
    with pytest.raises(graphvigil.InputError, match="none of its points"):
        best(counts=swapped, boundaries=squares(tmp_path))
    with pytest.raises(graphvigil.InputError, match="row 1: it has no coordinates"):
        best(counts=at_points([10.5, None]))


def test_a_column_that_could_matter_is_named(tmp_path, caplog):
    counts = BOTH.rename(columns={"controls": "tests"}).assign(date="2024-01-01", note=[*"xyz"])
    for read in (lambda: best(edges=PATH, counts=counts), lambda: replayed(tmp_path, counts)):
        caplog.clear()
        read()
        assert "no use is made of 'tests'." in caplog.text
    best(edges=PATH, counts=people("cases")[:4].assign(sex=[*"mfmf"]))
    assert "no use is made of 'sex'." in caplog.text


@pytest.mark.parametrize("east", [[179, -179], [179, 181]])
def test_geojson_is_cut_at_the_date_line(tmp_path, east):
    shapes = [shapely.box(east[0], 0, east[1], 1), shapely.box(170, 0, 171, 1)]
    areas = geopandas.GeoDataFrame({"id": [*"ab"], "count": [9, 0]}, geometry=shapes, crs=4326)
    areas.to_file(path := tmp_path / "areas.gpkg")
    printed = cli("scan", "--boundaries", path, "--replicates=0", "--format=geojson").stdout
    parts = shapely.get_parts(shapely.from_geojson(printed).geoms[0])
    assert sorted(part.bounds for part in parts) == [(-180, 0, -179, 1), (179, 0, 180, 1)]
    assert all(part.exterior.is_ccw for part in parts)


def test_people_see_the_last_day_of_a_cluster(tmp_path):
    rows = [(n, y, 30 if (n, y) == ("a", 1989) else 3) for n in "abc" for y in range(1987, 1991)]
    pd.DataFrame(rows, columns=["node", "year", "count"]).to_csv(tmp_path / "c.csv", index=False)
    PATH.to_csv(tmp_path / "e.csv", index=False)
    files = "--counts", tmp_path / "c.csv", "--edges", tmp_path / "e.csv"
    scan = "scan", *files, "--over-time", "--replicates=0", "--top=1"
    assert "1989-01-01  1989-12-31" in cli(*scan).stdout
    (row,) = csv.DictReader(io.StringIO(cli(*scan, "--format=csv").stdout))
    assert (row["end"], row["last_day"]) == ("1989-01-01", "1989-12-31")
