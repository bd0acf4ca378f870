"""What the scan finds, and how often it cries wolf."""

import networkx as nx
import numpy as np

from benchmarks.common import DATA
from graphvigil.files.records import COUNTS, count_events, graph_events
from graphvigil.files.table import Table
from stream.core import Core
from stream.events import Count, Edge
from stream.replay import Replay
from stream.settings.service import Settings
from stream.times import WEEK


def _alarm_rate(edges, counts, statistic):
    scan = {"stream": "s", "period": WEEK, "statistic": statistic}
    replay = Replay(Core(Settings(detectors=[{"name": "d", "scan": scan}])))
    replay.core.start_from(edges)
    for count in counts:
        replay.feed(count, 0.0)
    replay.finish(0.0)
    alarms = sum(a.status == "firing" and a.kind == "cluster" for a in replay.take_alerts())
    return alarms / ((counts[-1].time - counts[0].time) / WEEK + 1)


def alarms():
    """The share of periods in which an incident opens, where 1% is asked for."""
    random, periods = np.random.default_rng(2), 2000
    grid = [
        Edge(str(a), str(b))
        for a, b in nx.convert_node_labels_to_integers(nx.grid_2d_graph(6, 6)).edges
    ]
    level = random.uniform(2, 30, 36) * np.ones((periods, 1))
    rates = {
        "Poisson": level,
        "negative binomial": level * random.gamma(3, 1 / 3, level.shape),
        "yearly season": level * (1 + 0.6 * np.sin(np.arange(periods) * 2 * np.pi / 52))[:, None],
        "mostly zeros": np.full(level.shape, 0.1),
    }
    folder = DATA / "chickenpox"
    pox = list(count_events(Table(folder / "counts.csv", COUNTS)))
    streams = {"chickenpox": (list(graph_events(None, folder / "edges.csv")), pox)}
    for name, rate in rates.items():
        cells = np.ndenumerate(random.poisson(rate))
        streams[name] = (
            grid,
            [Count(str(n), value=float(c), time=t * WEEK) for (t, n), c in cells if c],
        )
    for name, stream in streams.items():
        print(
            f"{name}:",
            ", ".join(f"{s} {_alarm_rate(*stream, s):.1%}" for s in ("poisson", "kulldorff")),
        )
