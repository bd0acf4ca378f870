"""Lists a rule's matches in a history, once."""

import logging
import math
import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from graphvigil.files.logs import EventFile, holds_events, holds_records, records_table
from graphvigil.files.tables.events import graph_batches, graph_tables
from graphvigil.runtime.progress import Progress, quietly
from graphvigil.scoring.rules import recording
from graphvigil.scoring.rules.contradictions import contradiction
from graphvigil.scoring.rules.grouping.episodes import EXAMPLES
from graphvigil.scoring.rules.grouping.layout import ENDED, MEMBER
from graphvigil.scoring.rules.matcher import RuleMatcher, Step
from graphvigil.scoring.rules.plan import MAX_WORK, Limits
from graphvigil.scoring.rules.rule import Rule
from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.matching.details import Details
from graphvigil.stream.detectors.matching.feed import MatcherFeed
from graphvigil.stream.detectors.matching.intake import IndexedBatch
from graphvigil.stream.detectors.matching.names import Names
from graphvigil.stream.detectors.matching.numbers import Misfits, Numbers
from graphvigil.stream.detectors.matching.templates import RuleSettings
from graphvigil.stream.detectors.rule import evidence
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.batch import Batch
from graphvigil.stream.settings.ignoring import NOBODY, Ignore
from graphvigil.stream.settings.tables import TableSettings

log = logging.getLogger(__name__)

LISTING_WORK = 100 * MAX_WORK
"""The most steps of search from one edge in a one-off command, which can afford more than a
service."""


class MatchSettings(RuleSettings):
    """The settings of `graphvigil match` and `graphvigil.match`."""

    ignore: Ignore = NOBODY
    max_work: int = Field(LISTING_WORK, ge=1000, le=1_000_000_000)


def history_of(
    nodes: Any, edges: Any, tables: TableSettings, rule: MatchSettings
) -> Iterator[Batch]:
    """Yield the events to match in: those of a node table, then of an edge table, a system's
    log or an event file."""
    is_json = isinstance(edges, str | os.PathLike) and holds_events(Path(edges))
    if is_json and holds_records(Path(edges)):
        is_json, edges = False, records_table(Path(edges), tables)
    if not is_json:
        absent = rule.not_followed_by or rule.not_preceded_by
        timed = rule.in_order or rule.within is not None or bool(absent)
        for events in graph_tables(nodes, edges, tables, alone=True, timed=timed):
            if events.doubt and np.ptp(events.times) < (rule.within or 0):
                raise InputError(f"{events.name}: its times look like {events.doubt}")
            events.warn_of_doubt()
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
) -> dict[str, Any]:
    """Match a rule in some events, and return what `match --format json` prints. It lists the first
    `top` matches or groups by time, or all of them."""
    rule = settings.rule(settings.ignore)
    rule = rule if rule.having else replace(rule, group_by=(), group_values=())
    limits = Limits(max_work=settings.max_work, max_matches=settings.max_matches, patience=10)
    matcher = RuleMatcher(rule, limits, grouping=bool(rule.having))
    feed, total = MatcherFeed(matcher, details := Details()), 0
    names, numbers, misfits, timed = Names(rule), Numbers(rule), list[Misfits](), False
    end = -math.inf
    for batch in batches:
        batch["place"][:] = np.where(np.isnan(batch["time"]), -math.inf, batch["time"])
        names.note(intake := IndexedBatch(batch))
        misfits += numbers.misfits(intake)
        total += feed.take(intake)
        end = float(intake.times.max(initial=end, where=~batch["undated"]))
        timed = timed or bool((intake.times[intake.edges] > -math.inf).any())
    check_names(rule, names)
    _check_numbers(numbers, misfits)
    if not timed and (rule.in_order or (rule.within or math.inf) < math.inf):
        raise InputError("`within` and `in_order` need edges with a `time`, and these have none")
    hubs = set[str]()

    def steps() -> Iterator[Step]:
        finished = False
        while not finished:
            step = matcher.step(end, math.inf, final=True)
            if (step.news["kind"] == recording.REFUSED).any():
                raise InputError(
                    f"the template {rule.template.text} has more than {limits.max_matches:,} "
                    "matches; narrow it, or raise max_matches"
                )
            hubs.update(hub for _, hub in step.hubs)
            yield step
            progress(total - matcher.waiting, total)
            finished = step.finished

    count, entries = (_groups if rule.having else _matches)(matcher, details, steps(), top)
    warn_of_hubs(hubs, limits.max_work)
    return {"match_count": count, "matches": entries} | ({"hubs": sorted(hubs)} if hubs else {})


def warn_of_hubs(hubs: Collection[str], max_work: int) -> None:
    """Warn that matches may be missing at these nodes, where a search reached `max_work`."""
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


def _matches(
    matcher: RuleMatcher, details: Details, steps: Iterable[Step], top: int | None
) -> tuple[int, list[evidence.Shown]]:
    """Return the number of matches, and the first `top`. A set of nodes that matches, ends and
    matches again is listed once."""
    rule, count, seen = matcher.rule, 0, set[int]()
    entries: list[evidence.Shown] = []
    for step in steps:
        born = step.news["about"][step.news["kind"] == recording.BORN]
        if rule.within is None:
            keys, first = np.unique(matcher.keys(born), return_index=True)
            born = born[np.sort(first[[key not in seen for key in keys.tolist()]])]
            seen.update(keys.tolist())
        count += len(born)
        for entry in evidence.shown(matcher, details, born[: top and top - len(entries)]):
            time = evidence.dated(max(evidence.times_in(entry), default=-math.inf))
            entries.append(
                entry
                | {
                    "time": time,
                    "summary": evidence.in_words(entry) + evidence.absences_in_words(rule),
                }
            )
    return count, entries


def _groups(
    matcher: RuleMatcher, details: Details, steps: Iterable[Step], top: int | None
) -> tuple[int, list[evidence.Shown]]:
    """Return the number of groups that met `having`, and the first `top`. A group's entry has the
    first time that it met the rule, and the aggregates as of then."""
    rule, entries = matcher.rule, dict[int, evidence.Shown]()
    counts: dict[int, list[int]] = {}
    for step in steps:
        rows = step.notices.rows
        matches = iter(evidence.shown(matcher, details, rows["match"][rows["kind"] == MEMBER]))
        notices = zip(rows.tolist(), step.notices.values, strict=True)
        for (time, key, count, kind, _), values in notices:
            if key not in counts and (top is None or len(entries) < top):
                entries[key] = {"nodes": set(), "matches": [], "time": time}
            episodes = counts.setdefault(key, [0])
            episodes[-1:] = [count, 0] if kind == ENDED else [count]
            match = next(matches) if kind == MEMBER else None
            if match and (entry := entries.get(key)):
                entry["nodes"].update(match["nodes"])
                entry.setdefault("aggregates", evidence.aggregates_of(rule, values))
                if len(entry["matches"]) < EXAMPLES:
                    entry["matches"].append(match)
    return len(counts), [_group(rule, entry, sum(counts[key])) for key, entry in entries.items()]


def _group(rule: Rule, entry: evidence.Shown, count: int) -> evidence.Shown:
    group = evidence.group_of(rule, entry["matches"][0])
    return {
        "nodes": sorted(entry["nodes"]),
        "roles": group,
        "edges": [edge for match in entry["matches"] for edge in match["edges"]],
        "time": evidence.dated(entry["time"]),
        "aggregates": entry["aggregates"],
        "match_count": count,
        "summary": evidence.group_in_words(rule, group, entry["aggregates"]),
    }
