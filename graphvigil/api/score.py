"""Scores the matches of a template in a graph, once."""

import importlib.util
import logging
import math
from collections.abc import Iterable
from concurrent.futures import Executor

from graphvigil.api.match import LISTING_WORK, check_names, warn_of_hubs
from graphvigil.runtime.progress import Progress, quietly
from graphvigil.scoring.attributes import Number
from graphvigil.scoring.outliers.baselines import METHODS, score_with
from graphvigil.scoring.outliers.lp.solving import Solver
from graphvigil.scoring.outliers.matching import TooManyMatches
from graphvigil.scoring.rules.matcher import RuleMatcher
from graphvigil.scoring.rules.plan import Limits
from graphvigil.stream.archive.archive import Archive
from graphvigil.stream.detectors.matching.follower import Follower
from graphvigil.stream.detectors.matching.intake import IndexedBatch
from graphvigil.stream.detectors.matching.names import LABELS, Names
from graphvigil.stream.detectors.matching.narrowing import Narrowing
from graphvigil.stream.detectors.matching.settings import ScoreSettings
from graphvigil.stream.detectors.outliers.listing import Listing
from graphvigil.stream.detectors.outliers.query import StandingQuery
from graphvigil.stream.detectors.outliers.values import ScaledValues, refuse_text
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.batch import Batch
from graphvigil.stream.graph.live import LiveGraph, as_starting
from graphvigil.stream.settings.graph import GraphSettings
from graphvigil.stream.settings.ignoring import NOBODY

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
    """Build a graph from `batches`, then find and score the matches of the template in it."""
    if method not in METHODS:
        raise InputError(f"the method is one of {', '.join(METHODS)}, not {method!r}")
    if method == "partition" and not importlib.util.find_spec("pymetis"):
        raise InputError("the partition method needs METIS: pip install pymetis")
    live, archive = LiveGraph(), Archive()
    values = ScaledValues(live, graph.attributes)
    rule, narrowing = settings.rule(NOBODY), None
    if not settings.template.plain:
        limits = Limits(max_work=LISTING_WORK, max_matches=settings.max_matches)
        narrowing = Narrowing(Follower(RuleMatcher(rule, limits), math.inf), archive)
    names, settings = Names(rule), settings.on_the_simple_graph(NOBODY)
    query = StandingQuery(live, values, settings, Solver(workers, cluster), narrowing)
    numeric = {a.name for a in graph.attributes or () if isinstance(a, Number)}
    for batch in batches:
        refuse_text(batch, numeric)
        live.apply(live.number(as_starting(batch)))
        batch["place"][:] = batch["time"]
        if narrowing:
            archive.add(batch, 0.0)
            narrowing.observe()
        if not names.complete:
            names.note(IndexedBatch(batch))
    check_names(rule, names, lenient=[LABELS])
    values.fit(final=True)
    query.take()
    try:
        query.follow(progress=progress)
    except TooManyMatches as error:
        raise InputError(
            f"the template {settings.template.text} has {error}; narrow it, or raise that limit"
        ) from None
    if narrowing:
        warn_of_hubs({str(shortfall.hub) for shortfall in narrowing.shortfalls}, LISTING_WORK)
    if method == "local":
        query.scorer.score(values.graph, progress)
    else:
        score_with(method, values.graph, query.scorer)
    if blind := query.blindness():
        log.warning("%s", blind)
    return Listing(live, values, settings, query.scorer)
