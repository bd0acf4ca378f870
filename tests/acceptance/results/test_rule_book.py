"""The rule book in configs/rules passes its own tests, and finds what SQL finds."""

import duckdb
import pytest

from graphvigil.files.config import load_settings, read_yaml
from graphvigil.runtime.dates import parse_time
from tests.support.oracles.book import BOOK, SOURCES, dress, incidents
from tests.support.outside import data
from tests.support.running import cli, lines


@pytest.mark.parametrize("book", SOURCES)
def test_each_rule_has_tests_that_fire_and_tests_that_do_not_and_all_pass(book):
    config, tests = BOOK / f"{book}.yaml", BOOK / f"{book}.test.yaml"
    assert "0 failed" in cli("test", config, tests).stdout
    tested = {(*test["detectors"], bool(test["alerts"])) for test in read_yaml(tests)["tests"]}
    rules = load_settings(config).detectors
    assert tested == {(rule.name, fires) for rule in rules for fires in (True, False)}


@pytest.mark.slow
@pytest.mark.parametrize("book", SOURCES)
def test_each_rule_opens_the_incidents_that_sql_does(book, tmp_path):
    db, config = duckdb.connect(config={"threads": 1}), BOOK / f"{book}.yaml"
    dress(db, book, data(SOURCES[book]))
    db.execute(f"COPY edges TO '{tmp_path / 'edges.csv'}'")
    alerts = lines(cli("replay", config, tmp_path / "edges.csv").stdout)
    problems = {alert["evidence"].get("problem") for alert in alerts if alert["kind"] == "health"}
    assert problems <= {None, "never_matches"}  # A type may not occur in the first hour.
    for rule in load_settings(config).detectors:
        tick = rule.options.every  # The matches of one tick share an alert.
        fired = [
            (group_of(alert), parse_time(alert["time"]) // tick)
            for alert in alerts
            if (alert["detector"], alert["kind"], alert["status"])
            == (rule.name, "subgraph", "firing")
        ]
        by_sql = [(key, time // tick) for key, time in incidents(db, rule)]
        assert sorted(fired) == by_sql != [], rule.name


def group_of(alert):
    return tuple(map(str, alert["evidence"].get("group", {}).values() or alert["nodes"]))
