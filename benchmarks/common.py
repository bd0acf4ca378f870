"""Timing, and the data sets as the product reads them."""

import resource
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace

from graphvigil.api.score import scored_query
from graphvigil.files.tables.events import graph_batches
from graphvigil.stream.detectors.matching.settings import ScoreSettings
from graphvigil.stream.settings.graph import GraphSettings
from tests.support.outside import DATA


@contextmanager
def timed():
    spent = SimpleNamespace()
    wall, cpu = time.perf_counter(), time.process_time()
    yield spent
    spent.wall, spent.cpu = time.perf_counter() - wall, time.process_time() - cpu


def peak_megabytes(usage=None):
    usage = usage or resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def files_of(name):
    return DATA / name / "nodes.csv", next((DATA / name).glob("edges.csv*"))


def scored(nodes, edges, template="triangle", **options):
    """`nodes` and `edges` are files or data frames."""
    settings = ScoreSettings(template=template)
    return scored_query(graph_batches(nodes, edges), settings, GraphSettings(), **options)


def scores_by_nodes(query):
    scorer = query.scorer
    nodes = scorer.matches.nodes
    return {tuple(query.ids(nodes[slot])): scorer.scores[slot] for slot in scorer.matches.slots}
