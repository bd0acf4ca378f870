"""Scores a graph once."""

import importlib.util
import logging
import math
from collections.abc import Iterable
from concurrent.futures import Executor

from graphvigil.scoring.attributes import LABEL
from graphvigil.scoring.baselines import METHODS, score_with
from graphvigil.scoring.matching import TooManyMatches
from graphvigil.scoring.solving import Progress, Solver, quietly
from graphvigil.stream.detectors.subgraph.query import StandingQuery
from graphvigil.stream.detectors.subgraph.values import ScaledValues
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.schema import Event
from graphvigil.stream.graph.edges import STARTING
from graphvigil.stream.graph.live import LiveGraph
from graphvigil.stream.settings.subgraphs import GraphSettings, ScoreSettings

log = logging.getLogger(__name__)


def scored_query(
    events: Iterable[Event],
    settings: ScoreSettings,
    graph: GraphSettings,
    method: str = "local",
    progress: Progress = quietly,
    workers: int | None = None,
    cluster: Executor | None = None,
    *,
    named: bool = False,
) -> StandingQuery:
    """The scored matches of the graph that `events` build."""
    if method not in METHODS:
        raise InputError(f"the method is one of {', '.join(METHODS)}, not {method!r}")
    if method == "partition" and not importlib.util.find_spec("pymetis"):
        raise InputError("the partition method needs METIS: pip install pymetis")
    live = LiveGraph(named=named)
    values = ScaledValues(live, graph.attributes, settings.template.attributes)
    query = StandingQuery(live, values, settings, Solver(workers, cluster))
    for event in events:
        if math.isnan(event.time):
            event.time = STARTING
        live.apply(event)
    live.flush()
    if absent := sorted(settings.template.attributes - {LABEL, *live.columns}):
        raise InputError(f"the template tests the attribute `{absent[0]}`, which no node has")
    values.fit(final=True)
    try:
        query.match(progress)
    except TooManyMatches as error:
        raise InputError(
            f"the template {settings.template.text} has {error}; narrow it, or raise that limit"
        ) from None
    if method == "local":
        query.score(progress)
    else:
        score_with(method, values.graph, query.scorer)
    if blind := query.blindness():
        log.warning("%s", blind)
    return query
