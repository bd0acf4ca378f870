"""Takes a scan's periods in turn, and raises its incidents. Holds all that the scan has learnt."""

from collections import deque
from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from itertools import groupby
from typing import Self

import numpy as np

from graphvigil.runtime.kernels import Array
from graphvigil.runtime.progress import Progress
from graphvigil.scanstats.arrays import Map
from graphvigil.scanstats.errors import ScanError
from graphvigil.scanstats.nodes import Nodes
from graphvigil.scanstats.surveillance.baseline.amending import amend
from graphvigil.scanstats.surveillance.baseline.expecting import expect
from graphvigil.scanstats.surveillance.baseline.learning import learn
from graphvigil.scanstats.surveillance.baseline.model import Baseline
from graphvigil.scanstats.surveillance.baseline.rows import Late, Observed, Row
from graphvigil.scanstats.surveillance.control import FAST, SLOW, Control
from graphvigil.scanstats.surveillance.detection.calibration import Calibration
from graphvigil.scanstats.surveillance.detection.candidates import Layout
from graphvigil.scanstats.surveillance.detection.judge import Judge, Testing, Trace
from graphvigil.scanstats.surveillance.detection.outbreaks import Stays
from graphvigil.scanstats.surveillance.detection.windows import Question, Windows, layout_of
from graphvigil.scoring.attributes import raw_value
from graphvigil.stream.alerts import Alert
from graphvigil.stream.detectors.incidents import Incident, Incidents
from graphvigil.stream.detectors.scan.calendar import calendar_of
from graphvigil.stream.detectors.scan.nodes import ScannedNodes
from graphvigil.stream.detectors.scan.reading import Reading
from graphvigil.stream.detectors.scan.reporting.evidence import Course
from graphvigil.stream.detectors.scan.reporting.incidents import Findings
from graphvigil.stream.detectors.scan.reporting.picture import Facts
from graphvigil.stream.detectors.scan.settings import ScanSettings
from graphvigil.stream.events.times import WEEK

WARM_UP, QUIET_PERIODS = Control.warm_up, Control.quiet
_TRACED = 200
_NO_MAP = Map(np.zeros(1, np.int64), np.empty(0, np.int32))


@dataclass
class Scanner:
    """Runs the stages of `scanstats.surveillance` on named nodes. It reads nothing but readings."""

    nodes: ScannedNodes
    baseline: Baseline
    calibration: Calibration = field(default_factory=Calibration)
    stays: Stays = field(default_factory=Stays)
    courses: dict[str, Course] = field(default_factory=dict)
    """By open incident."""
    ready: bool = False
    """Whether the last period could have raised an alert."""
    trace: list[tuple[int, Trace]] = field(default_factory=list)
    """Of the last periods."""

    def __post_init__(self) -> None:
        self.incidents = Incidents("", "cluster", QUIET_PERIODS)
        """Its detector stores these, and lends them to it."""
        self._layouts: dict[tuple[int, ...], Layout] = {}

    @classmethod
    def new(cls, name: str, settings: ScanSettings) -> Self:
        """One that has seen nothing."""
        scanner = cls(ScannedNodes(), Baseline.new(settings.design))
        scanner.incidents.detector = name
        return scanner

    def step(
        self,
        settings: ScanSettings,
        reading: Reading,
        progress: Progress,
        cluster: Executor | None = None,
        facts: Facts | None = None,
    ) -> tuple[list[Alert], dict[str, str]]:
        """Take the next period. Returns the alerts, and the problems of this period by name.

        Where a console shows the graph, a trace is kept, and alerts get pictures. Only drawing
        those asks for a node's `facts`.
        """
        design, baseline, control = settings.design, self.baseline, settings.design.control
        if not baseline.rows and reading.counts:
            self._learn_lull(settings, reading, progress)
        question = self._admit(settings, reading)
        if not (self.nodes.ids and (baseline.rows or reading.counts or reading.amendments)):
            if reading.vouched:
                baseline.silence.note(control, reading.period)
            return [], {}
        graph = self.layout(settings, reading.period).links
        try:
            row = expect(design, baseline, self._observed(settings, reading), graph)
        except ScanError as error:
            return [], {"model": f"Nothing is scanned: {error}."}
        amended = amend(design, baseline, self._late(settings, reading))
        stated = bool(reading.baselines) or settings.baseline == "population"
        stated |= self.ready and row.missing
        self.ready = stated or baseline.periods >= control.warm_up
        alerts, problems = list[Alert](), dict[str, str]()
        if stated or baseline.periods >= control.settled:
            if row.missing:
                problems["no_counts"] = _no_counts(settings, row)
            textbook = settings.replicates if settings.calibration == "monte-carlo" else None
            testing = Testing(settings.alpha, textbook, progress, cluster)
            try:
                alerts = self._scan(settings, question, testing, amended, facts)
            except ScanError as error:
                problems["model"] = f"Nothing is scanned: {error}"
        deque(amended, 0)  # Late counts are learnt even where nothing is scanned.
        watched = self.members(self.incidents.open)
        learn(design, baseline, watched)
        if settings.baseline != "population" and not row.missing:
            self._accept(control, row, watched)
        newest = (self.nodes.spans[-1].first,)
        self._layouts = {key: layout for key, layout in self._layouts.items() if key == newest}
        return alerts, problems

    def members(self, incidents: Iterable[Incident]) -> Array:
        """By node, whether it is in one of those."""
        members = np.zeros(len(self.nodes.ids), bool)
        members[self.nodes.places_of(node for i in incidents for node in i.nodes)] = True
        return members

    def layout(self, settings: ScanSettings, last: int, length: int = 1) -> Layout:
        """The graph of every edge that was alive in a window."""
        spans = self.nodes.within(last, length)
        if (key := tuple(span.first for span in spans)) not in self._layouts:
            keys = np.concatenate([span.edges for span in spans])
            edges = np.column_stack([keys >> 32, keys & 0xFFFFFFFF])
            control, nodes = settings.design.control, len(self.nodes.ids)
            self._layouts[key] = layout_of(control, edges, nodes, settings.hubs, settings.limit)
        return self._layouts[key]

    def _learn_lull(self, settings: ScanSettings, first: Reading, progress: Progress) -> None:
        """Learn the zeros of a feed that ran for a whole warm-up before it counted anything.
        If it then counts at a crowd of nodes, it has only now been connected."""
        lulls, self.baseline.silence.lulls = self.baseline.silence.lulls, []
        control, (start, last) = settings.design.control, lulls[-1] if lulls else (0, 0)
        counting = sum(map(bool, first.counts.values()))
        rare = last - start >= control.warm_up and counting < control.crowd
        if rare and not first.baselines and settings.baseline != "population":
            zeros = dict.fromkeys(first.counts, 0.0)
            for period in range(max(start, last - control.revised), last + 1):
                quiet = replace(first, period=period, counts=zeros, amendments=[], vouched=True)
                self.step(settings, quiet, progress)

    def _admit(self, settings: ScanSettings, reading: Reading) -> Question:
        scanned, control, lengths = self.nodes, settings.design.control, settings.window_lengths
        pinned = {*settings.compiled.ids, *(node for i in self.incidents.open for node in i.nodes)}
        memory = max(control.revised, 2 * WEEK / settings.period)
        if moved := scanned.admit(reading, pinned, lengths[-1], memory, settings.needs_whole_graph):
            self.baseline.reindex(control, *moved)
            self.stays.reindex(moved[0])
            self._layouts = {}
        columns = {
            name: scanned.by_node(values, np.nan) for name, values in reading.columns.items()
        }
        nodes = Nodes(scanned.ids, _NO_MAP, columns=columns, code=raw_value)
        limits, layout = (settings.limit, settings.max_radius), partial(self.layout, settings)
        return Question(settings.compiled, *limits, lengths, nodes, layout)

    def _observed(self, settings: ScanSettings, reading: Reading) -> Observed:
        given = reading.baselines, reading.denominators, reading.columns.get("population", {})
        return Observed(
            calendar_of(settings.periods, reading.period),
            self.nodes.by_node({**dict.fromkeys(reading.absent, np.nan), **reading.counts}, 0.0),
            len(reading.counts),
            reading.vouched,
            *(self.nodes.by_node(values, np.nan) for values in given),
        )

    def _late(self, settings: ScanSettings, reading: Reading) -> list[Late]:
        late, ordered = [], sorted(reading.amendments, key=lambda amendment: amendment.period)
        for period, group in groupby(ordered, lambda amendment: amendment.period):
            _, names, *numbers = zip(*group, strict=True)
            calendar, nodes = calendar_of(settings.periods, period), self.nodes.places_of(names)
            late.append(Late(calendar, nodes, *np.array(numbers, float)))
        return late

    def _scan(
        self,
        settings: ScanSettings,
        question: Question,
        testing: Testing,
        amended: Iterable[Row],
        facts: Facts | None,
    ) -> list[Alert]:
        """Look again at each period that gained counts, follow the open incidents, and then search
        the newest period."""
        design, rows, incidents = settings.design, self.baseline.rows, self.incidents
        look = partial(Windows, design, question, self.baseline)
        windows, findings = look(rows), Findings(settings, self.nodes, facts)
        judge = Judge(design.control, testing, self.calibration, windows)
        rebuilt = deque[Row](maxlen=design.window)
        for late in amended:
            rebuilt.extend([late] * (late.period < rows[0].period))
            then = look([row for row in (*rebuilt, *rows) if row.period <= late.period])
            findings.search(then, judge, late.reported, self.ready)
            windows.forget()
        taken = np.zeros(len(self.nodes.ids), bool)
        if not rows[-1].missing:
            taken = findings.follow(windows, judge, incidents.open)
        findings.search(windows, judge, taken, self.ready)
        if 3 * taken.sum() < len(taken) and not rows[-1].missing:
            judge.learn()
        if facts:
            self.trace = [*self.trace[1 - _TRACED :], (windows.period, judge.trace(self.ready))]
        alerts = findings.alerts(windows, incidents, self.courses)
        if self.ready:
            opened = (alert.evidence["p_value"] for alert in alerts if alert.status == "firing")
            self.calibration.count(design.control, testing.alpha, min(opened, default=None))
        return alerts

    def _accept(self, control: Control, row: Row, watched: Array) -> None:
        """Take the level of a node that has long been steady in an incident as its new one."""
        watched = watched & np.isnan(row.stated) if len(row.stated) else watched
        nodes, levels = self.stays.settled(control, row, watched)
        self.baseline.accept(nodes, levels)
        for node, level in zip(nodes.tolist(), levels.tolist(), strict=True):
            name, scale = self.nodes.ids[node], float(row.base[node]) * row.turned_out
            owner = next(i.name for i in self.incidents.open if name in i.nodes)
            counts = level * scale, float(row.levels[SLOW, node]) * scale
            self.courses.setdefault(owner, Course()).accepted.setdefault(name, counts)


def _no_counts(settings: ScanSettings, row: Row) -> str:
    usual = row.common[FAST] * row.base.astype(float) @ row.levels[FAST]
    start = datetime.fromtimestamp(settings.periods.start(row.period), settings.timezone or UTC)
    return (
        f"{settings.subject}: {row.counts.sum():.10g} counted in the period from "
        f"{start.isoformat().replace('+00:00', 'Z')}, where about {usual:.0f} are usual. "
        "Is the feed running?"
    )
