"""The records in which a checkpoint stores a scan detector's learnt model. Their fields are
documented in the classes that they are saved from."""

import dataclasses
from typing import Any

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.stream.detectors.scan.analysis.scanner import Scanner
from graphvigil.stream.records import Record, converted


class SpanRecord(Record):
    """The saved edges of a scan's graph during the consecutive periods `first` to `last`, in which
    they did not change."""

    first: int
    last: int
    edges: Array


class ScannedNodesRecord(Record):
    """The scan's nodes, in the order that all its arrays go by."""

    ids: list[str]
    counted: Array
    present: float
    spans: list[SpanRecord]


class LevelsRecord(Record):
    """The saved moving averages of counts, with short and long memories, from which a scan
    forecasts its expected counts."""

    rates: Array
    sums: Array
    losses: Array


class CycleRecord(Record):
    """The saved seasonal factors that a scan has learnt for one cycle: the day, the week or the
    year."""

    periods: float
    phase: int
    sums: Array
    level: Array
    totals: Array
    spread: float
    first: int | None


class CommonRecord(Record):
    """The saved model of the overall level of counts that all of a scan's nodes share, with its
    seasonal cycles."""

    levels: LevelsRecord
    cycles: list[CycleRecord]
    errors: Array
    fits: Array
    hours: Array
    noise: float


class DispersionRecord(Record):
    """The saved estimate of how widely a scan's counts vary around one of its baselines, the fast
    or the slow."""

    moments: Array
    terms: Array
    own: Array
    periods: int


class PrecedentsRecord(Record):
    """A scan's saved memory of recent counts that were far above or below their forecasts, by which
    it recognises recurring ones, such as a nightly job's."""

    cells: dict[int, tuple[Array, Array]]
    since: Array


class LatenessRecord(Record):
    """The distribution of reporting delays."""

    sums: Array
    batches: float
    periods: int


class SilenceRecord(Record):
    """A scan's saved runs of periods without counts, by which it tells a feed that is down from one
    that is only quiet."""

    surprise: float
    lulls: list[tuple[int, int]]


class RowRecord(Record):
    """The saved form of one recent period in a scan's baseline model: each node's observed count,
    and the factors of its expected count."""

    calendar: tuple[int, list[float], float]
    """Its number, its phases and its length."""
    outlook: tuple[float, float, float]
    """The common level's forecast, its usual value, and their seasonal part."""
    counts: Array
    denominators: Array
    base: Array
    levels: Array
    stated: Array
    reported: Array
    unknown: Array
    lesson: Array
    common: Array
    factor: float
    ratio: tuple[float, float, float]
    """Its value, its variance, and the nodes that it rests on."""
    total: tuple[float, float]
    turned_out: float
    everywhere: bool
    wide: bool
    missing: bool
    backlog: int
    number: int


class PastRecord(Record):
    """The saved summary of a period too old for any of a scan's windows: the level common to all
    nodes, whether its data was missing, and the nodes whose counts an incident covered."""

    common: float
    missing: bool
    reported: Array


class BaselineRecord(Record):
    """All that a scan has learnt about the counts to expect."""

    levels: LevelsRecord
    cycles: list[CycleRecord]
    common: CommonRecord
    spreads: list[DispersionRecord]
    peaks: PrecedentsRecord
    dips: PrecedentsRecord
    lateness: LatenessRecord
    silence: SilenceRecord
    denominators: Array
    volumes: Array
    ages: Array
    arrivals: Array
    running: Array
    rows: list[RowRecord]
    guarded: int
    past: dict[int, PastRecord]
    periods: int


class CalibrationRecord(Record):
    """The saved best cluster scores of simulated and of real periods, from which a scan sets its
    thresholds for alerts."""

    simulated: Array
    seen: Array
    extent: list[float]
    alarms: float
    due: float


class StaysRecord(Record):
    """How long each node has been in an incident, and at what level."""

    periods: Array
    sums: Array


class TotalsRecord(Record):
    """One node's counts in an open incident."""

    first: int
    observed: float
    expected: float
    quiet_observed: float
    quiet_expected: float


class CourseRecord(Record):
    """The running totals of an open incident."""

    reference: int
    last: int
    everywhere: bool
    parts: list[str]
    totals: dict[str, TotalsRecord]
    accepted: dict[str, tuple[float, float]]
    earlier: tuple[float, float, float]


class PartRecord(Record):
    """The saved baseline model of one stream or stratum of a scan's counts, with how long each node
    has been in an incident."""

    baseline: BaselineRecord
    stays: StaysRecord


class ScannerRecord(Record):
    """The saved statistical state of a scan: its nodes, baselines, calibration and incidents'
    running totals. The detector saves the incidents themselves."""

    roster: ScannedNodesRecord
    baseline: BaselineRecord
    calibration: CalibrationRecord
    stays: StaysRecord
    wave: StaysRecord
    parts: dict[str, PartRecord]
    courses: dict[str, CourseRecord]
    ready: bool
    trace: list[tuple[int, dict[int, tuple[float, float | None]]]]


def record_of(scanner: Scanner) -> ScannerRecord:
    """Convert a scan's learnt state to a record for a checkpoint. This fails if a working class and
    its record class have different fields."""
    fields = _plain(scanner)
    return converted({"roster": fields.pop("nodes"), **fields}, ScannerRecord)


def scanner_of(record: ScannerRecord) -> Scanner:
    """Rebuild a scanner from its stored form."""
    fields = _plain(record)
    return converted({"nodes": fields.pop("roster"), **fields}, Scanner)


def _plain(value: Any) -> Any:
    """A copy that holds only dicts, lists, arrays and scalars."""
    if isinstance(value, Record):
        return {name: _plain(getattr(value, name)) for name in value.__struct_fields__}
    if dataclasses.is_dataclass(value):
        return {f.name: _plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(value) if value and isinstance(value[0], str) else list(map(_plain, value))
    if isinstance(value, np.ndarray):
        return value.copy()
    return value.item() if isinstance(value, np.generic) else value
