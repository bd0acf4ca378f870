"""`init`, and then the command that it suggests."""

import shlex

import pytest

from tests.support.outside import data
from tests.support.running import cli, lines


def first_rows(name, folder, keep):
    for file in data(name).glob("*.csv"):
        header, *rows = file.read_text().splitlines()
        kept = filter(keep, rows) if "time" in header else rows
        (folder / file.name).write_text("\n".join([header, *kept]))
    return sorted(folder.glob("*.csv"))


@pytest.mark.parametrize(
    ("name", "keep", "period"),
    [
        ("us_covid", lambda row: row < "2020-03-10", "1d"),
        ("chickenpox", lambda row: row < "2010", "7d"),
        ("workplace", lambda row: int(row.split(",")[2]) < 3.4 * 86400, "1h"),  # of 12 days
    ],
)
def test_init_gives_alerts_with_no_editing(name, keep, period, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    suggested = shlex.split(cli("init", *first_rows(name, tmp_path, keep)).stdout)
    assert f"period: {period}\n" in (tmp_path / "graphvigil.yaml").read_text()
    assert any(alert["kind"] == "cluster" for alert in lines(cli(*suggested[1:]).stdout))
    assert "exists" in cli("init", "nodes.csv", code=2).stderr
