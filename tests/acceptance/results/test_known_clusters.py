import csv
import json

import numpy as np
import pytest

from tests.support.outside import data
from tests.support.programs.broker import ROOT
from tests.support.running import cli

LEUKEMIA = ROOT / "configs/ny_leukemia"
KULLDORFF = "V, E, C, B = LoadGraphData(FileName)\nset S\nmaximize kulldorff(S)\nInfer S\n"


def clusters(folder, *options, counts="counts"):
    files = f"--edges={folder}/edges.csv", f"--counts={folder}/{counts}.csv"
    result = cli("scan", *files, "--format=json", "--replicates=0", "--top=1", *options)
    return json.loads(result.stdout)["clusters"]


@pytest.mark.parametrize(
    ("size", "poisson", "kulldorff", "tracts"),
    [
        (5, 9.825831, 10.122775, "86 88 89 90 92"),
        (10, 16.356820, 17.263561, "1 13 15 37 38 43 46 47 49 51"),
        (12, 17.875079, 19.080311, "1 13 15 27 35 37 38 43 46 47 49 51"),
    ],
)
def test_ny_leukemia_proven_optima(size, poisson, kulldorff, tracts):
    for statistic, optimum in (("poisson", poisson), ("kulldorff", kulldorff)):
        for exact in ([], ["--exact"]):
            (best,) = clusters(LEUKEMIA, f"--statistic={statistic}", f"--max-size={size}", *exact)
            assert best["score"] == pytest.approx(optimum, abs=1e-6)
            assert best["nodes"] == sorted(tracts.split())
            assert best["at_size_limit"]
            assert best["optimal"] == bool(exact)


@pytest.mark.parametrize(
    ("rules", "score"),
    [
        (["S is connected", "nearest(S) <= 10"], 11.6713),
        (["S == {1, 2, 13, 15, 27, 35, 37, 38, 43, 46, 47, 49, 51, 52, 53}"], 20.8014),
        ([f"S == {set(np.r_[1:7, 9:19, 35:39, 47:53].tolist())}"], 11.577255),
    ],
)
def test_ny_leukemia_published_clusters(rules, score, tmp_path):
    model = tmp_path / "m.apdl"
    model.write_text(KULLDORFF + "".join(f"constrain({rule})\n" for rule in rules))
    (best,) = clusters(LEUKEMIA, model, f"--nodes={data('ny_leukemia')}/nodes.csv")
    assert best["score"] == pytest.approx(score, abs=5e-5)


def test_the_papers_programs():
    programs = data("ny_leukemia").parent.parent / "cases/apdl"
    found = {
        name: clusters(LEUKEMIA, programs / f"{name}.apdl", "--max-size=10")[0]
        for name in ("ep", "kulldorff", "ep_constrained")
    }
    assert found["ep"]["score"] == pytest.approx(16.356820)
    assert found["kulldorff"]["score"] == pytest.approx(17.263561)
    (unlimited,) = clusters(LEUKEMIA, programs / "ep_constrained.apdl")
    for nodes in (set(unlimited["nodes"]), set(found["ep_constrained"]["nodes"])):
        assert {"1", "3", "5"} <= nodes
        assert not {"2", "4"} <= nodes
    assert len(unlimited["nodes"]) > 15


@pytest.mark.parametrize(
    ("name", "optimum"), [("lymphoma", 70.166), ("hcmv", 7.554), ("mice_1", 544.948)]
)
def test_connected_sum(name, optimum):
    options = data("connected_sum") / name, "--statistic=sum", "--max-size=none"
    assert clusters(*options)[0]["score"] > 0.99 * optimum
    (proven,) = clusters(*options, "--exact")
    assert (proven["score"], proven["optimal"]) == (pytest.approx(optimum, abs=1e-3), True)


def test_water():
    with (data("water") / "truth.csv").open() as file:
        truth = {row["node"] for row in csv.DictReader(file) if row["time"] == "5"}
    options = "--time=5", "--baseline=0.5", "--max-size=none"
    (best,) = clusters(data("water"), *options, counts="counts_noise_08")
    assert best["score"] > 105.5  # the best published
    assert 2 * len(truth & set(best["nodes"])) / (len(truth) + len(best["nodes"])) > 0.93


def study(*options):
    result = cli("scan", ROOT / "configs/circles.apdl", "--over-time", "--format=json", *options)
    return json.loads(result.stdout)["clusters"][0]


def test_satscans_new_mexico():
    files = {"counts": "cas", "population": "pop", "nodes": "geo"}
    given = [f"--{option}={data('new_mexico')}/nm.{suffix}" for option, suffix in files.items()]
    best = study(*given, "--period=1y", "--max-duration=9y")
    counties = "Bernalillo Guadelupe LosAlamos SanMiguel Sandoval SantaFe Socorro Torrance Valencia"
    assert best["nodes"] == counties.split()
    assert (best["start"], best["end"], best["observed"]) == ("1985-01-01", "1989-01-01", 236)
    assert (best["expected"], best["score"]) == pytest.approx((176.22, 10.980), abs=0.005)
    assert 0.005 <= best["p_value"] <= 0.03


def test_satscans_nyc_fever():
    stem = data("nyc_fever") / "NYCfever"
    limits = "--max-radius=3", "--max-duration=7d", "--prospective", "--permutation"
    best = study(f"--counts={stem}.cas", f"--nodes={stem}.geo", *limits)
    assert " ".join(best["nodes"]) == "11375 11415 11416 11417 11418 11419 11421 11435 11451"
    assert (best["start"], best["end"]) == ("2001-11-22", "2001-11-24")
    assert best["score"] == pytest.approx(3.845418, abs=1e-6)
    assert 0.2 <= best["p_value"] <= 0.3


def test_nc_sids_from_its_shapefile_alone():
    columns = "--column=id=FIPS", "--column=count=SID74", "--column=population=BIR74"
    result = cli("scan", "--boundaries", data("nc_sids") / "sids2.shp", *columns, "--max-size=1")
    assert "100 areas, with 245 adjacencies" in result.stderr
    anson = result.stdout.splitlines()[1].split()
    assert anson[3:7] == ["15", f"{667 * 1570 / 329962:.2f}", "4.73", "37007"]
