import csv
import json

import numpy as np
import pytest

from graphvigil.files.tables.events import graph_batches
from graphvigil.scoring.adjacency import Adjacency
from graphvigil.scoring.outliers.matching import Matcher
from graphvigil.scoring.patterns.templates import template_from
from graphvigil.stream.events.columns import events_of
from tests.support.outside import data
from tests.support.running import cli


def test_four_area_triangles():
    files = [f"--{name}={data('four_area') / name}.csv" for name in ("nodes", "edges")]
    result = json.loads(
        cli("score", *files, "--template=triangle", "--all", "--format=json").stdout
    )
    assert result["match_count"] == 86_390
    assert (result["mean"], result["deviation"]) == pytest.approx((0.063551, 0.116175), abs=1e-6)
    assert sum(match["outlier"] for match in result["matches"]) == 184
    scores = {frozenset(match["nodes"]): match["score"] for match in result["matches"]}
    with (data("four_area") / "triangle_scores.csv").open() as file:
        known = {
            frozenset(map(row.get, "abc")): float(row["score"]) for row in csv.DictReader(file)
        }
    assert len(known) == 300
    assert {match: scores[match] for match in known} == pytest.approx(known, abs=1e-6)


@pytest.mark.parametrize(("size", "count"), [(3, 86_390), (4, 130_389), (5, 272_900)])
def test_four_area_cliques_edge_by_edge(size, count):
    batches = graph_batches(None, data("four_area") / "edges.csv")
    ends = [(e.source, e.target) for batch in batches for e in events_of(batch)]
    ids, pairs = np.unique(ends, return_inverse=True)
    graph, matcher = Adjacency(len(ids)), Matcher(template_from(f"clique:{size}"))
    for present, expected in ((1, count), (0, 0)):
        changes = np.c_[pairs, np.full(len(pairs), present)].astype(np.int32)
        matcher.follow(graph, np.random.default_rng(present).permutation(changes))
        assert len(matcher.matches) == expected
