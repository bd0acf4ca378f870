from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from graphvigil import InputError, Monitor
from graphvigil.files.config import checked
from graphvigil.stream.config import Settings
from graphvigil.stream.events.times import DAY
from tests.support.programs.broker import ROOT
from tests.support.running import cli

NODES, RATES = [f"n{i}" for i in range(12)], {"Old": 0.01, "Young": 0.001}


def days(old_share, count, *, strata=True, denominators=True, outbreak=None):
    """Each node has 10,000 people, of whom `old_share(node, day)` are old."""
    random, events = np.random.default_rng(0), []
    for day in range(count):
        for node in NODES:
            old = round(10_000 * old_share(node, day))
            for age, people in ("Old", old), ("Young", 10_000 - old):
                risk = 4 if (node, day) == outbreak else 1
                event = {"op": "count", "stream": "s", "node": node, "time": day * DAY}
                event["value"] = int(random.poisson(people * RATES[age] * risk))
                events.append(event)
                event.update({"stratum": age} if strata else {})
                event.update({"denominator": people} if denominators else {})
    return events


def firing(events, strata=(), **scan):
    edges = [{"op": "edge", "source": a, "target": b, "time": 0} for a, b in pairwise(NODES)]
    detectors = [{"name": "d", "scan": {"stream": "s", "recurrence": "10000d", **scan}}]
    monitor = Monitor({"detectors": detectors, "strata": list(strata)})
    alerts = monitor.feed([*edges, *events]) + monitor.finish()
    return [(a["nodes"], a["time"][:10]) for a in alerts if a["status"] == "firing"]


def older(node, day):
    return 0.8 if node == "n3" else 0.1


def test_a_place_that_is_only_older_raises_nothing_but_an_outbreak_does(tmp_path):
    rows = [
        (n, age, 10_000 * abs((age == "young") - older(n, 0)))
        for n in NODES
        for age in ("old", "young")
    ]
    path = tmp_path / "people.csv"
    pd.DataFrame(rows, columns=["node", "age", "population"]).to_csv(path, index=False)
    options, found = {"baseline": "population", "population": str(path)}, [(["n8"], "1970-01-07")]
    cases = days(older, 8, denominators=False, outbreak=("n8", 5))
    assert firing(cases, ["age"], **options) == found
    assert (["n3"], "1970-01-02") in firing(cases, **options)
    assert firing(days(older, 8, outbreak=("n8", 5)), baseline="population") == found


@pytest.mark.slow
def test_a_shift_toward_the_old_is_no_outbreak():
    def ageing(node, day):
        return older(node, day) if day >= 30 else 0.1

    assert firing(days(ageing, 35)) == []
    assert firing(days(ageing, 35, strata=False)) == [(["n3"], "1970-02-01")]


def test_a_census_is_interpolated_and_stored_with_the_settings():
    scan = {"stream": "s", "population": "configs/study/population.csv"}
    given = {
        "columns": {"id": "district"},
        "strata": ["sex", "age"],
        "detectors": [{"name": "d", "scan": scan}],
    }
    settings = checked(Settings, given, ROOT)
    census = Settings(**settings.recorded()).scans[0].population
    table = pd.read_csv(ROOT / scan["population"]).query("district == 'D07' and age == '70+'")
    own = census.at(census.times.mean())[census.strata.index(census.stratum_of("f|70+"))]
    assert own[census.ids.index("D07")] == pytest.approx(table.population.mean())
    with pytest.raises(InputError, match=r"absent\.csv"):
        checked(
            Settings, {"detectors": [{"name": "d", "scan": scan | {"population": "absent.csv"}}]}
        )


def test_init_names_the_population(tmp_path):
    files = (
        ROOT / "configs/study" / name
        for name in ("cases.csv", "population.csv", "districts.geojson")
    )
    cli("init", *files, "--column=id=district", "--strata=age", "-o", tmp_path / "g.yaml")
    assert "population.csv" in (tmp_path / "g.yaml").read_text()
    assert "is valid" in cli("check", tmp_path / "g.yaml").stdout


def test_a_standing_scans_clusters_keep_within_their_radius():
    events = [{"op": "node", "id": n, "attrs": {"x": 10 * i, "y": 0}} for i, n in enumerate(NODES)]
    events += [{"op": "edge", "source": a, "target": b, "time": 0} for a, b in pairwise(NODES)]
    count = {"op": "count", "stream": "s", "time": 10, "baseline": 2}
    events += [count | {"node": n, "value": 30 if i < 5 else 2} for i, n in enumerate(NODES)]
    for radius, size in (None, 5), (11, 3):
        scan = {"stream": "s", "max_radius": radius}
        monitor = Monitor({"detectors": [{"name": "d", "scan": scan}]})
        (alert,) = monitor.feed(events) + monitor.finish()
        assert len(alert["evidence"]["by_node"]) == size
