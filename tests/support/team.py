"""A service that a team with named tokens works on, with three rules and a scan."""

from contextlib import contextmanager
from datetime import datetime, timedelta
from itertools import count, pairwise

import numpy as np

from tests.support.running import eventually
from tests.support.triage import of_node
from tests.support.web import TEAM, TOKEN, serving

RING = "(a)-[:PAYS]->(b)-[:PAYS]->(c)-[:PAYS]->(a)"
LARGE = "(payer)-[p:PAYS]->(payee) where p.amount > 9000"
AMOUNTS = 12500.5, 8800, 8650.25
NAMES = "Acme Trading", "J. Silva", "Nordic Import"
DETECTORS = [
    {
        "name": "rings",
        "subgraph": {"template": RING, "within": "30d", "alert": "any-match"},
        "severity": "critical",
        "tags": ["fraud", "aml"],
        "description": "Money that comes back to where it started.",
        "runbook": "https://wiki.example.org/rings",
    },
    {
        "name": "large",
        "subgraph": {"template": LARGE, "within": "30d", "alert": "any-match"},
        "tags": ["fraud"],
        "runbook": "Call the <b>payer</b>.",
    },
    {"name": "partners", "subgraph": {"template": "(a)-[:OWNS]-(b)", "alert": "any-match"}},
    {"name": "refunds", "scan": {"stream": "refunds"}},
]
BUSY = "branch-3"
"""It has had many refunds on the last day, but too few for an alert."""
_TODAY, _minutes = datetime(2025, 3, 3), count()


def payment(source, target, amount):
    """Each is a minute after the one before."""
    time = _TODAY + timedelta(hours=1, minutes=next(_minutes))
    edge = {"op": "edge", "source": source, "target": target, "type": "PAYS"}
    return edge | {"time": f"{time.isoformat()}Z", "attrs": {"amount": amount, "branch": 10234}}


def launder(api, prefix):
    """Send money round three new accounts, which trips both rules. Returns the ring's incident."""
    ids = [f"{prefix}-{n}" for n in range(3)]
    pairs = pairwise([*ids, ids[0]])
    edges = [payment(*pair, amount) for pair, amount in zip(pairs, AMOUNTS, strict=True)]
    nodes = [
        {"op": "node", "id": node, "name": name, "time": edges[0]["time"]}
        for node, name in zip(ids, NAMES, strict=True)
    ]
    api.post(nodes + edges)
    of_node(api, ids[0], detector="large")
    return of_node(api, ids[0], detector="rings")


def _refunds():
    draw, events = np.random.default_rng(1), []
    for ago in range(50, 0, -1):
        each = {"op": "count", "stream": "refunds", "time": str(_TODAY - timedelta(ago))}
        for node in (f"branch-{n}" for n in range(8)):
            value = 35 if (ago, node) == (1, BUSY) else int(draw.poisson(20))
            events.append(each | {"node": node, "value": value})
    return events


@contextmanager
def bank(folder):
    with serving(folder, detectors=DETECTORS, token=TOKEN, tokens=TEAM) as api:
        api.session.post(f"{api.url}/api/v1/events", json=_refunds()).raise_for_status()
        api.post(payment("first", "payment", 1))
        why = f"{api.url}/api/v1/why?node={BUSY}"
        eventually(lambda: "2025-03-02" in api.session.get(why).text)
        yield api
