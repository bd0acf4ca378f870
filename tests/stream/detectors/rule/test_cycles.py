"""Passing over the edges that close no cycle, against searching from every edge."""

import random

import pytest

from graphvigil.api.match import MatchSettings, listed
from graphvigil.scoring.rules import planning
from tests.support.oracles.rules import batch_from, edges_in
from tests.support.rules import edge

TEMPLATES = [
    "(a)-[*2..5]->(a)",
    "(a)-[*4..4]->(a)",
    "(a)-->(b)-->(c)-->(a), (c)-->(d)",
    "(a)-->(b)<--(c), (a)<--(b)",
    "(a)-->(b)-->(c)--(a)",
]


@pytest.mark.slow
@pytest.mark.parametrize("template", TEMPLATES)
@pytest.mark.parametrize("timing", [{}, {"within": 150}, {"within": 300, "in_order": True}])
def test_the_same_matches_are_found(template, timing, monkeypatch):
    draw = random.Random(f"{template}{timing}")
    nodes = ["hub"] * 20 + [f"n{number}" for number in range(150)]
    events = [
        edge(draw.choices(nodes, k=2), n // 3 * 3 + draw.randrange(-9, 9), attrs={"n": n})
        for n in range(600)
    ]

    def matches():
        found = listed([batch_from(events)], MatchSettings(template=template, **timing))
        return sorted(sorted(edges_in(match)) for match in found["matches"])

    quick = matches()
    monkeypatch.setattr(planning, "_way_back", lambda *_: 0)
    assert quick == matches() != []
