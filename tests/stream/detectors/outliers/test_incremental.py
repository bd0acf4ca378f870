"""After every tick, the live matches and scores equal an answer worked out from scratch."""

import math
import random
from itertools import combinations
from unittest.mock import patch

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphvigil import Monitor
from graphvigil.scoring.outliers.matches import BOUNDED
from graphvigil.stream.detectors.outliers import sample
from tests.support.inputs.events import ATTRIBUTES, random_events
from tests.support.monitors import detector_of
from tests.support.oracles import reference

TEMPLATES = {
    "triangle": (["ab", "bc", "ca"], [], {}),
    "a-b": (["ab"], [], {}),
    "path:3": (["ab", "bc"], [], {}),
    "cycle:4": (["ab", "bc", "cd", "da"], [], {}),
    "clique:4": (list(combinations("abcd", 2)), [], {}),
    "a-b, b-c, c-a, c-d": (["ab", "bc", "ca", "cd"], [], {}),
    "a-b-c, a!-c": (["ab", "bc"], ["ac"], {}),
    "(a:host)-b-(c:host)": (
        ["ab", "bc"],
        [],
        dict.fromkeys("ac", lambda node: node.get("label") == "host"),
    ),
    "a-b-c-a, c-d, d!-a where a.x >= 0.5 and d.team != red": (
        ["ab", "bc", "ca", "cd"],
        ["da"],
        {
            "a": lambda node: (node.get("x") or 0) >= 0.5,
            "d": lambda node: node.get("team") not in (None, "red"),
        },
    ),
}


def monitor_for(template, ttl=None, attributes=ATTRIBUTES, **subgraph):
    return Monitor(
        {
            "grace": 5,
            "graph": {"attributes": attributes, "edge_ttl": ttl},
            "detectors": [
                {"name": "d", "subgraph": {"template": template, **subgraph}},
                {"name": "s", "scan": {"stream": "cases"}},
            ],
        }
    )


def live_scores(monitor):
    return {frozenset(m["nodes"]): m["score"] for m in monitor.scores()["matches"]}


@pytest.mark.slow
@given(
    seed=st.integers(0, 10**6),
    template=st.sampled_from(sorted(TEMPLATES)),
    ttl=st.sampled_from([None, 12]),
    c=st.sampled_from([100, 14, 3, 1]),
    grid=st.sampled_from([2, 4, 1000]),
)
def test_every_tick_equals_scoring_from_scratch(seed, template, ttl, c, grid):
    draw = random.Random(seed)
    names = [f"n{i}" for i in range(draw.randint(5, 10))]
    monitor, seen = monitor_for(template, ttl, c=c, every=draw.choice([1, 100])), []
    for event in random_events(draw, names, 90, grid):
        monitor.feed(event)
        seen.append(event)
        if draw.random() < 0.12:
            monitor.tick()
            watermark = max(event["time"] for event in seen) - 5
            graph = reference.graph_after(seen, ttl or math.inf, watermark)
            found = reference.matches(graph, *TEMPLATES[template])
            expected = reference.scores(graph, found, ATTRIBUTES, c)
            assert live_scores(monitor) == pytest.approx(expected, abs=1e-6)


@pytest.mark.slow
@given(
    seed=st.integers(0, 10**6),
    c=st.sampled_from([100, 20, 5]),
    limit=st.sampled_from([10, 13, 500]),
    grid=st.sampled_from([3, 1000]),
)
def test_single_updates_among_neighbours_keep_scores_exact(seed, c, limit, grid):
    """Larger neighbourhoods, where optima are kept unsolved, and hubs are sampled."""
    draw = random.Random(seed)
    names = [f"n{i}" for i in range(20)]
    monitor = monitor_for("(a:key)-(b:key)", c=c, max_neighbourhood=limit)
    seen = list(random_events(draw, names, 0, grid))
    seen += [{"op": "node", "time": 0, "id": name, "label": "key"} for name in names[:3]]
    pairs = [p for p in combinations(names, 2) if draw.random() < (0.7 if p[0] < "n2" else 0.2)]
    seen += [{"op": "edge", "time": 0, "source": a, "target": b} for a, b in pairs]
    monitor.feed(seen)
    for _ in range(12):
        monitor.tick()
        graph = reference.graph_after(seen)
        keys = dict.fromkeys("ab", lambda node: node.get("label") == "key")
        expected = reference.scores(
            graph, reference.matches(graph, ["ab"], [], keys), ATTRIBUTES, c, limit
        )
        assert live_scores(monitor) == pytest.approx(expected, abs=1e-6)
        for _ in range(draw.choice([1, 1, 3])):
            a, b = draw.sample(names, 2)
            op = "remove_edge" if graph.has_edge(a, b) else "edge"
            seen.append({"op": op, "time": 0, "source": a, "target": b})
            if draw.random() < 0.15:
                seen[-1] = {
                    "op": "node",
                    "time": 0,
                    "id": a,
                    "attrs": {"x": draw.choice([0.5, None])},
                }
            monitor.feed(seen[-1])


@pytest.mark.slow
@settings(max_examples=25)
@given(
    seed=st.integers(0, 10**6),
    template=st.sampled_from(["triangle", "a-b"]),
    threshold=st.sampled_from([0.05, 0.21, 0.37]),
    c=st.sampled_from([100, 14, 3]),
    grid=st.sampled_from([4, 1000]),
)
@patch.object(sample, "FEW", 2)
def test_under_a_fixed_threshold_bounds_miss_no_outlier(seed, template, threshold, c, grid):
    """With a sample of two, all else that is no outlier may be settled by a bound."""
    draw, seen = random.Random(seed), []
    monitor = monitor_for(template, c=c, threshold=threshold, every=100)
    for event in random_events(draw, [f"n{i}" for i in range(11)], 80, grid):
        monitor.feed(event)
        seen.append(event)
        if draw.random() < (0.4 if len(seen) > 75 else 0.03):
            monitor.tick()
            graph, watch = reference.graph_after(seen), detector_of(monitor).watch
            found = reference.matches(graph, *TEMPLATES[template])
            expected = reference.scores(graph, found, ATTRIBUTES, c)
            scorer, ids = watch.query.scorer, watch.findings.listing.ids
            assert len(scorer.matches) == len(expected)
            for slot in scorer.matches.slots:
                true, known = (
                    expected[frozenset(ids(scorer.matches.nodes[slot]))],
                    scorer.scores[slot],
                )
                if scorer.matches.status[slot] == BOUNDED:
                    assert true - 1e-7 <= known <= threshold
                    assert not watch.thresholding.flagged[slot]
                else:
                    assert known == pytest.approx(true, abs=1e-6)
                    assert watch.thresholding.flagged[slot] or known <= threshold
            top = detector_of(monitor).top_matches(4)["matches"]
            highest = sorted(expected.values(), reverse=True)[:4]
            assert [match["score"] for match in top] == pytest.approx(highest, abs=1e-6)


@pytest.mark.slow
@settings(max_examples=10)
@given(seed=st.integers(0, 10**6))
def test_an_update_far_from_a_match_solves_no_lp_for_it(seed):
    """The LPs dirtied are at most those whose nodes, links or values really changed."""
    draw = random.Random(seed)
    graph = nx.relabel_nodes(nx.random_geometric_graph(40, 0.22, seed=seed), str)
    monitor = monitor_for("triangle", attributes={"x": [0, 1], "y": [0, 1]})
    for node, (x, y) in graph.nodes(data="pos"):
        graph.nodes[node].update(x=x, y=y)
        monitor.feed({"op": "node", "time": 0, "id": node, "attrs": {"x": x, "y": y}})
    monitor.feed({"op": "edge", "time": 0, "source": a, "target": b} for a, b in graph.edges)
    monitor.tick()
    detector = detector_of(monitor)

    def problems():
        for match in reference.matches(graph, ["ab", "bc", "ca"]):
            near = graph.subgraph(reference.neighbourhood(graph, match, "xy"))
            facts = frozenset(near.nodes(data="x")), frozenset(map(frozenset, near.edges))
            yield match, frozenset(near), facts

    for _ in range(6):
        before, dirtied, solved = set(problems()), detector.work.dirtied, detector.work.solved
        a, b = draw.sample(sorted(graph), 2)
        if draw.random() < 0.3:
            graph.nodes[a]["x"] = draw.random()
            monitor.feed({"op": "node", "time": 0, "id": a, "attrs": {"x": graph.nodes[a]["x"]}})
        else:
            op = "remove_edge" if graph.has_edge(a, b) else "edge"
            (graph.remove_edge if graph.has_edge(a, b) else graph.add_edge)(a, b)
            monitor.feed({"op": op, "time": 0, "source": a, "target": b})
        monitor.tick()
        changed = {nodes for _, nodes, _ in set(problems()) - before}
        assert detector.work.solved - solved <= detector.work.dirtied - dirtied <= len(changed)


def test_a_change_that_is_undone_before_the_tick_costs_nothing():
    monitor = monitor_for("triangle")
    monitor.feed(random_events(random.Random(1), list("abcdefg"), 60, 100))
    monitor.tick()
    detector = detector_of(monitor)
    before, dirtied = live_scores(monitor), detector.work.dirtied
    assert before
    for op in ("edge", "remove_edge"):
        monitor.feed({"op": op, "time": 18, "source": min(min(before)), "target": "z"})
    monitor.tick()
    assert (live_scores(monitor), detector.work.dirtied) == (before, dirtied)
