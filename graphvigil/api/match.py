"""Lists a rule's matches in a history, once."""

import logging
import math
import os
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field

from graphvigil.api.search import Search, can_be_sliced, indexed
from graphvigil.files.logs import EventFile, holds_events, holds_records, records_table
from graphvigil.files.pieces import batches_by_piece, is_large_parquet
from graphvigil.files.tables.events import graph_batches, graph_tables
from graphvigil.runtime.progress import Progress, quietly
from graphvigil.scoring.rules.contradictions import contradiction
from graphvigil.scoring.rules.plan import MAX_WORK, Limits
from graphvigil.scoring.rules.rule import Rule
from graphvigil.stream.archive.sorting import Sorter
from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.matching.intake import IndexedBatch
from graphvigil.stream.detectors.matching.names import Names
from graphvigil.stream.detectors.matching.numbers import Misfits, Numbers
from graphvigil.stream.detectors.matching.templates import RuleSettings
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.batch import Batch
from graphvigil.stream.settings.ignoring import NOBODY, Ignore
from graphvigil.stream.settings.tables import TableSettings
from graphvigil.stream.state.shelves import ScratchShelf

log = logging.getLogger(__name__)

LISTING_WORK = 100 * MAX_WORK
"""The most steps of search from one edge in a one-off command, which can afford more than a
service."""
IN_MEMORY = 2_000_000
"""So many events are searched without a temporary file."""


class MatchSettings(RuleSettings):
    """The settings of `graphvigil match` and `graphvigil.match`."""

    ignore: Ignore = NOBODY
    max_work: int = Field(LISTING_WORK, ge=1000, le=1_000_000_000)


def history_of(
    nodes: Any, edges: Any, tables: TableSettings, rule: MatchSettings
) -> Iterator[Batch]:
    """Yield batches of events for `match` to search: those of a node table, then of `edges`, which
    is a table, a JSON log or an event file."""
    is_json = isinstance(edges, str | os.PathLike) and holds_events(Path(edges))
    if is_json and holds_records(Path(edges)):
        is_json, edges = False, records_table(Path(edges), tables)
    absent = rule.not_followed_by or rule.not_preceded_by
    timed = rule.in_order or rule.within is not None or bool(absent)
    if not is_json and is_large_parquet(edges):
        yield from batches_by_piece(nodes, Path(edges), tables, rule.within, timed=timed)
        return
    if not is_json:
        for events in graph_tables(nodes, edges, tables, alone=True, timed=timed):
            events.refuse_steps_within(rule.within)
            yield from events.batches()
        return
    yield from graph_batches(nodes, None, tables)
    for batch in EventFile(Path(edges), Settings.model_construct(**dict(tables))).batches():
        for row, reason in batch.faults().items():
            raise InputError(f"{edges}, line {batch['offset'][row]}: {reason}")
        yield batch


def listed(
    batches: Iterable[Batch],
    settings: MatchSettings,
    top: int | None = None,
    progress: Progress = quietly,
    cluster: Executor | None = None,
) -> dict[str, Any]:
    """Match a rule in some events, and return what `match --format json` prints. It lists the first
    `top` matches or groups by time, or all of them.

    Many events are first sorted by time in a temporary file, so that only a window of them is ever
    in memory. A `cluster` then searches several slices of time at once.
    """
    rule = settings.rule(settings.ignore)
    rule = rule if rule.having else replace(rule, group_by=(), group_values=())
    limits = Limits(max_work=settings.max_work, max_matches=settings.max_matches, patience=10)
    if cluster and not can_be_sliced(rule):
        log.warning(
            "This search does not use the cluster: with --having, without --within, or with a `!` "
            "edge, a match depends on all the past."
        )
        cluster = None
    survey, held, sorter = _Survey(rule), list[IndexedBatch](), None
    for batch in batches:
        held.append(survey.noted(batch))
        if cluster or survey.events > IN_MEMORY:
            sorter = sorter or Sorter(ScratchShelf())
            while held:
                sorter.add(held.pop(0).batch)
    survey.check()
    search = Search(rule, limits, survey.earliest, survey.end, top)
    if not sorter:
        found = search.in_memory(held, progress)
    elif cluster:
        found = search.in_slices(sorter.blocks(), sorter.shelf.get, cluster, progress)
    else:
        found = search.in_blocks(sorter.blocks(), sorter.shelf.get, progress)
    warn_of_hubs(found.hubs, limits.max_work)
    hubs = {"hubs": sorted(found.hubs)} if found.hubs else {}
    return {"match_count": found.total, "matches": found.entries} | hubs


class _Survey:
    """Gathers a history's size, time span, and the names and values that a rule reads, to check
    that the rule suits the data."""

    def __init__(self, rule: Rule) -> None:
        self._rule, self._names, self._numbers = rule, Names(rule), Numbers(rule)
        self._misfits, self._timed = list[Misfits](), False
        self.events, self.earliest, self.end = 0, math.inf, -math.inf

    def noted(self, batch: Batch) -> IndexedBatch:
        """Add a batch's times, names and values to the summary of the history, and return the batch
        indexed for matching."""
        self._names.note(intake := indexed(batch))
        self._misfits += self._numbers.misfits(intake)
        self._timed = self._timed or bool((intake.times[intake.edges] > -math.inf).any())
        self.events, self.earliest = self.events + len(batch), min(self.earliest, intake.earliest)
        self.end = float(intake.times.max(initial=self.end, where=~batch["undated"]))
        return intake

    def check(self) -> None:
        """Raise `InputError` if the rule cannot match the events seen: it needs names, numbers or
        edge times that they lack."""
        rule = self._rule
        check_names(rule, self._names)
        _check_numbers(self._numbers, self._misfits)
        if not self._timed and (rule.in_order or (rule.within or math.inf) < math.inf):
            raise InputError(
                "`within` and `in_order` need edges with a `time`, and these have none"
            )


def warn_of_hubs(hubs: Collection[str], max_work: int) -> None:
    """Log a warning that matches through these nodes may be missing, because the search there hit
    its limit of `max_work` steps."""
    if hubs:
        log.warning(
            "Matches through %s may be missing: max_work, %s, is too little for an edge there.",
            ", ".join(sorted(hubs)[:10]) + " and others" * (len(hubs) > 10),
            f"{max_work:,}",
        )


def check_names(
    rule: Rule, names: Names, *, whole: bool = True, lenient: Collection[str] = ()
) -> None:
    """Refuse a rule that contradicts itself, or needs a type, label or attribute not in the data.

    Unless `names` are from the `whole` of the data, a missing name must also look like a typo. The
    `lenient` kinds of name are only warned of.
    """
    if why := contradiction(rule):
        raise InputError(f"the template {rule.template.text} can never match: {why}")
    for missing in names.missing():
        if missing.fatal and missing.kind not in lenient and (whole or missing.suspect < math.inf):
            raise InputError(f"the template {rule.template.text} cannot match. {missing.message}")
        if whole or missing.suspect < math.inf:
            log.warning("%s", missing.message)


def _check_numbers(numbers: Numbers, found: Iterable[Misfits]) -> None:
    """Refuse attributes that a rule reads as numbers, but which hold text such as "1,200". A word
    among real numbers gets only a warning."""
    doubts = dict[str, str]()
    for misfits in found:
        only_words = (misfits.attribute, misfits.of_edges) not in numbers.occurring
        for at, text in enumerate(misfits.texts):
            if only_words or any(map(str.isdigit, text)):
                raise InputError(misfits.message(at))
        doubts.setdefault(misfits.attribute, misfits.message(0))
    for doubt in doubts.values():
        log.warning("%s", doubt)
