"""The demo's simulated network: hosts that talk to hosts like them, and fail to log in at times."""

from collections.abc import Iterator
from typing import Any

import networkx as nx
import numpy as np

from graphvigil.stream.events.schema import Count, Edge, Event, Heartbeat, Node, RemoveEdge

PERIOD = 2.0
CALM = 40
"""The number of periods that the demo runs before it plants any incident."""
CYCLE = 20
"""The number of periods in which the demo plants and lifts one incident of each kind."""
STREAM = "failed-logins"
_HOSTS = 200
_ATTRIBUTES = ("load", "traffic")
_REACH = 0.13

_PIVOT = {
    "template": "(intruder)-[:LOGIN]->(host)-[copy:COPY]->(stash) where copy.bytes > 1e8",
    "alert": "any-match",
    "within": 5 * PERIOD,
    "in_order": True,
    "every": PERIOD,
}
_DETECTORS = [
    {"name": "odd-triangles", "subgraph": {"template": "triangle", "every": PERIOD}},
    {"name": "login-burst", "scan": {"stream": STREAM, "period": PERIOD, "recurrence": "1d"}},
    {"name": "login-then-copy", "subgraph": _PIVOT},
]
SETTINGS: dict[str, Any] = {
    "graph": {"attributes": {name: [0, 1] for name in _ATTRIBUTES}},
    "detectors": _DETECTORS,
}


class Simulation:
    """Generates the demo's events a period at a time, with planted incidents."""

    def __init__(self, seed: int, start: float) -> None:
        self._random, self._start = np.random.default_rng(seed), start
        self._names = [f"sim-host-{number:03}" for number in range(_HOSTS)]
        self._values = self._random.random((_HOSTS, len(_ATTRIBUTES))).round(3)
        self._rates = self._random.uniform(0.5, 3, _HOSTS)
        self._distance = np.abs(self._values[:, None] - self._values).sum(axis=2)
        self._graph = nx.from_numpy_array((self._distance < _REACH) & ~np.eye(_HOSTS, dtype=bool))
        self._busy = [host for host, count in nx.triangles(self._graph).items() if count > 3]  # type: ignore[union-attr]
        self._intrusion: list[tuple[str, str]] = []
        self._attacked: list[int] = []
        self._sessions, self._links = np.random.default_rng([seed, 1]), list(self._graph.edges)

    def period(self, number: int) -> tuple[list[Event], str | None]:
        """Return the events of one period, and a sentence on any incident that began or ended in
        it."""
        time = self._start + number * PERIOD
        events = list(self._network(time)) if number == 0 else []
        step, news = (number - CALM) % CYCLE if number >= CALM else -1, None
        if step == 0:
            host = self._random.choice(self._busy)
            self._intrusion = self._odd_links(host)
            events += [Edge(*pair, time=time) for pair in self._intrusion]
            news = f"{self._names[host]} starts talking to two hosts quite unlike it"
        elif step == 2:
            host = self._sessions.choice(self._busy)
            intruder, stash = self._sessions.choice(list(self._graph[host]), 2, replace=False)
            events += self._session(intruder, host, stash, 2_500_000_000, time)
            news = (
                f"{self._names[intruder]} logs in to {self._names[host]}, which copies 2.5 GB out"
            )
        elif step == 3:
            host = self._random.choice(self._busy)
            self._attacked = [host, *self._graph[host]][:5]
            news = f"failed logins surge at {', '.join(self._names[h] for h in self._attacked)}"
        elif step == 7:
            events += [RemoveEdge(*pair, time=time) for pair in self._intrusion]
            news = f"{self._intrusion[0][0]} drops its odd links"
        elif step == 9:
            self._attacked, news = [], "the surge ends"
        user, host = self._links[self._sessions.integers(len(self._links))]
        events += self._session(user, host, user, int(self._sessions.integers(10**6)), time)
        rates = self._rates.copy()
        rates[self._attacked] += 12
        for name, count in zip(self._names, self._random.poisson(rates).tolist(), strict=True):
            events += [Count(name, STREAM, count, time=time)] * (count > 0)
        return [*events, Heartbeat(STREAM, time=time + PERIOD)], news

    def repairs(self) -> list[Event]:
        """Return events that remove any planted anomalous edges which an earlier run of the demo
        with this seed left behind."""
        pairs = (pair for host in self._busy for pair in self._odd_links(host))
        return [RemoveEdge(*pair, time=self._start) for pair in pairs]

    def _session(self, user: int, host: int, to: int, size: int, time: float) -> list[Event]:
        """Return the edges of a login and then a copy, between hosts that are linked already."""
        names = self._names
        return [
            Edge(names[user], names[host], type="LOGIN", time=time),
            Edge(names[host], names[to], {"bytes": size}, "COPY", time=time + PERIOD / 2),
        ]

    def _odd_links(self, host: int) -> list[tuple[str, str]]:
        far = np.argsort(self._distance[host])[-2:]
        return [(self._names[host], self._names[other]) for other in far]

    def _network(self, time: float) -> Iterator[Event]:
        for name, values in zip(self._names, self._values.tolist(), strict=True):
            place = [round(100 * value, 1) for value in values]  # hosts alike stand together
            facts = dict(zip((*_ATTRIBUTES, "x", "y"), values + place, strict=True))
            yield Node(name, "host", facts, time=time)
        for a, b in self._graph.edges:
            yield Edge(self._names[a], self._names[b], time=time)
