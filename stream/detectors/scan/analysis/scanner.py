"""Takes each closed period through the statistical model, and raises a scan's incidents."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial, reduce
from itertools import filterfalse, groupby
from typing import Self

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.runtime.progress import Progress
from graphvigil.scanstats.arrays import Map
from graphvigil.scanstats.errors import ScanError
from graphvigil.scanstats.nodes import Nodes
from graphvigil.scanstats.surveillance.baseline.amending import amend
from graphvigil.scanstats.surveillance.baseline.expecting import expect
from graphvigil.scanstats.surveillance.baseline.learning import learn
from graphvigil.scanstats.surveillance.baseline.model import Baseline
from graphvigil.scanstats.surveillance.baseline.partial import from_known_parts, incomplete
from graphvigil.scanstats.surveillance.baseline.rows import Late, Observed, Row
from graphvigil.scanstats.surveillance.control import FAST, Control
from graphvigil.scanstats.surveillance.detection.calibration import Calibration
from graphvigil.scanstats.surveillance.detection.judge import Judge, Testing, Trace
from graphvigil.scanstats.surveillance.detection.layout import Layout, layout_of, union
from graphvigil.scanstats.surveillance.detection.outbreaks import Stays
from graphvigil.scanstats.surveillance.detection.windows import Question, Windows
from graphvigil.scoring.attributes import raw_value
from graphvigil.stream.alerts import Alert
from graphvigil.stream.detectors.incidents import Incident, Incidents
from graphvigil.stream.detectors.scan.analysis.lasting import LastingRises, Part
from graphvigil.stream.detectors.scan.calendar import calendar_of
from graphvigil.stream.detectors.scan.nodes import ScannedNodes
from graphvigil.stream.detectors.scan.reading import Reading, part_name, stratum_and_stream
from graphvigil.stream.detectors.scan.reporting.course import Course
from graphvigil.stream.detectors.scan.reporting.incidents import Findings, is_wide
from graphvigil.stream.detectors.scan.reporting.picture import Facts
from graphvigil.stream.detectors.scan.settings import ScanSettings
from graphvigil.stream.events.times import WEEK

WARM_UP, QUIET_PERIODS = Control.warm_up, Control.quiet
_TRACED = 200
_NO_MAP = Map(np.zeros(1, np.int64), np.empty(0, np.int32))


@dataclass
class Scanner:
    """The statistical state of a scan, such as its baselines and thresholds. It takes one period of
    counts at a time, finds unusual clusters with `scanstats.surveillance`, and learns from the
    period."""

    nodes: ScannedNodes
    baseline: Baseline
    calibration: Calibration = field(default_factory=Calibration)
    stays: Stays = field(default_factory=Stays)
    wave: Stays = field(default_factory=Stays.of_one)
    """How long, and how high, a rise of all nodes has lasted."""
    parts: dict[str, Part] = field(default_factory=dict)
    """By stream or stratum. `baseline` and `stays` are those of the total."""
    courses: dict[str, Course] = field(default_factory=dict)
    """The running totals of each open incident, by its name."""
    ready: bool = False
    """Whether the warm-up is over."""
    trace: list[tuple[int, Trace]] = field(default_factory=list)
    """The best scores and the thresholds of the last periods, for the console."""

    def __post_init__(self) -> None:
        self.incidents = Incidents("", "cluster", QUIET_PERIODS)
        """The open incidents. The detector stores them, and sets them before each step."""
        self._layouts: dict[tuple[int, ...], Layout] = {}
        self._columns: Mapping[str, Mapping[str, float]] = {}
        """The node attributes of the last reading."""

    @classmethod
    def new(cls, name: str, settings: ScanSettings) -> Self:
        """Build the scanner of the detector `name`, before its first period."""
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
        """Scan the next period's counts for clusters, and learn from them. Return the alerts, and
        this period's health problems by name.

        `facts` is given where a console shows the graph. The best scores are then kept for its
        charts, and alerts get pictures; `facts` is called only to draw those.
        """
        design, baseline, control = settings.design, self.baseline, settings.design.control
        if not baseline.rows and reading.counts:
            self._learn_lull(settings, reading, progress)
        self._admit(settings, reading)
        if not (self.nodes.ids and (baseline.rows or reading.counts or reading.amendments)):
            if reading.vouched:
                baseline.silence.note(control, reading.period)
            return [], {}
        try:
            row = expect(design, baseline, self._observed(settings, reading))
            readings = self._expect_parts(settings, reading, row)
        except ScanError as error:
            return [], {"model": f"Nothing is scanned: {error}."}
        amended = self._amended(settings, readings)
        stated = bool(reading.baselines) or settings.baseline == "population"
        stated |= self.ready and row.missing
        self.ready = stated or baseline.periods >= control.warm_up
        alerts, problems = list[Alert](), dict[str, str]()
        if stated or baseline.periods >= control.settled:
            problems |= self._silences(settings)
        if stated or design.scans(row):
            try:
                testing = testing_of(settings, progress, cluster)
                alerts = self._scan(settings, reading, testing, amended, facts)
            except ScanError as error:
                problems["model"] = f"Nothing is scanned: {error}"
        deque(amended, 0)  # Late counts are learnt even where nothing is scanned.
        rises = LastingRises(self.nodes, self.incidents, self.courses, self.models)
        if design.learns_levels and not (settings.count or row.missing):
            rises.follow_wave(design, row, self.wave)
        watched = self.members(self.incidents.open)
        for name, part in self.models.items():
            learn(design, part.baseline, watched)
            if settings.baseline != "population" and not part.baseline.rows[-1].missing:
                rises.accept_levels(control, name, watched)
        newest = (self.nodes.spans[-1].first,)
        self._layouts = {key: layout for key, layout in self._layouts.items() if key == newest}
        return alerts, problems

    def can_alert(self, settings: ScanSettings) -> bool:
        """Return whether the scan has seen enough periods for the newest to raise an alert. Before
        the warm-up is over, only a steep rise can."""
        early = (row.number >= settings.design.first_scanned for row in self.baseline.rows[-1:])
        return self.ready or any(early)

    def windows(
        self, settings: ScanSettings, rows: Mapping[str | None, Sequence[Row]] | None = None
    ) -> Windows:
        """Return the time windows of counts to search for clusters, ending with the newest period
        or with the last of the given `rows`. `rows` has the periods of each stream or stratum by
        name, and those of the total under None."""
        scanned, layout = self.nodes, partial(self.layout, settings)
        columns = {name: scanned.by_node(values, np.nan) for name, values in self._columns.items()}
        nodes = Nodes(scanned.ids, _NO_MAP, columns=columns, code=raw_value)
        limits = settings.limit, settings.max_radius, settings.window_lengths
        question = Question(settings.compiled, *limits, nodes, layout, bool(settings.streams))
        rows = rows or self.rows
        parts = {name: (part.baseline, rows[name]) for name, part in self.parts.items()}
        return Windows(settings.design, question, (self.baseline, rows[None]), parts)

    @property
    def rows(self) -> dict[str | None, list[Row]]:
        """The observed and expected counts of the recent periods, for each stream or stratum by
        name, and for their total under None."""
        return {name: part.baseline.rows for name, part in self.models.items()}

    @property
    def models(self) -> dict[str | None, Part]:
        """The baseline model of each stream or stratum by name, and that of their total under
        None."""
        return dict([(None, Part(self.baseline, self.stays)), *self.parts.items()])

    def members(self, incidents: Iterable[Incident]) -> Array:
        """Mark the nodes that are in any of some incidents, other than a rise of all nodes."""
        members, local = np.zeros(len(self.nodes.ids), bool), filterfalse(is_wide, incidents)
        members[self.nodes.places_of(node for i in local for node in i.nodes)] = True
        return members

    def layout(self, settings: ScanSettings, last: int, length: int = 1) -> Layout:
        """Return the graph of all edges alive in the `length` periods up to `last`."""
        spans = self.nodes.within(last, length)
        if (key := tuple(span.first for span in spans)) not in self._layouts:
            edges = reduce(union, (span.edges for span in spans))
            control, nodes = settings.design.control, len(self.nodes.ids)
            within = (layout for own, layout in self._layouts.items() if {*own} < {*key})
            same = next(
                (own for own in within if len(own.whole.neighbours) == 2 * len(edges)), None
            )
            self._layouts[key] = same or layout_of(
                control, edges, nodes, settings.hubs, settings.limit
            )
        return self._layouts[key]

    def _learn_lull(self, settings: ScanSettings, first: Reading, progress: Progress) -> None:
        """When a feed's `first` counts come after it has run empty for a whole warm-up, train the
        model on those empty periods as zeros. Skip that if many nodes count at once, since the feed
        has then only now been connected."""
        lulls, self.baseline.silence.lulls = self.baseline.silence.lulls, []
        control, (start, last) = settings.design.control, lulls[-1] if lulls else (0, 0)
        counting = sum(map(bool, first.counts.values()))
        rare = last - start >= control.warm_up and counting < control.crowd
        if rare and not first.baselines and settings.baseline != "population":
            zeros = dict.fromkeys(first.counts, 0.0)
            for period in range(max(start, last - control.revised), last + 1):
                quiet = replace(first, period=period, counts=zeros, amendments=[], vouched=True)
                parts = {
                    name: replace(quiet, parts={}) for name, p in first.parts.items() if p.counts
                }
                quiet = replace(quiet, parts=parts)
                self.step(settings, quiet, progress)

    def _admit(self, settings: ScanSettings, reading: Reading) -> None:
        scanned, control, lengths = self.nodes, settings.design.control, settings.window_lengths
        pinned = {*settings.compiled.ids, *(node for i in self.incidents.open for node in i.nodes)}
        memory = max(control.revised, 2 * WEEK / settings.period)
        if moved := scanned.admit(reading, pinned, lengths[-1], memory, settings.needs_whole_graph):
            for part in self.models.values():
                part.baseline.reindex(control, *moved)
                part.stays.reindex(moved[0])
            self._layouts = {}
        self._columns = reading.columns

    def _expect_parts(
        self, settings: ScanSettings, whole: Reading, row: Row
    ) -> dict[str | None, Reading]:
        """Compute a period's expected counts in each stream or stratum that has ever had counts.
        Return the period's data for each by name, with the total under None. A stratum is missing
        where the total is, but a stream has its own gaps."""
        design, readings = settings.design, dict[str | None, Reading]([(None, whole)])
        for name, own in whole.parts.items():
            if name not in self.parts and (own.counts or own.amendments):
                part, new = Part(Baseline.new(design)), np.full(len(self.nodes.ids), -1)
                part.baseline.reindex(design.control, new, new[:0])
                part.stays.reindex(new)
                self.parts[name] = part
        blank = whole.blank()
        for name, part in self.parts.items():
            own, (stratum, stream) = whole.parts.get(name, blank), stratum_and_stream(name)
            # A count that is missing and names no stratum stands for all the strata.
            plain = whole.parts.get(part_name("", stream or None), blank).counts
            absent = [*whole.absent, *(node for node, count in plain.items() if count != count)]
            own = replace(own, columns={**whole.columns, **own.columns}, absent=absent)
            others = (p for n, p in whole.parts.items() if stratum_and_stream(n)[1] == stream)
            if not stream or (stratum and any(other.counts for other in others)):
                own = replace(own, vouched=not row.missing)
            expect(design, part.baseline, self._observed(settings, own))
            readings[name] = own
        if parts := self._part_rows(row.period):
            from_known_parts(design, self.baseline, row, parts, incomplete(row, parts))
        return readings

    def _part_rows(self, period: int) -> list[Row]:
        """Return one period's observed and expected counts from each stream or stratum whose model
        still holds that period."""
        rows = (row for part in self.parts.values() for row in part.baseline.rows)
        return [row for row in rows if row.period == period]

    def _silences(self, settings: ScanSettings) -> dict[str, str]:
        """Return `no_counts` health problems, as messages by name, if the newest period's counts
        are missing: one for the whole input, or else one for each silent stream."""
        if self.baseline.rows[-1].missing:
            return {"no_counts": _no_counts(settings, settings.subject, self.baseline.rows[-1:])}
        problems = {}
        for stream in settings.streams or ():
            own = (p for name, p in self.parts.items() if stratum_and_stream(name)[1] == stream)
            rows = [part.baseline.rows[-1] for part in own]
            if any(row.missing for row in rows):
                problems[f"no_counts {stream}"] = _no_counts(settings, stream, rows)
        return problems

    def _observed(self, settings: ScanSettings, reading: Reading) -> Observed:
        given = reading.baselines, reading.denominators, reading.columns.get("population", {})
        return Observed(
            calendar_of(settings.periods, reading.period),
            self.nodes.by_node({**dict.fromkeys(reading.absent, np.nan), **reading.counts}, 0.0),
            len(reading.counts),
            reading.vouched,
            any(map(is_wide, self.incidents.open)),
            *(self.nodes.by_node(values, np.nan) for values in given),
        )

    def _late(self, settings: ScanSettings, reading: Reading) -> dict[int, list[Late]]:
        late, ordered = {}, sorted(reading.amendments, key=lambda amendment: amendment.period)
        for period, group in groupby(ordered, lambda amendment: amendment.period):
            _, names, *numbers = zip(*group, strict=True)
            calendar, nodes = calendar_of(settings.periods, period), self.nodes.places_of(names)
            known = nodes >= 0
            late[period] = [Late(calendar, nodes[known], *np.array(numbers, float)[:, known])]
        return late

    def _amended(
        self, settings: ScanSettings, readings: Mapping[str | None, Reading]
    ) -> Iterator[dict[str | None, Row]]:
        """Add late counts to the past periods that they belong to, oldest first, and yield each
        changed period's counts as a mapping by stream or stratum, with the total under the key
        None. The baseline learns them only when the generator resumes, so the caller can scan them
        first."""
        late = {name: self._late(settings, reading) for name, reading in readings.items()}
        for period in sorted({period for own in late.values() for period in own}):
            total = next((row for row in self.baseline.rows if row.period == period), None)
            partly = (
                incomplete(total, parts) if total and (parts := self._part_rows(period)) else None
            )
            steps = {
                name: amend(settings.design, part.baseline, late[name].get(period, []))
                for name, part in self.models.items()
            }
            gained = {name: row for name, step in steps.items() if (row := next(step, None))}
            if total and partly is not None and (partly := partly | incomplete(total, parts)).any():
                from_known_parts(settings.design, self.baseline, total, parts, partly)
                gained |= {None: total} if gained else {}
            if None in gained:
                yield gained
            for step in steps.values():
                deque(step, 0)

    def _scan(
        self,
        settings: ScanSettings,
        reading: Reading,
        testing: Testing,
        amended: Iterable[dict[str | None, Row]],
        facts: Facts | None,
    ) -> list[Alert]:
        """Search for clusters, and return the alerts: first in each past period that gained late
        counts, then at the open incidents' nodes, and then in the rest of the newest period."""
        design, windows, newest = settings.design, self.windows(settings), self.baseline.rows[-1]
        findings = Findings(settings, self.nodes, self.incidents, self.courses, facts)
        judge = Judge(design.control, testing, self.calibration, windows)
        judge.simulate()
        alert = self.can_alert(settings)
        rebuilt = {name: deque[Row](maxlen=design.window) for name in self.models}
        for gained in amended:
            late, rows = gained[None], self.rows
            for name, row in gained.items():
                rebuilt[name].extend([row] * (row.period < rows[name][0].period))
            then = {
                n: [r for r in (*rebuilt[n], *rows[n]) if r.period <= late.period] for n in rows
            }
            findings.search(self.windows(settings, then), judge, late.reported, alert)
        if amendments := reading.late:
            windows.forget()
        taken = np.zeros(len(self.nodes.ids), bool)
        if not newest.missing:
            taken = findings.follow(windows, judge)
        findings.search(windows, judge, taken, alert)
        if (
            3 * taken.sum() < len(taken)
            and not newest.missing
            and (self.ready or newest.number >= design.control.settled)
        ):
            judge.learn()
        if facts:
            self.trace = [*self.trace[1 - _TRACED :], (windows.period, judge.trace(alert))]
        usual = None
        if newest.wide:
            rows = {name: [row.as_usual() for row in own] for name, own in self.rows.items()}
            findings.follow_wave(usual := self.windows(settings, rows), judge)
        alerts = findings.alerts(windows, usual, amendments)
        if self.ready and design.control.bursty:
            opened = (each.evidence["p_value"] for each in alerts if each.status == "firing")
            self.calibration.count(testing.alpha, min((p for p in opened if p), default=None))
        return alerts


def testing_of(settings: ScanSettings, progress: Progress, pool: Executor | None) -> Testing:
    """Build a live scan's settings for testing significance: its chance of a false alarm in a
    period, and a number of replicates if it asks for a plain Monte Carlo test."""
    textbook = settings.replicates if settings.calibration == "monte-carlo" else None
    return Testing(settings.alpha, textbook, progress, pool)


def _no_counts(settings: ScanSettings, subject: str, rows: list[Row]) -> str:
    usual = sum(row.common[FAST] * row.base.astype(float) @ row.levels[FAST] for row in rows)
    start = datetime.fromtimestamp(settings.periods.start(rows[0].period), settings.timezone or UTC)
    return (
        f"{subject}: {sum(row.counts.sum() for row in rows):.10g} counted in the period from "
        f"{start.isoformat().replace('+00:00', 'Z')}, where about {usual:.0f} are usual. "
        "Is the feed running?"
    )
