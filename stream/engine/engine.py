"""Events in, alerts out. No I/O and no clock, so `run`, `replay` and `demo` behave alike."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from graphvigil.scoring.attributes import LABEL
from graphvigil.scoring.solving import Progress, Solver, quietly
from graphvigil.stream.alerts import Alert
from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.scan.detector import ScanDetector
from graphvigil.stream.detectors.subgraph.detector import SubgraphDetector
from graphvigil.stream.detectors.subgraph.query import StandingQuery
from graphvigil.stream.detectors.subgraph.values import ScaledValues
from graphvigil.stream.errors import EventError, InputError
from graphvigil.stream.events.schema import Clock, Count, Edge, Event, Heartbeat
from graphvigil.stream.events.times import DAY, format_duration, format_time, in_zone, parse_time
from graphvigil.stream.graph.derived import Derived
from graphvigil.stream.graph.edges import STARTING
from graphvigil.stream.graph.limits import Limits
from graphvigil.stream.graph.live import LiveGraph

log = logging.getLogger(__name__)

Detector = SubgraphDetector | ScanDetector
Watch = Callable[[Detector], AbstractContextManager[Progress]]
"""Wraps each tick and each scan, so that a caller can time it, show it or abandon it."""

OUTCOMES = ("applied", "duplicate", "late", "ignored", "rejected")
_NEVER = -math.inf


def unwatched(detector: Detector) -> AbstractContextManager[Progress]:
    return nullcontext(quietly)


@dataclass
class Memory:
    """What the core holds beside the graph and the detectors."""

    clock: Clock = field(default_factory=lambda: Clock(_NEVER, _NEVER, 0.0))
    changed_at: float = _NEVER
    tidy_at: float = _NEVER
    event_ids: dict[float, list[str]] = field(default_factory=dict)
    """By a time that their events are no later than."""
    retired: dict[tuple[str, str], tuple[float, int] | None] = field(default_factory=dict)
    """The `last_opened` of detectors that are gone, so that no id recurs if one returns."""


class Engine:
    """Call `advance` with an event and its time, then `apply`.

    A `lasting` core keeps some attributes that nothing reads, since its detectors may change. It
    also makes what the console draws.
    """

    def __init__(
        self,
        settings: Settings,
        watch: Watch = unwatched,
        cluster: Executor | None = None,
        *,
        lasting: bool = False,
    ) -> None:
        self.settings, self._watch, self._cluster = settings, watch, cluster
        self.graph = LiveGraph(settings.graph.edge_ttl, lasting=lasting)
        self._limits = Limits(self.graph, settings.graph)
        self.values: ScaledValues | None = None
        self.subgraphs: list[SubgraphDetector] = []
        self.scans: list[ScanDetector] = []
        self.outcomes: Counter[tuple[str, str]] = Counter()
        """Events by operation and outcome."""
        self.rounds = 0
        """Ticks and scans so far."""
        self.memory = Memory()
        self._readers: dict[str | None, list[ScanDetector]] = {}
        self._edge_counters: list[ScanDetector] = []
        self.derived = (
            Derived(self.graph, settings.graph.derived) if settings.graph.derived else None
        )
        self._add_detectors(shown=lasting)
        # Whatever a repeat or an open period could still need is kept.
        self._span = settings.horizon + max(
            [0.0]
            + [2 * scan.settings.period + scan.ledger.grace for scan in self.scans]
            + [subgraph.settings.every for subgraph in self.subgraphs]
        )
        self._tick_at = _NEVER
        self._unread: set[str] = set()

    @property
    def memory(self) -> Memory:
        return self._memory

    @memory.setter
    def memory(self, memory: Memory) -> None:
        self._memory, self.clock = memory, memory.clock
        self._event_ids = set[str]().union(*memory.event_ids.values())

    @property
    def detectors(self) -> list[Detector]:
        return [*self.subgraphs, *self.scans]

    @property
    def watermark(self) -> float:
        return self.clock.complete - self.settings.grace

    @property
    def pending(self) -> bool:
        """Whether a graph change waits for a tick."""
        self.graph.flush()
        return any(map(self._scorable, self.subgraphs))

    def query_of(self, name: str | None) -> StandingQuery:
        """Of the subgraph detector with that name, or of the first."""
        for detector in self.subgraphs:
            if name in (None, detector.name):
                if detector.query is None:
                    raise InputError(f"`{detector.name}` has no scores: it had too many matches")
                return detector.query
        raise InputError(f"there is no subgraph detector{f' named `{name}`' if name else ''}")

    def start_from(self, events: Iterable[Event]) -> None:
        """Load the starting graph, in which untimed facts yield to any event and never expire."""
        for event in events:
            if math.isnan(event.time):
                event.time = STARTING
            event.time = in_zone(event.time, self.settings.timezone)
            self._change_graph(event)
            for scan in self._edge_counters if type(event) is Edge else ():
                if scan.settings.count == "new-peers":
                    scan.peers.know(event)  # type: ignore[arg-type]
        self._limits.room = 0
        if self.derived and self.derived.traffic.sent:
            self.derived.refresh(_NEVER)
        if self.values:
            self.values.fit(final=True)

    def apply(self, event: Event, front: float = _NEVER) -> None:
        """Raises `EventError`, having changed nothing, if the event must be set aside.

        `front` is the latest time that preceded the event in its own input.
        """
        event_id = event.event_id
        if event_id is not None and event_id in self._event_ids:
            self.outcomes[event.op, "duplicate"] += 1
            return
        try:
            self._limits.room -= 1
            if self._limits.room < 0:
                self._limits.check(event)
            if type(event) is Count:
                outcome = self._count(event, front)
            elif type(event) is Heartbeat:
                outcome = "applied"  # by `advance`
            else:
                self._check_age(event, front, self.settings.horizon)
                if self._edge_counters and type(event) is Edge:
                    self._count_edge(event, front)
                outcome = self._change_graph(event)
        except EventError:
            self.outcomes[event.op, "rejected"] += 1
            raise
        self.outcomes[event.op, outcome] += 1
        if event_id is not None:
            self._event_ids.add(event_id)
            step = self._span / 8
            self._memory.event_ids.setdefault((event.time // step + 1) * step, []).append(event_id)

    def advance(self, clock: Clock, coming: object = None) -> list[Alert]:
        """Run the ticks and close the periods that `clock` has passed.

        If the event that is `coming` is a heartbeat, it vouches for the periods that it closes.
        """
        if type(coming) is Heartbeat:
            self._heartbeat(coming)
        last = self.clock
        last.now = clock.now
        if clock.reached > last.reached:
            last.reached = clock.reached
        if clock.complete > last.complete:
            last.complete = clock.complete
        alerts: list[Alert] = []
        if self.derived and self.derived.traffic.due <= last.reached - self.settings.grace:
            self.derived.refresh(self.derived.traffic.due)
        if self._tick_at <= last.reached - self.settings.grace > _NEVER:
            alerts += self._run_ticks(last.reached - self.settings.grace)
        for scan in self.scans:
            if scan.ledger.book.due <= last.complete:
                alerts += self._close(scan, scan.ledger.closable(last.complete))
        if self._memory.tidy_at <= last.complete > _NEVER:
            self._tidy()
        return alerts

    def tick(self, *, waive_grace: bool = False) -> list[Alert]:
        """Score what is pending now. No grace is needed for `edge_ttl` once the input has ended."""
        watermark = self.clock.reached - (0 if waive_grace else self.settings.grace)
        if waive_grace and self.derived and not self.derived.traffic.refreshed:
            self.derived.refresh(watermark)
        alerts = [a for subgraph in self.subgraphs for a in self._tick(subgraph, watermark)]
        self.graph.flush(watermark)
        return alerts

    def finish(self) -> list[Alert]:
        """The input has ended for good: score what is pending and close the last period."""
        alerts = self.tick(waive_grace=True)
        for scan in self.scans:
            alerts += self._close(scan, max(self.clock.complete, scan.ledger.last_counted))
        return alerts

    def _add_detectors(self, shown: bool) -> None:
        settings, solver = self.settings, Solver(cluster=self._cluster)
        templates = [d.subgraph.template for d in settings.detectors if d.subgraph]
        read = {LABEL if name == "label" else name for s in settings.scans for name in s.columns}
        if templates:
            read |= {name for template in templates for name in template.attributes}
            declared = settings.graph.attributes
            if self.derived:
                own = self.derived.attributes
                declared = (
                    *(a for a in declared or () if a.name not in {d.name for d in own}),
                    *own,
                )
            self.values = ScaledValues(self.graph, declared, read)
        else:
            self.graph.keep_only(read)
        for detector in settings.detectors:
            if detector.subgraph and self.values:
                query = StandingQuery(self.graph, self.values, detector.subgraph, solver)
                self.subgraphs.append(
                    SubgraphDetector(detector.name, detector.subgraph, query, shown=shown)
                )
            elif detector.scan:
                scan = ScanDetector(
                    detector.name,
                    detector.scan,
                    self.graph,
                    settings.grace,
                    settings.horizon,
                    shown=shown,
                )
                self.scans.append(scan)
                stream = detector.scan.stream
                (self._readers.setdefault(stream, []) if stream else self._edge_counters).append(
                    scan
                )
        if len(self._readers) == 1:
            self._readers[None] = next(iter(self._readers.values()))

    def _change_graph(self, event: Event) -> str:
        self.graph.apply(event)
        self._memory.changed_at = max(self._memory.changed_at, event.time)
        if self.derived and type(event) is Edge:
            self.derived.note(event)
        return "applied"

    def _count_edge(self, edge: Edge, front: float) -> None:
        for scan, counts in [(scan, scan.counts_of(edge)) for scan in self._edge_counters]:
            for count in counts:
                scan.ledger.add(count, front)

    def _count(self, event: Count, front: float) -> str:
        scans = self._readers.get(event.stream)
        if scans is None and event.stream is None and self._readers:
            raise EventError(f"the count needs a `stream`: {', '.join(self.settings.streams)}")
        self._check_age(event, front, self._span)
        self.graph.note_count(event.node, event.time)
        if scans is None:
            if event.stream and event.stream not in self._unread and len(self._unread) < 100:
                self._unread.add(event.stream)
                log.warning("No detector scans the stream %.80r.", event.stream)
            return "ignored"
        outcome = "applied"
        for scan in scans:
            if not scan.ledger.add(event, front):
                outcome = "late"
        return outcome

    def _heartbeat(self, event: Heartbeat) -> None:
        for scan in self.scans:
            if event.stream in (None, scan.settings.stream):
                scan.ledger.book.heartbeat = max(scan.ledger.book.heartbeat, event.time)

    def _check_age(self, event: Event, front: float, horizon: float) -> None:
        complete = self.clock.complete
        watermark = (front if front > complete else complete) - self.settings.grace
        if event.time <= watermark - horizon:
            raise EventError(
                f"its time, {format_time(event.time)}, is past the horizon: more than "
                f"{format_duration(horizon)} behind the watermark, {format_time(watermark)}"
            )

    def _run_ticks(self, watermark: float) -> list[Alert]:
        due = sorted((d for d in self.subgraphs if d.due <= watermark), key=lambda d: d.due)
        # After a gap in time, what was gathered is scored before it expires.
        alerts = [alert for detector in due for alert in self._tick(detector, detector.due)]
        for detector in due:
            tick = detector.ticks.holding(watermark)
            if detector.due < detector.ticks.start(tick):
                alerts += self._tick(detector, detector.ticks.start(tick))
            detector.due = detector.ticks.start(tick + 1)
        self._tick_at = min((detector.due for detector in self.subgraphs), default=math.inf)
        return alerts

    def _scorable(self, detector: SubgraphDetector) -> bool:
        """Nothing can be scored before the derived attributes' first refresh."""
        valued = not self.derived or self.derived.traffic.refreshed
        return bool(valued and detector.query and detector.query.pending)

    def _tick(self, detector: SubgraphDetector, watermark: float) -> list[Alert]:
        self.graph.flush(watermark)
        if not self._scorable(detector):
            return []
        time = max(self._memory.changed_at, watermark)
        if self.clock.reached > _NEVER:  # an untimed node or a time ahead must not date the alert
            time = min(time, self.clock.reached) if time > _NEVER else self.clock.reached
        elif time == _NEVER:  # only the starting graph has been seen
            time = self.clock.now
        self.rounds += 1
        with self._watch(detector) as progress:
            return self._dated(detector.tick(time, progress), detector.settings.every)

    def _close(self, scan: ScanDetector, until: float) -> list[Alert]:
        alerts = []
        while scan.ledger.book.due <= until:
            self.rounds += 1
            with self._watch(scan) as progress:
                alerts += scan.close(until, progress, self._cluster)
        return self._dated(alerts, 2 * scan.settings.period + scan.ledger.grace)

    def _dated(self, alerts: list[Alert], usual_delay: float) -> list[Alert]:
        for alert in alerts:
            alert.backfill = parse_time(alert.time) < self.clock.now - max(DAY, usual_delay)
        return alerts

    def _tidy(self) -> None:
        step, before = self._span / 8, self.watermark - self._span
        self._memory.tidy_at = self.clock.complete + step
        if not self.subgraphs:
            self.graph.flush(self.watermark)
        self.graph.forget(before)
        for scan in self.scans:
            scan.forget(before)
        if self.values and not any(subgraph.query for subgraph in self.subgraphs):
            self.values.refresh()  # no detector is left to drain its backlog
        for time in [time for time in self._memory.event_ids if time <= before]:
            self._event_ids.difference_update(self._memory.event_ids.pop(time))
