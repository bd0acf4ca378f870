import json

from graphvigil.runtime.dates import parse_time
from tests.support.outside import data
from tests.support.running import cli, lines, write_config


def config_for(name, folder, period):
    detectors = [{"name": "outbreak", "scan": {"stream": "cases", "period": period}}]
    return write_config(folder, graph={"edges": data(name) / "edges.csv"}, detectors=detectors)


def test_chickenpox(tmp_path):
    options = "--recurrence=700d", "--size=5", "--lasting=1", f"--plot={tmp_path}/plot.svg"
    files = config_for("chickenpox", tmp_path, "7d"), data("chickenpox") / "counts.csv"
    (result,) = json.loads(cli("backtest", *files, *options, "--format=json").stdout)["results"]
    assert result["periods"] >= 522 - 30
    assert result["incidents"] <= 0.03 * result["periods"]
    assert result["share_firing"] <= 0.1
    (planted,) = result["planted"]
    assert (planted["trials"], planted["delay"]) == (100, 0)
    assert planted["found"] >= 0.8
    assert planted["overlap"] > 0.5
    assert "<svg" in (tmp_path / "plot.svg").read_text()


def test_new_york_city_is_firing_by_the_middle_of_march(tmp_path):
    files = [tmp_path / "counts.csv", tmp_path / "corrections.csv"]
    for file in files:
        header, *rows = (data("us_covid") / file.name).read_text().splitlines()
        file.write_text("\n".join([header, *(row for row in rows if row < "2020-03-15")]))
    alerts = lines(cli("replay", config_for("us_covid", tmp_path, "1d"), *files).stdout)
    last = {alert["incident"]: alert for alert in alerts}.values()
    (city,) = [a for a in last if a["status"] != "resolved" and "36061" in a["nodes"]]
    assert parse_time(city["time"]) <= parse_time("2020-03-15")
