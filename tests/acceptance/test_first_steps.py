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


def test_a_published_file_needs_only_the_options_that_the_messages_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = ["init", data("ilinet") / "as_published.csv.gz", data("ilinet") / "edges.csv"]
    said = cli(*command, code=2).stderr
    assert "'ILITOTAL'" in said
    assert "--column node=NAME --column count=NAME" in said
    command += ["--column=node=REGION", "--column=count=ILITOTAL"]
    assert "--weeks mmwr" in cli(*command, code=2).stderr.splitlines()[-1]
    started = cli(*command, "--weeks=mmwr")
    assert "523 of its 26,603 counts are suppressed" in started.stderr
    named = {n for a in lines(cli(*shlex.split(started.stdout)[1:]).stdout) for n in a["nodes"]}
    assert "New York City" in named
    assert "Florida" not in named  # which withholds every count
