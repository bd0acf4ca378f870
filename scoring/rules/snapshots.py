"""Snapshots of a rule's matcher: its nodes, edges and matches as plain tables, without the indexes
and without all that has ended.

Taking a snapshot and rebuilding from it is how a matcher is stored, and also how it frees memory.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.lib.recfunctions import repack_fields

from graphvigil.runtime.arrays import Array, Times
from graphvigil.scoring.arrays import distinct
from graphvigil.scoring.patterns.programs import STACK
from graphvigil.scoring.rules import occurrences as stored
from graphvigil.scoring.rules import recording
from graphvigil.scoring.rules.following import EVENT
from graphvigil.scoring.rules.grouping import layout as grouping
from graphvigil.scoring.rules.grouping.layout import Groups
from graphvigil.scoring.rules.grouping.streaks import EXAMPLES
from graphvigil.scoring.rules.occurrences import EdgeIndex
from graphvigil.scoring.rules.plan import DISTINCT, MAX, Plan
from graphvigil.scoring.rules.recording import MatchTable
from graphvigil.scoring.rules.rows import joined, picked
from graphvigil.scoring.rules.rule import Rule
from graphvigil.scoring.rules.tables import entries_of, table_of

_LASTING = [name for name, _ in grouping.LASTING]


@dataclass
class MatcherSnapshot:
    """The state of a rule's matcher as plain tables, in which nodes, edges and matches are named by
    their rows."""

    now: float
    gathered: float
    """The clock at the last news that the groups have read."""
    disturbed: float
    ids: list[str]
    nodes: Array
    node_values: Array
    node_times: Times
    occurrences: Array
    edge_values: Array
    removals: Array
    events: Array
    """Those that wait for their time to come."""
    event_values: Array
    matches: Array
    match_nodes: Array
    match_edges: Array
    match_values: Array
    groups: Array
    results: Array
    members: Array
    origin: tuple[float, float] = (np.inf, -np.inf)
    """See `RuleMatcher.origin`."""
    absent: list["MatcherSnapshot"] = field(default_factory=list)
    answers: list[list[Array]] = field(default_factory=list)
    """By absence: its matcher; and the `MatchFacts` of any answers, then when each was found."""


def blank(rule: Rule, plan: Plan) -> MatcherSnapshot:
    """Return the saved state of a new matcher for this rule: no nodes, edges, events or matches."""
    of_nodes, of_edges, terms = len(rule.node_features), len(rule.edge_features), len(rule.terms)
    return MatcherSnapshot(
        now=-np.inf,
        gathered=-np.inf,
        disturbed=-np.inf,
        ids=[],
        nodes=np.zeros(0, stored.NODE),
        node_values=np.zeros((0, of_nodes)),
        node_times=np.zeros((0, of_nodes)),
        occurrences=np.zeros(0, stored.OCCURRENCE),
        edge_values=np.zeros((0, of_edges)),
        removals=np.zeros(0, stored.REMOVAL),
        events=np.zeros(0, EVENT),
        event_values=np.zeros((0, max(of_nodes, of_edges))),
        matches=np.zeros(0, recording.MATCH),
        match_nodes=np.zeros((0, plan.variants["nodes"].max()), np.int32),
        match_edges=np.zeros((0, plan.variants["edges"].max()), np.int32),
        match_values=np.zeros((0, terms + len(plan.kept))),
        groups=np.zeros(0, list(grouping.LASTING)),
        results=np.zeros((0, terms + 2 * len(plan.totals))),
        members=np.zeros(0, grouping.MEMBERSHIP),
    )


def taken(
    plan: Plan,
    ids: list[str],
    state: tuple[EdgeIndex, MatchTable, Groups],
    queue: tuple[Array, Array],
    blanks: Array,
    forgotten: float,
) -> MatcherSnapshot:
    """Copy a rule matcher's nodes, edges, matches, groups and queued events into a snapshot,
    leaving out all that has ended. Removals, and attributes that were cleared, are left out if they
    are dated up to the time `forgotten`."""
    store, found, book = state
    rule, now = plan.rule, float(store.tally["now"][0])
    # An edge that is past its window is not held, and so needs no removal to outrank it.
    unheld = now - rule.retention if np.isfinite(now) and not rule.forbidden else -np.inf

    groups = book.groups[: book.state["groups"][0]]
    recent = ~(groups["last"] + rule.within + rule.lateness < now) & (groups["held"] > 0)
    lasting = recent | (groups["streak"] != 0)
    members = entries_of(book.members)
    matches = found.matches[: found.progress["matches"][0] * rule.recorded]
    matches = joined([matches])
    if rule.windowed:
        since, shown = np.full(len(groups), np.inf), groups["count"] - EXAMPLES
        since[recent] = (
            found.matches["time"][groups["newest"][recent]] - rule.within - rule.lateness
        )
        order = np.argsort(groups["key"])
        place = np.searchsorted(groups["key"][order], matches["key"])
        since, shown = (np.r_[column[order], 0][place] for column in (since, shown))
        matches["dropped"] |= matches["time"] < since
        matches["ordinal"] *= matches["ordinal"] > shown
        kept = np.flatnonzero(~matches["dropped"] | (matches["ordinal"] + matches["stage"] > 0))
    else:
        kept = np.flatnonzero(matches["alive"])

    occurrences = store.occurrences[: store.tally["occurrences"][0]]
    used, edge_numbers = _renumbering(occurrences["fits"] != 0, found.edges[kept])
    occurrences, events = picked(occurrences, used), joined(queue[:1])

    nodes, values, times = (
        a[: len(ids)] for a in (store.nodes, store.node_values, store.node_times)
    )
    says = (values != blanks) & ~np.isnan(values) | (times > forgotten)
    known = (says & (times < np.inf)).any(axis=1) | (nodes["removed"] > forgotten)
    ends = [table[end] for table in (occurrences, events) for end in ("source", "target")]
    present, numbers = _renumbering(known | (nodes["busy_until"] > now), *ends)
    for column in ends:
        column[:] = numbers[column]
    removals = entries_of(store.removals)
    return MatcherSnapshot(
        now=now,
        gathered=float(book.state["now"][0]),
        disturbed=float(store.tally["disturbed"][0]),
        ids=list(map(ids.__getitem__, present.tolist())),
        nodes=picked(nodes, present),
        node_values=values[present],
        node_times=times[present],
        occurrences=occurrences,
        edge_values=store.edge_values[used],
        removals=removals[removals["time"] >= max(forgotten, unheld)],
        events=events,
        event_values=queue[1].copy(),
        matches=picked(matches, kept),
        match_nodes=numbers[found.nodes[kept]],
        match_edges=edge_numbers[found.edges[kept]],
        match_values=found.values[kept],
        groups=repack_fields(picked(groups, lasting)[_LASTING]),
        results=book.results[: len(groups)][lasting],
        members=members[np.isin(members["streak"], groups["streak"]) & (members["until"] >= now)],
    )


def rewound(saved: MatcherSnapshot) -> MatcherSnapshot:
    """Return a copy of a rule matcher's saved state without its matches, and with its edges queued
    as events, so that they are matched anew."""
    live = saved.occurrences["fits"] != 0
    events = np.zeros(np.count_nonzero(live), EVENT)
    for name in ("time", "key", "serial", "source", "target", "fits"):
        events[name] = saved.occurrences[name][live]
    events["at"], values = -np.inf, np.zeros((len(events), saved.event_values.shape[1]))
    values[:, : saved.edge_values.shape[1]] = saved.edge_values[live]
    ended = "occurrences", "edge_values", "matches", "match_nodes", "match_edges", "match_values"
    return replace(
        saved,
        events=joined([events, saved.events]),
        event_values=np.concatenate([values, saved.event_values]),
        **{name: getattr(saved, name)[:0] for name in ended},
    )


def remnant(saved: MatcherSnapshot, blanks: Array, serial: int, time: float) -> MatcherSnapshot:
    """Cut a rule matcher's saved state down to a starting point for replaying archived events, to
    make up for the oldest ones, which the archive has dropped. It keeps the edges from before event
    number `serial`, each queued for its own time, and the nodes' attribute values up to `time`."""
    saved.occurrences["fits"] *= saved.occurrences["serial"] < serial
    start = rewound(replace(saved, events=saved.events[:0], event_values=saved.event_values[:0]))
    start.events["at"], fixed = start.events["time"], saved.node_times == np.inf
    for name in ("removed", "busy_until", "flooded_until", "spent_until"):
        start.nodes[name] = -np.inf
    return replace(
        start,
        now=-np.inf,
        gathered=-np.inf,
        disturbed=-np.inf,
        node_values=np.where(fixed | (saved.node_times <= time), saved.node_values, blanks),
        node_times=np.where(fixed, np.inf, -np.inf),
        **{name: getattr(saved, name)[:0] for name in ("removals", "groups", "results", "members")},
    )


def widened(saved: MatcherSnapshot, blank: MatcherSnapshot) -> MatcherSnapshot:
    """Pad the arrays of values in a rule matcher's `saved` state to as many columns as a new
    matcher's state, `blank`, has. A state stored in format 2 lacks the last columns, which hold
    totals."""
    wide = {}
    for name, fill in (("edge_values", np.nan), ("event_values", np.nan), ("results", 0.0)):
        if missing := getattr(blank, name).shape[1] - getattr(saved, name).shape[1]:
            wide[name] = np.pad(getattr(saved, name), ((0, 0), (0, missing)), constant_values=fill)
    return replace(saved, **wide)  # type: ignore[arg-type]


def _renumbering(wanted: Array, *references: Array) -> tuple[Array, Array]:
    """Choose the rows of a table to keep: those `wanted`, and those that `references` name. Returns
    them, and an array that maps old row numbers to new ones, in which -1 stays -1."""
    wanted = np.r_[wanted, False]
    for rows in references:
        wanted[rows] = True
    numbers = np.cumsum(wanted, dtype=np.int32) - 1
    numbers[-1] = -1
    return np.flatnonzero(wanted[:-1]), numbers


def rebuilt(plan: Plan, saved: MatcherSnapshot) -> tuple[EdgeIndex, MatchTable, Groups]:
    """Rebuild a matcher's indexes, matches and groups from a snapshot, whose arrays it takes over.
    The nodes' roles are left to the caller."""
    store, found = _store(plan, saved), _found(plan, saved)
    store.occurrences["match"] = -1
    chained = len(saved.matches) * plan.rule.chained
    recording.rechain(store.occurrences, found.edges, found.chains, chained)
    return store, found, _groups(plan, saved, found.matches)


def _store(plan: Plan, saved: MatcherSnapshot) -> EdgeIndex:
    occurrences, tally = saved.occurrences, np.zeros(1, stored.TALLY)
    tally["now"], tally["occurrences"] = saved.now, len(occurrences)
    tally["disturbed"], tally["searching"] = saved.disturbed, -np.inf
    if plan.rule.retention < np.inf:
        tally["retired"] = np.count_nonzero(
            occurrences["arrived"] + plan.rule.retention < saved.now
        )
    pairs = len(distinct(occurrences["source"].astype(np.int64) << 32 | occurrences["target"]))
    store = EdgeIndex(
        tally,
        saved.nodes,
        saved.node_values,
        saved.node_times,
        occurrences,
        saved.edge_values,
        around=np.zeros(2 * len(saved.nodes), stored.LIST),
        between=table_of(np.zeros(0, stored.LIST), pairs),
        pool=np.empty(8 * len(occurrences) + 1024, stored.ENTRY),
        keyed=table_of(np.zeros(0, stored.KEYED), int(occurrences["key"].astype(bool).sum())),
        removals=table_of(saved.removals),
        heap=np.zeros(len(occurrences) * (plan.rule.ttl < np.inf), stored.ENTRY),
        lookups=plan.lookups.copy(),
    )
    done, timed = 0, plan.rule.copies == 0
    while (done := stored.index_from(store, done, timed, plan.rule.ttl)) < len(occurrences):
        store = stored.with_room_to_index(store, (len(occurrences) - done) // 8)
    return store


def _found(plan: Plan, saved: MatcherSnapshot) -> MatchTable:
    progress, count = np.zeros(1, recording.PROGRESS), len(saved.matches)
    standing = np.ones(0 if plan.rule.windowed else count, recording.STANDING)
    standing["key"] = saved.matches["key"][: len(standing)]
    progress["matches"], progress["standing"], progress["refused"] = count, len(standing), -np.inf
    return MatchTable(
        progress,
        saved.matches,
        saved.match_nodes,
        saved.match_edges,
        np.empty_like(saved.match_edges),
        saved.match_values,
        table_of(standing),
        np.empty(count, np.int32),
        np.empty(0, recording.NEWS),
        np.empty(0, recording.LATE),
    )


def _groups(plan: Plan, saved: MatcherSnapshot, matches: Array) -> Groups:
    """Rebuild a rule's `group_by` groups of matches from a saved state. Each group's aggregates
    over its time window start empty and marked `broken`, to be recomputed when it is next
    tested."""
    count, terms = len(saved.groups), len(plan.terms)
    groups, places = np.zeros(count, grouping.GROUP), np.zeros(count, grouping.PLACE)
    groups[_LASTING] = saved.groups[_LASTING]
    groups["newest"], groups["unshown"], groups["broken"] = -1, -1, True
    groups["unchecked"], groups["waiting"] = groups["stale"] < np.inf, groups["news"]
    places["key"], places["group"] = groups["key"], np.arange(count) + 1
    matches["summed"], by_key = False, np.argsort(groups["key"])
    chains = (
        ("earlier", "newest", "time", ~matches["dropped"]),
        ("before", "unshown", "ordinal", matches["ordinal"] > 0),
    )
    for link, head, rank, chosen in chains:
        if len(order := np.flatnonzero(chosen)):
            order = order[np.lexsort((matches[rank][order], matches["key"][order]))]
            alike = matches["key"][order[1:]] == matches["key"][order[:-1]]
            ends = np.flatnonzero(np.r_[~alike, True])
            owners = by_key[np.searchsorted(groups["key"][by_key], matches["key"][order[ends]])]
            matches[link][order] = np.r_[-1, np.where(alike, order[:-1], -1)]
            groups[head][owners] = order[ends]
            if link == "earlier":
                matches["later"][order] = np.r_[np.where(alike, order[1:], -1), -1]
                groups["held"][owners] = np.diff(ends, prepend=-1)
    timed = np.flatnonzero(groups["leaving"] + plan.rule.within < np.inf)
    timers = np.zeros(len(timed), stored.ENTRY)
    timers["time"], timers["occurrence"] = groups["leaving"][timed] + plan.rule.within, timed
    shared = bool(((plan.terms["function"] > MAX) & (plan.terms["function"] != DISTINCT)).any())
    shared = shared or bool(plan.terms["of_gaps"].any())
    state, waiting = np.zeros(1, grouping.STATE), np.zeros((count, 2), np.int64)
    state["now"], state["groups"], state["heaped"] = saved.gathered, count, len(timers)
    for column, flag in enumerate(("unchecked", "news")):
        rows = np.flatnonzero(groups[flag])
        waiting[: len(rows), column], state[flag] = rows, len(rows)
    return Groups(
        state,
        groups,
        table_of(places),
        newer=np.zeros((count, terms)),
        moments=np.zeros((count, terms * shared), grouping.MOMENTS),
        results=saved.results,
        timers=timers[np.argsort(timers["time"], kind="stable")],
        older=np.zeros((len(matches), terms)),
        counters=table_of(np.zeros(0, grouping.COUNTER)),
        members=table_of(saved.members),
        waiting=waiting,
        notices=np.zeros(0, grouping.NOTICE),
        noticed=np.zeros((0, saved.results.shape[1])),
        stack=np.zeros(STACK),
        rows=np.zeros(2, np.int64),
        aged=np.zeros((1, 1)),
    )
