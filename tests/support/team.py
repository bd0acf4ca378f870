"""A service that a team with named tokens works on, with two rules over payments."""

from contextlib import contextmanager
from datetime import datetime, timedelta
from itertools import count, pairwise

from tests.support.triage import of_node
from tests.support.web import TEAM, TOKEN, serving

RING = "(a)-[:PAYS]->(b)-[:PAYS]->(c)-[:PAYS]->(a)"
LARGE = "(payer)-[p:PAYS]->(payee) where p.amount > 9000"
AMOUNTS = 12500.5, 8800, 8650.25
NAMES = "Acme Trading", "J. Silva", "Nordic Import"
DETECTORS = [
    {"name": "rings", "subgraph": {"template": RING, "within": "30d", "alert": "any-match"}},
    {"name": "large", "subgraph": {"template": LARGE, "within": "30d", "alert": "any-match"}},
]
_minutes = count()


def payment(source, target, amount):
    """Each is a minute after the one before."""
    time = datetime(2025, 3, 3, 9) + timedelta(minutes=next(_minutes))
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


@contextmanager
def bank(folder):
    with serving(folder, detectors=DETECTORS, token=TOKEN, tokens=TEAM) as api:
        yield api
