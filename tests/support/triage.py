"""A service in Paris with one incident of each kind, whose feeds stopped at the end of 2024."""

from contextlib import contextmanager
from datetime import date, timedelta
from itertools import count, pairwise

import numpy as np

from tests.support.running import eventually
from tests.support.web import serving

SURGE, DAYS = date(2024, 12, 16), 15
LONG = "arn:aws:iam::123456789012:role/service-role/" + "payments-reconciliation-" * 3 + "worker"
ACCOUNT = 10001234
TOWNS = {"75101": "Louvre", "75102": "Bourse", "75103": "Temple", "75104": "Marais"}
TOWNS |= {"75105": "Panthéon", "75106": "Luxembourg", "75107": "Invalides", "75108": "Élysée"}
HOT = "75103", "75104"
RING = "+33100", "mule-1", "mule-2"
AMOUNTS = 10001234.56, 9800, 9650.5
_ODD = {"template": "(a:role)--(b:role)", "threshold": 0.6}
_RING = {"template": "(a)-[:PAYS]->(b)-[:PAYS]->(c)-[:PAYS]->(a)", "within": "30d"}
DETECTORS = [
    {"name": "fever", "scan": {"stream": "cases"}},
    {"name": "visits", "scan": {"stream": "visits"}},
    {"name": "ring", "subgraph": _RING | {"alert": "any-match"}},
    {"name": "pairs", "subgraph": {"template": "(a)-[:CALLS]-(b)", "alert": "any-match"}},
    {"name": "odd", "subgraph": _ODD},
    {"name": "sightless", "subgraph": {"template": "(a:town)--(b:town)"}},
]
_seconds = count()


def moment():
    """A later time on the last day, each time."""
    return (
        f"2024-12-31T{10 + (now := 20 * next(_seconds)) // 3600}:{now // 60 % 60:02}:{now % 60:02}"
    )


def calls(*pairs, op="edge"):
    time = moment()
    return [{"op": op, "source": a, "target": b, "type": "CALLS", "time": time} for a, b in pairs]


def opened(api, *pairs):
    """The incident of some new calls."""
    api.post(calls(*pairs))
    return of_node(api, pairs[0][0])


def of_node(api, node, **filters):
    return eventually(lambda: api.get("incidents", node=node, **filters)["incidents"])[0]


def _history():
    draw, first = np.random.default_rng(1), SURGE - timedelta(50)
    at = {"time": str(first)}
    events = [
        {"op": "node", "id": town, "name": name, "label": "town"} | at
        for town, name in TOWNS.items()
    ]
    events += [{"op": "edge", "source": a, "target": b} | at for a, b in pairwise(TOWNS)]
    events.append({"op": "edge", "source": "desk", "target": "ward", "type": "CALLS"} | at)
    for day in (first + timedelta(n) for n in range(50 + DAYS)):
        for town in TOWNS:
            each = {"op": "count", "node": town, "time": f"{day}T00:30"}
            cases = draw.poisson(10 + 40 * (day >= SURGE and town in HOT))
            events.append(each | {"stream": "cases", "value": cases})
            events += [each | {"stream": "visits", "value": 20}] * (day < date(2024, 12, 25))
    return events


def _graph():
    roles, at = ["web", "db", "cache", "queue", LONG], {"time": moment()}
    events = []
    for role, x in zip(roles, [0, 0.1, 0.2, 0.3, 1], strict=True):
        attrs = {"account": ACCOUNT - round(1e6 * (1 - x)), "load": x / 3, "age": 900 * x}
        events.append({"op": "node", "id": role, "label": "role", "attrs": attrs})
    events += [{"op": "edge", "source": a, "target": b} for a, b in pairwise([*roles, "web"])]
    events += [{"op": "edge", "source": "hub", "target": f"leaf-{n:03}"} for n in range(250)]
    events = [event | at for event in events]
    for (a, b), amount in zip(pairwise([*RING, RING[0]]), AMOUNTS, strict=True):
        transfer = {"op": "edge", "source": a, "target": b, "type": "PAYS", "time": moment()}
        events.append(transfer | {"attrs": {"amount": amount}})
    return events


@contextmanager
def paris(folder, **settings):
    """Yields its API, once every detector has had its say."""
    graph = {"attributes": {"account": [ACCOUNT - 1e6, ACCOUNT], "load": [0, 0.4], "age": [0, 900]}}
    settings |= {"timezone": "Europe/Paris", "graph": graph, "detectors": DETECTORS}
    with serving(folder, **settings) as api:
        api.session.post(f"{api.url}/api/v1/events", json=_history() + _graph()).raise_for_status()
        api.post({"op": "node", "id": "hub", "time": moment()})

        def settled():
            detectors = api.get("detectors")["detectors"]
            told = {d["name"] for d in detectors if d["open"] or d["problems"]}
            wanted = {"fever", "visits", "ring", "odd", "sightless"}
            return told >= wanted and not any(d["lag"] for d in detectors)

        eventually(settled, 600)
        yield api
