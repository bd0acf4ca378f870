"""Creates the detectors that a configuration names, and carries their state across restarts and
reloads."""

from collections.abc import Iterator
from concurrent.futures import Executor
from typing import Any, TypeVar

from graphvigil.stream.alerts import Alert
from graphvigil.stream.archive.archive import Archive
from graphvigil.stream.config import DetectorSettings, Settings
from graphvigil.stream.detectors import registry
from graphvigil.stream.detectors.base import Detector, Setup
from graphvigil.stream.detectors.incidents import Incidents, IncidentsRecord
from graphvigil.stream.errors import UnknownError
from graphvigil.stream.graph.live import LiveGraph
from graphvigil.stream.records import Record, converted
from graphvigil.stream.settings.alerts import AlertSettings

_D = TypeVar("_D")
_SHARED = "graph", "grace", "horizon", "timezone"


class DetectorRecord(Record):
    """A stored detector. `stored_as` names its kind, and `state` is that kind's own record."""

    stored_as: str
    incidents: IncidentsRecord
    health: IncidentsRecord
    state: Any


class DetectorsRecord(Record):
    """The stored detectors by name. For each removed detector, `retired` has its name, its kind of
    alert and its last opening of an incident, so that no id recurs if it returns."""

    running: dict[str, DetectorRecord]
    retired: list[tuple[str, str, tuple[float, int] | None]]


class Detectors:
    """The detectors, in the order of the configuration."""

    def __init__(
        self,
        graph: LiveGraph,
        archive: Archive,
        settings: Settings,
        cluster: Executor | None,
        shown: bool,
        record: DetectorsRecord | None,
    ) -> None:
        self._graph, self._archive, self._settings, self._shown = graph, archive, settings, shown
        self._all = {
            entry.name: self._new(entry, settings, cluster) for entry in settings.detectors
        }
        self._retired = {(n, kind): last for n, kind, last in record.retired} if record else {}
        for name, stored in record.running.items() if record else ():
            detector = self._all[name]
            if stored.stored_as != detector.stored_as:
                raise ValueError(f"`{name}` is stored as a {stored.stored_as}")
            detector.restore(converted(stored.state, detector.Stored), detector.setup)
            detector.incidents.restore(stored.incidents)
            detector.health.restore(stored.health)

    def __iter__(self) -> Iterator[Detector[Any, Any]]:
        return iter(self._all.values())

    def __getitem__(self, name: str) -> Detector[Any, Any]:
        if name not in self._all:
            raise UnknownError(f"there is no detector named `{name}`")
        return self._all[name]

    @property
    def names(self) -> list[str]:
        """The names of the detectors."""
        return list(self._all)

    @property
    def streams(self) -> list[str]:
        """The names of the streams of count events that any detector reads."""
        return list(dict.fromkeys(stream for detector in self for stream in detector.streams))

    @property
    def incidents(self) -> list[Incidents]:
        """The open incidents of each detector: its findings, and separately its health."""
        return [each for detector in self for each in (detector.incidents, detector.health)]

    def of(self, kind: type[_D]) -> list[_D]:
        """The detectors of one class."""
        return [detector for detector in self if isinstance(detector, kind)]

    def subgraph(self, name: str | None) -> Any:
        """Return the subgraph (template-matching) detector with this name, or the first if `name`
        is None. Raises `UnknownError` if there is none."""
        for detector in self:
            if detector.kind == "subgraph" and name in (None, detector.name):
                return detector
        raise UnknownError(f"there is no subgraph detector{f' named `{name}`' if name else ''}")

    def changed_by(self, settings: Settings, cluster: Executor | None) -> set[str]:
        """Return the names of the detectors that are in both the present and the given settings,
        and whose configuration or cluster would change."""
        old, new = self._settings.recorded(), settings.recorded()
        for entry in (*old["detectors"], *new["detectors"]):
            for key in AlertSettings.model_fields:  # which no detector reads
                entry.pop(key, None)
        entries = {entry["name"]: entry for entry in old["detectors"]}
        alike = all(old.get(key) == new.get(key) for key in _SHARED)
        alike = alike and all(detector.setup.cluster is cluster for detector in self)
        changed = (entry for entry in new["detectors"] if not (alike and entry in old["detectors"]))
        lists = {entry.name: entry.lists for entry in self._settings.detectors}
        relisted = {
            entry.name for entry in settings.detectors if entry.lists != lists.get(entry.name)
        }
        return ({entry["name"] for entry in changed} | relisted) & entries.keys()

    def configure(self, settings: Settings, cluster: Executor | None, time: float) -> list[Alert]:
        """Change to other settings. Return the alerts that resolve the incidents of removed
        detectors."""
        changed, gone, self._all = self.changed_by(settings, cluster), self._all, {}
        self._settings, new = settings, list[Incidents]()
        for entry in settings.detectors:
            former = gone.get(entry.name)
            if former and entry.name not in changed:
                self._all[entry.name] = gone.pop(entry.name)
                continue
            self._all[entry.name] = detector = self._new(entry, settings, cluster)
            if type(former) is type(detector) and detector.restore(former.record(), former.setup):
                detector.incidents, detector.health = former.incidents, former.health
                gone.pop(entry.name).close()
            else:
                new += detector.incidents, detector.health
        alerts = []
        for detector in gone.values():
            detector.close()
            for incidents in (detector.incidents.copy(), detector.health):
                self._retired[incidents.detector, incidents.kind] = incidents.last_opened
                why = "Its detector was removed, or now watches something else."
                alerts += incidents.end_all(time, why)
        for incidents in new:
            incidents.last_opened = self._retired.pop((incidents.detector, incidents.kind), None)
        return alerts

    def record(self) -> DetectorsRecord:
        """The detectors, as they are stored."""
        begun = {detector: detector.begin_record() for detector in self}
        running = {
            d.name: DetectorRecord(d.stored_as, d.incidents.record(), d.health.record(), state())
            for d, state in begun.items()
        }
        return DetectorsRecord(running, [(*key, last) for key, last in self._retired.items()])

    def _new(
        self, entry: DetectorSettings, settings: Settings, cluster: Executor | None
    ) -> Detector[Any, Any]:
        shared = settings.graph, settings.grace, settings.horizon, self._shown, cluster
        kind = registry.kind_for(entry.key, entry.options)
        setup = Setup(entry.name, entry.options, *shared, entry.ignore, self._archive)
        return kind(setup, self._graph)
