"""Rules on AMLSim's transfers, against the counts that SQL self-joins give."""

import json

import pytest

import graphvigil
from tests.support.outside import data
from tests.support.running import cli, lines, spawn, write_config

RINGS = {False: {3: 458, 4: 499, 5: 1064}, True: {3: 254, 4: 129, 5: 69}}
ACCOUNTS = {False: {3: 227, 4: 546, 5: 1487}, True: {3: 138, 4: 131, 5: 141}}
FAN_IN = {
    "template": "(payer)-->(payee)",
    "within": "7d",
    "group_by": ["payee"],
    "having": "count(distinct payer) >= 10",
}
RULES = {
    f"{length} {in_order}": {
        "template": f"(a)-[*{length}]->(a)",
        "within": "30d",
        "in_order": in_order,
    }
    for in_order in RINGS
    for length in RINGS[in_order]
}


@pytest.mark.parametrize("in_order", RINGS)
def test_match_finds_every_ring(in_order):
    arguments = "--edges", data("amlsim") / "edges.csv.gz", "--template=(a)-[*3..5]->(a)"
    options = "--within=30d", *["--in-order"] * in_order, "--all", "--format=json"
    found = json.loads(cli("match", *arguments, *options).stdout)["matches"]
    for length, count in RINGS[in_order].items():
        rings = [match["nodes"] for match in found if len(match["edges"]) == length]
        assert (len(rings), len(set().union(*rings))) == (count, ACCOUNTS[in_order][length])


def test_match_finds_every_account_with_ten_payers_in_a_week():
    assert graphvigil.match(edges=data("amlsim") / "edges.csv.gz", **FAN_IN)["match_count"] == 124


def test_so_does_the_service_through_a_broker(broker, tmp_path):
    detectors = [
        {"name": name, "subgraph": rule | {"alert": "any-match"}}
        for name, rule in (RULES | {"fan-in": FAN_IN}).items()
    ]
    source = {"kafka": {"bootstrap_servers": broker.address, "topics": [broker.topic(3)]}}
    config = write_config(tmp_path, detectors=detectors, sources=[source])
    (end := tmp_path / "end.jsonl").write_text(
        "".join(f'{{"op": "heartbeat", "time": "2017-08-0{day}"}}\n' for day in (1, 2))
    )
    cli("send", config, data("amlsim") / "edges.csv.gz", end)
    alerts = lines(spawn("run", config, "--exit-when-idle").stdout)
    assert {alert["kind"] for alert in alerts} == {"subgraph"}
    ended = [alert for alert in alerts if alert["status"] == "resolved"]
    for in_order, counts in RINGS.items():
        for length, count in counts.items():
            own = [alert for alert in ended if alert["detector"] == f"{length} {in_order}"]
            assert sum(alert["evidence"]["match_count"] for alert in own) == count
            assert (
                len({node for alert in own for node in alert["nodes"]})
                == ACCOUNTS[in_order][length]
            )
    payees = {a["evidence"]["group"]["payee"] for a in alerts if "group" in a["evidence"]}
    assert len(payees) == 124
