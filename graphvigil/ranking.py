"""Scores a graph once."""

import importlib.util
import logging
from collections.abc import Iterable
from concurrent.futures import Executor

from graphvigil.progress import Progress, quietly
from graphvigil.scoring.attributes import LABEL, Number
from graphvigil.scoring.baselines import METHODS, score_with
from graphvigil.scoring.matching import TooManyMatches
from graphvigil.scoring.solving import Solver
from graphvigil.stream.detectors.subgraph.listing import Listing
from graphvigil.stream.detectors.subgraph.query import StandingQuery
from graphvigil.stream.detectors.subgraph.settings import ScoreSettings
from graphvigil.stream.detectors.subgraph.values import ScaledValues, refuse_text
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.batch import Batch
from graphvigil.stream.graph.live import LiveGraph, as_starting
from graphvigil.stream.settings.graph import GraphSettings

log = logging.getLogger(__name__)


def scored_query(
    batches: Iterable[Batch],
    settings: ScoreSettings,
    graph: GraphSettings,
    method: str = "local",
    progress: Progress = quietly,
    workers: int | None = None,
    cluster: Executor | None = None,
) -> Listing:
    """The scored matches of the graph that `batches` build."""
    if method not in METHODS:
        raise InputError(f"the method is one of {', '.join(METHODS)}, not {method!r}")
    if method == "partition" and not importlib.util.find_spec("pymetis"):
        raise InputError("the partition method needs METIS: pip install pymetis")
    live = LiveGraph()
    values = ScaledValues(live, graph.attributes)
    query = StandingQuery(live, values, settings, Solver(workers, cluster))
    numeric = {a.name for a in graph.attributes or () if isinstance(a, Number)}
    for batch in batches:
        refuse_text(batch, numeric)
        live.apply(live.number(as_starting(batch)))
    if absent := sorted(settings.template.attributes - {LABEL, *live.columns}):
        raise InputError(f"the template tests the attribute `{absent[0]}`, which no node has")
    values.fit(final=True)
    query.take()
    try:
        query.follow(progress=progress)
    except TooManyMatches as error:
        raise InputError(
            f"the template {settings.template.text} has {error}; narrow it, or raise that limit"
        ) from None
    if method == "local":
        query.scorer.score(values.graph, progress)
    else:
        score_with(method, values.graph, query.scorer)
    if blind := query.blindness():
        log.warning("%s", blind)
    return Listing(live, values, settings, query.scorer)
